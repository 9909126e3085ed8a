/* Checkpoints. docs/nn.md specifies the format, which later releases must go on reading.
 * A load checks and reads everything before it assigns anything. */
#include "tenter/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "formats/safetensors.h"
#include "nn/distribute.h"
#include "nn/optimizer.h"
#include "tenter/distributed.h"

enum { FORMAT_VERSION = 1 };
#define OWN_PREFIX "tenter."
#define OPTIMIZER_PREFIX OWN_PREFIX "optimizer."
static const char version_key[] = OWN_PREFIX "version";

/* Something that a checkpoint holds: a variable, or else a counter. */
typedef struct slot {
  const char *name;
  tn_tensor *variable;
  int64_t *counter;
  const tn_tensor *shard_of; /* as in a named_variable; a file holds the whole */
  /* While loading: */
  const safetensors_entry *source; /* what filled it */
  uint64_t checksum;
  int64_t count;
  tn_tensor *value;
} slot;

typedef struct transfer {
  tn_context *context;
  const char *path;
  tn_checkpoint content;
  arena *scratch;
  LIST(slot *) slots;
  table slots_by_name; /* a shared variable's is under each of its names */
  bool is_writer;      /* of a distributed tree, rank 0 alone is */
  safetensors made;
  const safetensors *file;
  const safetensors_entry *entry; /* the one being loaded */
} transfer;

/* ---- What a checkpoint holds */

static void name_slot(transfer *job, const char *name, const slot *target) {
  const void **place = table_place(&job->slots_by_name, name, strlen(name));
  if (*place) {
    raise_error(TN_ERROR_ARGUMENT, "the name %s is used twice", quoted_string(job->scratch, name));
  }
  *place = target;
}

static slot *find_slot(const transfer *job, const char *name) {
  return (slot *)table_find(&job->slots_by_name, name, strlen(name));
}

static void add_slot(transfer *job, slot wanted) {
  PUSH(job->scratch, job->slots, arena_copy(job->scratch, &wanted, sizeof wanted));
  name_slot(job, wanted.name, LAST(job->slots));
}

static void add_training_slots(transfer *job) {
  const tn_checkpoint *content = &job->content;
  const module_tree *tree = content->module->tree;
  add_slot(job, (slot){OWN_PREFIX "random", .variable = tree->random_state});
  if (content->counter_count < 0) raise_error(TN_ERROR_ARGUMENT, "`counter_count` is negative");
  for (int n = 0; n < content->counter_count; n++) {
    require_argument(content->counters, "counters");
    require_argument(content->counters[n].name, "counters[n].name");
    require_argument(content->counters[n].value, "counters[n].value");
    char *name = format_string(job->scratch, OWN_PREFIX "counter.%s", content->counters[n].name);
    add_slot(job, (slot){name, .counter = content->counters[n].value});
  }
  if (!content->optimizer) return;
  if (content->optimizer->module->tree != tree) {
    raise_error(TN_ERROR_ARGUMENT, "the optimiser belongs to another module");
  }
  FOR_EACH (state, content->optimizer->variables) {
    char *name = format_string(job->scratch, OPTIMIZER_PREFIX "%s", state->name);
    add_slot(job, (slot){name, .variable = state->variable, .shard_of = state->shard_of});
  }
}

static void list_slots(transfer *job, arena *scratch) {
  const tn_module *module = job->content.module;
  job->scratch = job->slots_by_name.memory = scratch;
  require_argument(job->path, "path");
  require_argument(module, "module");
  if (module->tree->context != job->context) {
    raise_error(TN_ERROR_ARGUMENT, "the module belongs to another context");
  }
  require_success(job->context, tn_module_check(module));
  FOR_EACH (member, module->members) {
    const slot *shared = find_slot(job, tn_module_name_of(module, member->variable));
    if (shared) {
      name_slot(job, member->name, shared);
    } else {
      add_slot(job, (slot){member->name, .variable = member->variable});
    }
  }
  if (job->content.optimizer || job->content.counter_count) add_training_slots(job);
}

/* The dtype and shape, without data. */
static tn_array form_of(arena *memory, const slot *of) {
  if (!of->variable) return (tn_array){.dtype = TN_I64};
  tn_shape shape = tn_shape_of(of->shard_of ? of->shard_of : of->variable);
  return (tn_array){tn_dtype_of(of->variable), shape.rank,
                    arena_copy(memory, shape.dims, sizeof shape.dims), NULL};
}

static uint64_t checksum_of(const tn_array *array) {
  ENSURE(array->data);
  return XXH64(array->data, dense_bytes(array), 0);
}

static safetensors_note checksum_note(arena *memory, const char *name, uint64_t checksum) {
  return (safetensors_note){format_string(memory, OWN_PREFIX "xxh64.%s", name),
                            format_string(memory, "%016" PRIx64, checksum)};
}

