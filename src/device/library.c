/* Compiles users' kernels together, and launches them on streams. */
#include <inttypes.h>
#include <string.h>

#include "compile/user_kernels.h"
#include "device/kernel.h"
#include "runtime/memory_plan.h"

struct tn_entry {
  const tn_library *library;
  user_function function;
  void **kernels; /* one for each launch */
};

struct tn_library {
  handle self;
  tn_device *device;
  LIST(tn_entry) entries;
};

/* ---- Building */

typedef struct library_request {
  tn_device *device;
  tn_kernel *const *kernels;
  int count;
  tn_library **result;
  tn_library *made;
  user_unit unit;
  const tn_kernel *adding;
  const binary *code;
} library_request;

static const tn_entry *find_entry(const tn_library *in, const char *name) {
  FOR_EACH (entry, in->entries) {
    if (strcmp(entry->function.defined->name, name) == 0) return entry;
  }
  return NULL;
}

static void add_entry(void *state) {
  library_request *job = state;
  const tn_kernel *kernel = job->adding;
  if (find_entry(job->made, kernel->name))
    raise_error(TN_ERROR_ARGUMENT, "two kernels have this name");
  user_function function =
      user_unit_add(&job->unit, kernel->definition, text_string(&kernel->schedule));
  PUSH(job->unit.memory, job->made->entries,
       {job->made, function, NEW_ARRAY(job->unit.memory, void *, function.launches.count)});
}

static void load_entries(void *state) {
  const library_request *job = state;
  const device *on = job->device->opened;
  void *module = on->driver->load_module(job->unit.memory, on->context, job->code);
  FOR_EACH (entry, job->made->entries) {
    for (int i = 0; i < entry->function.launches.count; i++) {
      const lowered_kernel *code = entry->function.launches.items[i].code;
      entry->kernels[i] =
          on->driver->find_kernel(on->context, module, code->name, code->shared_bytes);
    }
  }
}

static void fill_library(void *object, void *state) {
  library_request *job = state;
  tn_library *made = job->made = object;
  tn_device *on = made->device = job->device;
  arena *memory = made->self.memory;
  job->unit = (user_unit){memory, &on->settings, .machine = &on->machine};
  for (int i = 0; i < job->count; i++) {
    require_argument(job->adding = job->kernels[i], "kernels[i]");
    failure caught;
    if (attempt(add_entry, job, &caught) != TN_OK) raise_within(&caught, "%s", job->adding->name);
  }
  package sources = {0};
  PUSH(memory, sources.sources, user_unit_source(&job->unit));
  job->code = build_binaries(memory, &on->settings, &on->machine, &sources, on->context->watcher);
  device_perform(on->opened, load_entries, job);
}

static void build_library(arena *scratch, void *state) {
  (void)scratch;
  library_request *job = state;
  require_argument(job->kernels, "kernels");
  require_argument(job->result, "library");
  if (job->count < 1) raise_error(TN_ERROR_ARGUMENT, "a library needs at least one kernel");
  *job->result = handle_create(&job->device->others, sizeof(tn_library), fill_library, job);
}

tn_status tn_library_build(tn_device *device, tn_kernel *const *kernels, int count,
                           tn_library **library) {
  if (library) *library = NULL;
  return device_enter(device, NULL, build_library,
                      &(library_request){device, kernels, count, .result = library});
}

void tn_library_free(tn_library *library) {
  if (library) device_retire(library->device, &library->self);
}

typedef struct lookup {
  const tn_library *library;
  const char *name;
  const tn_entry **result;
} lookup;

static void look_up(arena *scratch, void *state) {
  const lookup *job = state;
  require_argument(job->name, "name");
  require_argument(job->result, "entry");
  *job->result = find_entry(job->library, job->name);
  if (*job->result) return;
  raise_error(TN_ERROR_ARGUMENT, "the library has no kernel named %s",
              quoted_string(scratch, job->name));
}

tn_status tn_library_find(tn_library *library, const char *name, const tn_entry **entry) {
  if (entry) *entry = NULL;
  return device_enter(library ? library->device : NULL, NULL, look_up,
                      &(lookup){library, name, entry});
}

/* ---- Launching */

typedef struct launching {
  tn_stream *stream;
  const tn_entry *entry;
  const tn_argument *arguments;
  int count;
  const definition *defined;
  int64_t *sizes;
  const tn_buffer **buffers; /* by stage number, as the next */
  char **addresses;
} launching;

