/* What can be said of a model without importing it: ports, sizes, operators and what is missing. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/narrow.h"
#include "onnx/operators.h"

const onnx_description *onnx_describe(const onnx_model *model) {
  return &model->description;
}

static void note_unsupported(onnx_reader *reader, const char *what) {
  PUSH(reader->memory, reader->model->description.unsupported, what);
}

/* Each type is named once, with the first place that has it. */
void onnx_note_missing_type(onnx_reader *reader, const char *type, const char *role,
                            const char *name) {
  arena *memory = reader->memory;
  const void **place = table_place(&reader->types_named, type, strlen(type));
  if (*place) return;
  *place = type;
  const char *where =
      *name ? format_string(memory, "%s %s", role, quoted_string(memory, name)) : role;
  note_unsupported(reader, format_string(memory, "type %s (%s)", type, where));
}

/* ---- Ports and sizes */

static bool has_dtype(const onnx_port *port) {
  return port->narrow || strcmp(port->type_name, tn_dtype_name(port->dtype)) == 0;
}

static void describe_ports(onnx_reader *reader) {
  arena *memory = reader->memory;
  const onnx_graph *body = &reader->model->main;
  onnx_description *about = &reader->model->description;
  table defined = {.memory = memory};
  FOR_EACH (tensor, body->initializers) {
    *table_place(&defined, (*tensor)->data.name, strlen((*tensor)->data.name)) = *tensor;
  }
  FOR_EACH (input, body->inputs) {
    const void **place = table_place(&defined, input->name, strlen(input->name));
    if (*place) continue;
    *place = input;
    PUSH(memory, about->inputs, *input);
    if (!has_dtype(input)) {
      onnx_note_missing_type(reader, input->type_name, "input", input->name);
    } else if (input->rank > MAX_USER_RANK) {
      note_unsupported(reader, format_string(memory, "input %s, which has too many axes",
                                             quoted_string(memory, input->name)));
    }
  }
  about->outputs = body->outputs;
  FOR_EACH (output, body->outputs) {
    if (has_dtype(output) || output->type_name == onnx_type_name(0)) continue;
    onnx_note_missing_type(reader, output->type_name, "output", output->name);
  }
}

/* `names` holds every name in use, with the axis that first binds it once that is numbered. */
static void number_axis(onnx_names *sizes, table *names, onnx_axis *axis) {
  const void **place = table_place(names, axis->name, strlen(axis->name));
  const onnx_axis *first = *place;
  if (first && first->size_number >= 0) {
    axis->size_number = first->size_number;
    return;
  }
  *place = axis;
  axis->size_number = sizes->count;
  PUSH(names->memory, *sizes, axis->name);
}

static bool is_among(dim_ranges dims, const char *name) {
  FOR_EACH (dim, dims) {
    if (strcmp(dim->name, name) == 0) return true;
  }
  return false;
}

void onnx_number_sizes(onnx_description *about, dim_ranges dims, arena *memory) {
  static const onnx_axis unnumbered = {.size_number = -1};
  onnx_ports declared = about->inputs;
  table names = {.memory = memory};
  FOR_EACH (input, declared) {
    for (int i = 0; i < input->rank; i++) {
      const char *name = input->axes[i].name;
      if (name) *table_place(&names, name, strlen(name)) = &unnumbered;
    }
  }
  about->inputs = (onnx_ports){0};
  about->sizes = (onnx_names){0};
  FOR_EACH (input, declared) {
    PUSH(memory, about->inputs, *input);
    if (input->rank <= 0) continue;
    onnx_axis *axes = arena_copy(memory, input->axes, (size_t)input->rank * sizeof *axes);
    LAST(about->inputs).axes = axes;
    for (int i = 0; i < input->rank; i++) {
      if (!axes[i].name) continue;
      const char *own = format_string(memory, "%s_%d", input->name, i);
      while (table_find(&names, own, strlen(own))) own = format_string(memory, "%s_", own);
      if (strcmp(axes[i].name, "?") == 0 || is_among(dims, own)) axes[i].name = own;
      number_axis(&about->sizes, &names, &axes[i]);
    }
  }
}

static _Noreturn void refuse_size_name(onnx_names sizes, const char *name, arena *memory) {
  text known = {.memory = memory};
  FOR_EACH (size, sizes) {
    text_append(&known, size == sizes.items ? "it has " : ", ");
    text_quoted(&known, *size);
  }
  raise_error(TN_ERROR_ARGUMENT, "the model has no dynamic axis named %s; %s",
              quoted_string(memory, name),
              sizes.count ? text_string(&known) : "all its axes are fixed");
}