/* ---- Saving */

static tn_array present_value(const transfer *job, const slot *of) {
  tn_array array = form_of(job->scratch, of);
  array.data = of->counter;
  if (of->counter) return array;
  size_t size_bytes = dense_bytes(&array);
  if (of->shard_of)
    size_bytes =
        (size_t)tn_element_count(of->variable) * tn_world_size() * tn_dtype_size(array.dtype);
  void *elements = job->is_writer ? arena_allocate(job->scratch, size_bytes + 1, 1) : NULL;
  tn_scope_begin(job->context); /* so that the shards are gathered one at a time */
  tn_tensor *value = of->shard_of ? shard_gather_padded(of->variable) : of->variable;
  tn_status status = job->is_writer ? tn_read(value, elements, size_bytes)
                                    : tn_evaluate(job->context, TN_LIST(value));
  tn_scope_end(job->context);
  require_success(job->context, status);
  array.data = elements;
  return array;
}

/* In one program, where reading them one by one could take one each. */
static void evaluate_variables(const transfer *job) {
  variable_list variables = {0};
  FOR_EACH (each, job->slots) {
    if ((*each)->variable) PUSH(job->scratch, variables, (*each)->variable);
  }
  require_success(job->context,
                  tn_evaluate(job->context, (tn_list){variables.items, variables.count}));
}

static void write_file(void *state) {
  transfer *job = state;
  if (!job->is_writer) return;
  arena *scratch = job->scratch;
  safetensors *file = &job->made;
  PUSH(scratch, file->notes, (safetensors_note){"format", "pt"});
  PUSH(scratch, file->notes,
       (safetensors_note){version_key, format_string(scratch, "%d", FORMAT_VERSION)});
  FOR_EACH (entry, file->entries) {
    PUSH(scratch, file->notes, checksum_note(scratch, entry->name, checksum_of(&entry->array)));
  }
  safetensors_write(scratch, job->path, file);
}

static void save(arena *scratch, void *state) {
  transfer *job = state;
  list_slots(job, scratch);
  const module_tree *tree = job->content.module->tree;
  job->is_writer = !tree->is_distributed || tn_world_rank() == 0;
  module_agree(tree, "a checkpoint to save");
  evaluate_variables(job);
  FOR_EACH (each, job->slots) {
    PUSH(scratch, job->made.entries, {(*each)->name, .array = present_value(job, *each)});
  }
  module_attempt(tree, write_file, job);
}

tn_status tn_checkpoint_save(tn_context *context, const char *path, tn_checkpoint content) {
  return nn_enter(context, path, save, &(transfer){context, path, .content = content});
}

/* ---- Loading */

static bool starts_with(const char *string, const char *prefix) {
  return strncmp(string, prefix, strlen(prefix)) == 0;
}

static void check_version(const transfer *job) {
  const char *version = safetensors_find_note(job->file, version_key);
  if (!version) return;
  char *end = NULL;
  long number = strtol(version, &end, 10);
  if (*end || number < 1) {
    raise_error(TN_ERROR_FILE, "its format version, %s, is damaged",
                quoted_string(job->scratch, version));
  }
  if (number > FORMAT_VERSION) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "its format is version %ld, and this Tenter reads up to %d; use a newer one",
                number, FORMAT_VERSION);
  }
}

/* Training state that was not asked for is no mismatch. */
static bool may_go_unused(const transfer *job, const char *name) {
  if (job->content.partial) return true;
  if (starts_with(name, OPTIMIZER_PREFIX)) return !job->content.optimizer;
  return starts_with(name, OWN_PREFIX);
}

static void match_entry(void *state) {
  const transfer *job = state;
  const tn_array *found = &job->entry->array;
  slot *target = find_slot(job, job->entry->name);
  if (!target && may_go_unused(job, job->entry->name)) return;
  if (!target) raise_error(TN_ERROR_ARGUMENT, "it is in the file, but has no place to go");
  tn_array wanted = form_of(job->scratch, target);
  bool fits = found->rank == wanted.rank &&
              (found->dtype == wanted.dtype ||
               (dtype_is(found->dtype, FLOATING) && dtype_is(wanted.dtype, FLOATING)));
  for (int axis = 0; fits && axis < wanted.rank; axis++) {
    fits = found->shape[axis] == wanted.shape[axis];
  }
  if (!fits) {
    raise_error(TN_ERROR_ARGUMENT, "the file has %s %s, where %s %s is needed",
                tn_dtype_name(found->dtype), dense_shape_string(job->scratch, found),
                tn_dtype_name(wanted.dtype), dense_shape_string(job->scratch, &wanted));
  }
  target->source = job->entry;
}