static bool is_array_argument(const stage *of) {
  return of->is_output || (of->is_input && !of->bits);
}

static void check_names(arena *scratch, const launching *job) {
  for (int i = 0; i < job->count; i++) {
    const char *name = job->arguments[i].name;
    require_argument(name, "name");
    const stage *tensor = definition_find(job->defined, name);
    bool is_known = tensor && is_array_argument(tensor);
    FOR_EACH (size, job->defined->sizes) is_known |= strcmp((*size)->name, name) == 0;
    if (!is_known)
      raise_error(TN_ERROR_ARGUMENT, "it has no argument %s", quoted_string(scratch, name));
    for (int j = 0; j < i; j++) {
      if (strcmp(job->arguments[j].name, name) == 0)
        raise_error(TN_ERROR_ARGUMENT, "%s is given twice", name);
    }
  }
}

static const tn_argument *find_argument(const launching *job, const char *name, bool is_array) {
  for (const tn_argument *given = job->arguments; given < job->arguments + job->count; given++) {
    if (strcmp(given->name, name) != 0) continue;
    if (is_array == (given->buffer != NULL)) return given;
    raise_error(TN_ERROR_ARGUMENT, "%s must be a %s", name, is_array ? "buffer" : "number");
  }
  raise_error(TN_ERROR_ARGUMENT, "%s is not given", name);
}

/* Only an f64 travels as one, since not every device has that type. */
static int64_t bits_of_real(tn_dtype dtype, double number) {
  if (dtype == TN_F64) return (scalar){.real = number}.integer;
  float narrow = (float)scalar_of_real(dtype, number).real;
  uint32_t bits;
  memcpy(&bits, &narrow, sizeof bits);
  return bits;
}

static int64_t take_number(const launching *job, const expr *size) {
  const tn_argument *given = find_argument(job, size->name, false);
  const stage *input = definition_find(job->defined, size->name);
  if (input && dtype_is(input->dtype, FLOATING))
    return bits_of_real(input->dtype, given->integer ? (double)given->integer : given->real);
  if (given->real != 0) raise_error(TN_ERROR_ARGUMENT, "%s must be an integer", size->name);
  bool fits = input ? scalar_of_integer(input->dtype, given->integer).integer == given->integer
                    : given->integer >= size->bounds.min && given->integer <= size->bounds.max;
  if (fits) return given->integer;
  if (input) {
    raise_error(TN_ERROR_ARGUMENT, "%s is %" PRId64 ", which is no %s", size->name, given->integer,
                tn_dtype_name(input->dtype));
  }
  raise_error(TN_ERROR_ARGUMENT, "%s is %" PRId64 ", but must be from %" PRId64 " to 2^40",
              size->name, given->integer, size->bounds.min);
}

/* Each axis must step over all that those of smaller strides span. Otherwise two elements could
 * share a place, and the schedule would decide which of them stays. */
static void require_distinct_places(const launching *job, const stage *output) {
  int64_t lasts[MAX_RANK], strides[MAX_RANK];
  for (int axis = 0; axis < output->dims.rank; axis++) {
    lasts[axis] = expr_evaluate(output->dims.dims[axis], job->sizes) - 1;
    strides[axis] = expr_evaluate(output->strides.dims[axis], job->sizes);
  }
  for (int axis = 0; axis < output->dims.rank; axis++) {
    int64_t spanned = 0;
    for (int other = 0; other < output->dims.rank; other++) {
      if (other != axis && strides[other] <= strides[axis])
        spanned += lasts[other] * strides[other];
    }
    if (lasts[axis] == 0 || strides[axis] > spanned) continue;
    raise_error(TN_ERROR_ARGUMENT,
                "axis %d of the output %s has a stride of %" PRId64 ", but needs at least %" PRId64
                " to keep its elements apart",
                axis, output->name, strides[axis], spanned + 1);
  }
}