interval *onnx_size_bounds(const onnx_model *model, dim_ranges dims, arena *memory) {
  onnx_names sizes = model->description.sizes;
  interval *bounds = NEW_ARRAY(memory, interval, sizes.count);
  for (int i = 0; i < sizes.count; i++) bounds[i] = (interval){1, INT64_MAX};
  FOR_EACH (dim, dims) {
    int i = 0;
    while (i < sizes.count && strcmp(sizes.items[i], dim->name) != 0) i++;
    if (i == sizes.count) refuse_size_name(sizes, dim->name, memory);
    bounds[i] = dim->bounds;
  }
  return bounds;
}

/* ---- Operators */

static int by_falling_count(const void *left, const void *right) {
  const onnx_operator_use *a = left;
  const onnx_operator_use *b = right;
  return a->count != b->count ? b->count - a->count : strcmp(a->name, b->name);
}

static void check_cast_type(onnx_reader *reader, const onnx_node *cast) {
  FOR_EACH (attribute, cast->attributes) {
    const onnx_tensor *to = attribute->tensor;
    if (strcmp(attribute->name, "to") != 0 || *attribute->reference) continue;
    if (!to || to->dtype != TN_I64 || to->data.size_bytes == 0) continue;
    int64_t type = scalar_load(TN_I64, to->data.bytes, 0).integer;
    if (narrow_find(type) || onnx_find_dtype(type, &(tn_dtype){0})) continue;
    onnx_note_missing_type(reader, onnx_type_name(type), "node", cast->name);
  }
}

/* `uses` maps each kind to its tally, and `tallies` lists them. */
typedef struct census {
  table uses;
  LIST(onnx_operator_use *) tallies;
} census;

static void count_node(onnx_reader *reader, census *seen, const onnx_node *counted) {
  onnx_model *model = reader->model;
  size_t length = strlen(counted->kind);
  const void **place = table_place(&seen->uses, counted->kind, length);
  if (!*place) {
    const onnx_operator *known = onnx_find_operator(counted->kind);
    if (known) *table_place(&model->operators, counted->kind, length) = known;
    onnx_operator_use first = {.name = counted->kind, .is_supported = true};
    PUSH(reader->memory, seen->tallies, arena_copy(reader->memory, &first, sizeof first));
    *place = LAST(seen->tallies);
  }
  onnx_operator_use *use = (onnx_operator_use *)*place;
  use->count++;
  use->is_supported &= table_find(&model->operators, counted->kind, length) ||
                       onnx_find_function(model, counted, reader->memory);
  if (strcmp(counted->kind, "Cast") == 0) check_cast_type(reader, counted);
}

/* A kind is shown bare, unless it could break a line or move a terminal's cursor. */
static const char *printable(arena *memory, const char *kind) {
  const char *quoted = quoted_string(memory, kind);
  return *kind && strlen(quoted) == strlen(kind) + 2 ? kind : quoted;
}

static void describe_operators(onnx_reader *reader) {
  arena *memory = reader->memory;
  onnx_description *about = &reader->model->description;
  census seen = {.uses = {.memory = memory}};
  FOR_EACH (body, reader->graphs) {
    FOR_EACH (counted, (*body)->nodes) count_node(reader, &seen, counted);
  }
  FOR_EACH (use, seen.tallies) {
    (*use)->name = printable(memory, (*use)->name);
    PUSH(memory, about->operators, **use);
  }
  if (about->operators.count == 0) return;
  qsort(about->operators.items, (size_t)about->operators.count, sizeof(onnx_operator_use),
        by_falling_count);
  FOR_EACH (use, about->operators) {
    if (use->is_supported) continue;
    note_unsupported(reader, format_string(memory, "operator %s (%d node%s)", use->name, use->count,
                                           use->count == 1 ? "" : "s"));
  }
}

void onnx_complete_description(onnx_reader *reader) {
  int64_t opset = reader->model->description.opset;
  if (opset > NEWEST_OPSET) {
    note_unsupported(
        reader, format_string(reader->memory, "opset %" PRId64 " (the newest known is %d)", opset,
                              NEWEST_OPSET));
  }
  describe_ports(reader);
  onnx_number_sizes(&reader->model->description, (dim_ranges){0}, reader->memory);
  describe_operators(reader);
}