static void check_coverage(const transfer *job) {
  int filled = 0;
  FOR_EACH (each, job->slots) {
    filled += (*each)->source != NULL;
    if ((*each)->source || job->content.partial) continue;
    const char *name = (*each)->name;
    raise_error(TN_ERROR_ARGUMENT, "tensor %s: the file lacks it%s",
                quoted_string(job->scratch, name),
                starts_with(name, OWN_PREFIX) ? "; to load the weights, give only the module" : "");
  }
  if (job->slots.count && !filled) raise_error(TN_ERROR_ARGUMENT, "none of its names matches");
}

static void verify_checksum(const transfer *job, uint64_t checksum) {
  safetensors_note actual = checksum_note(job->scratch, job->entry->name, checksum);
  const char *expected = safetensors_find_note(job->file, actual.key);
  if (!expected || strcmp(expected, actual.value) == 0) return;
  raise_error(TN_ERROR_FILE,
              "it is damaged, by its checksum; if you changed it, save it without the metadata");
}

static void read_entry(void *state) {
  const transfer *job = state;
  slot *target = find_slot(job, job->entry->name);
  if (!target) return;
  arena *elements = arena_create_child(job->scratch);
  tn_array array = safetensors_read(elements, job->file, job->entry);
  uint64_t checksum = checksum_of(&array);
  verify_checksum(job, checksum);
  if (target->value && target->checksum != checksum) {
    raise_error(TN_ERROR_ARGUMENT, "it differs from %s, with which it shares one variable",
                quoted_string(job->scratch, target->source->name));
  }
  target->source = job->entry;
  target->checksum = checksum;
  if (target->variable) {
    tn_dtype dtype = tn_dtype_of(target->variable);
    if (array.dtype != dtype) array.data = dense_convert(elements, &array, dtype);
    array.dtype = dtype;
    if (target->shard_of) array = shard_of_array(elements, &array);
    target->value = require_sound(
        tn_to_device(tn_from_array(job->context, &array), tn_device_of(target->variable)));
  } else {
    target->count = scalar_load(TN_I64, array.data, 0).integer;
  }
  arena_destroy(elements);
}

static void for_each_entry(transfer *job, void (*visit)(void *job)) {
  FOR_EACH (entry, job->file->entries) {
    job->entry = entry;
    failure caught;
    if (attempt(visit, job, &caught) == TN_OK) continue;
    raise_within(&caught, "tensor %s", quoted_string(job->scratch, entry->name));
  }
}

static void read_file(void *state) {
  transfer *job = state;
  job->file = safetensors_open(job->scratch, job->path);
  check_version(job);
  for_each_entry(job, match_entry);
  check_coverage(job);
  for_each_entry(job, read_entry);
}

/* Each rank reads the file for itself, and may have found another. */
static const char *describe_contents(const transfer *job) {
  text out = {.memory = job->scratch};
  FOR_EACH (each, job->slots) {
    text_print(&out, "a checkpoint whose %s has the checksum %016" PRIx64 "\n",
               quoted_string(job->scratch, (*each)->name), (*each)->checksum);
  }
  return text_string(&out);
}

static void load(arena *scratch, void *state) {
  transfer *job = state;
  list_slots(job, scratch);
  const module_tree *tree = job->content.module->tree;
  module_agree(tree, "a checkpoint to load");
  module_attempt(tree, read_file, job);
  module_agree(tree, describe_contents(job));
  assignment_list changes = {0};
  FOR_EACH (each, job->slots) {
    if ((*each)->value) PUSH(scratch, changes, (assignment){(*each)->variable, (*each)->value});
  }
  assign_together(scratch, changes);
  FOR_EACH (each, job->slots) {
    if ((*each)->counter && (*each)->source) *(*each)->counter = (*each)->count;
  }
}

tn_status tn_checkpoint_load(tn_context *context, const char *path, tn_checkpoint content) {
  return nn_enter(context, path, load, &(transfer){context, path, .content = content});
}

/* ---- Reading whatever is there */

static void adopt_entry(void *state) {
  const transfer *job = state;
  arena *elements = arena_create_child(job->scratch);
  tn_array array = safetensors_read(elements, job->file, job->entry);
  verify_checksum(job, checksum_of(&array));
  tn_module *root = job->content.module;
  tn_tensor *buffer = module_keep_variable(root->tree, tn_from_array(job->context, &array));
  module_list_member(root, job->entry->name, buffer, false);
  arena_destroy(elements);
}

static void read_all(arena *scratch, void *state) {
  transfer *job = state;
  job->scratch = scratch;
  require_argument(job->path, "path");
  job->file = safetensors_open(scratch, job->path);
  check_version(job);
  for_each_entry(job, adopt_entry);
}

tn_module *tn_checkpoint_read(tn_context *context, const char *path) {
  tn_module *root = tn_module_create(context, (tn_module_options){0});
  transfer job = {context, path, .content.module = root};
  if (root && nn_enter(context, path, read_all, &job) == TN_OK) return root;
  tn_module_free(root);
  return NULL;
}