static const tn_buffer *take_buffer(const launching *job, const stage *of) {
  const tn_device *on = job->entry->library->device;
  const tn_buffer *given = find_argument(job, of->name, true)->buffer;
  int64_t needed = expr_evaluate(job->entry->function.spans[stage_number(of)], job->sizes);
  require_same_device(on, given->device, of->name);
  if (given->dtype != of->dtype || given->count < needed) {
    raise_error(TN_ERROR_ARGUMENT,
                "%s needs %" PRId64 " elements of %s, but its buffer has %" PRId64 " of %s",
                of->name, needed, tn_dtype_name(of->dtype), given->count,
                tn_dtype_name(given->dtype));
  }
  if (given->is_pinned && !on->machine.shares_host_memory) {
    raise_error(TN_ERROR_ARGUMENT, "%s is in the host's memory; copy it to the device", of->name);
  }
  if (of->alignment_bytes && (uintptr_t)given->address % (uintptr_t)of->alignment_bytes) {
    raise_error(TN_ERROR_ARGUMENT,
                "%s is declared aligned, but does not start on a boundary of %d bytes", of->name,
                of->alignment_bytes);
  }
  if (of->is_output) require_distinct_places(job, of);
  for (int i = 0; i < stage_number(of) && of->is_output; i++) {
    if (!job->buffers[i] || !buffers_overlap(job->buffers[i], given)) continue;
    raise_error(TN_ERROR_ARGUMENT, "the output %s overlaps %s", of->name,
                job->defined->stages.items[i]->name);
  }
  return given;
}

/* The tensors that are no arguments lie in the stream's scratch memory. */
static void place_tensors(arena *scratch, launching *job) {
  int count = job->defined->stages.count;
  int64_t *offsets = NEW_ARRAY(scratch, int64_t, count), scratch_bytes = 0;
  for (int i = 0; i < count; i++) {
    const stage *of = job->defined->stages.items[i];
    offsets[i] = scratch_bytes;
    if (is_array_argument(of)) {
      job->buffers[i] = take_buffer(job, of);
    } else if (stage_is_launched(of)) {
      int64_t elements = expr_evaluate(job->entry->function.spans[i], job->sizes);
      scratch_bytes = offset_after(
          scratch_bytes,
          smaller(saturating_multiply(elements, dtype_bytes(of->dtype)), ABSURD_BYTES));
    }
  }
  char *start = stream_scratch(job->stream, scratch_bytes);
  for (int i = 0; i < count; i++) {
    if (start) job->addresses[i] = start + offsets[i];
    if (job->buffers[i]) job->addresses[i] = job->buffers[i]->address;
  }
}

static command command_for(arena *scratch, const launching *job, int number) {
  const user_launch *from = &job->entry->function.launches.items[number];
  const lowered_kernel *code = from->code;
  LIST(argument) arguments = {0};
  FOR_EACH (tensor, from->tensors) PUSH(scratch, arguments, {job->addresses[*tensor]});
  FOR_EACH (size, from->sizes) PUSH(scratch, arguments, {.size = job->sizes[(*size)->size_number]});
  return (command){
      COMMAND_LAUNCH, -1, arguments.items, arguments.count,
      .launch = {job->entry->kernels[number], code->name, expr_evaluate(code->blocks, job->sizes),
                 code->threads, code->shared_bytes, code->order, .map_count = 0}};
}

static void launch_entry(arena *scratch, void *state) {
  launching *job = state;
  require_argument(job->entry, "entry");
  if (job->count) require_argument(job->arguments, "arguments");
  require_same_device(stream_device(job->stream), job->entry->library->device, "the library");
  const definition *defined = job->defined = job->entry->function.defined;
  check_names(scratch, job);
  job->sizes = NEW_ARRAY(scratch, int64_t, defined->sizes.count);
  job->buffers = NEW_ARRAY(scratch, const tn_buffer *, defined->stages.count);
  job->addresses = NEW_ARRAY(scratch, char *, defined->stages.count);
  FOR_EACH (size, defined->sizes) job->sizes[(*size)->size_number] = take_number(job, *size);
  FOR_EACH (rule, defined->rules) {
    if (expr_evaluate(rule->condition, job->sizes) < 0)
      raise_error(TN_ERROR_ARGUMENT, "%s", rule->meaning);
  }
  place_tensors(scratch, job);
  int count = job->entry->function.launches.count;
  command *commands = NEW_ARRAY(scratch, command, count);
  for (int i = 0; i < count; i++) commands[i] = command_for(scratch, job, i);
  stream_submit(job->stream, commands, count);
}

tn_status tn_stream_launch(tn_stream *stream, const tn_entry *entry, const tn_argument *arguments,
                           int count) {
  return device_enter(stream_device(stream), entry ? entry->function.defined->name : NULL,
                      launch_entry, &(launching){stream, entry, arguments, .count = count});
}
