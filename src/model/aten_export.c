/* Exporting a graph of ATen operators. */
#include <string.h>

#include "aten/aten.h"
#include "eval/context.h"
#include "export/export.h"
#include "formats/dense.h"

typedef struct exporting {
  tn_context *context;
  const char *text;
  const tn_array *values;
  int value_count;
  tn_emit emit;
  const char *path;
  const aten_graph *source;
} exporting;

static const interval *size_bounds(const exporting *job, arena *memory) {
  const aten_graph *source = job->source;
  interval *bounds = NEW_ARRAY(memory, interval, source->sizes.count);
  for (int n = 0; n < source->sizes.count; n++) bounds[n] = source->sizes.items[n].bounds;
  FOR_EACH (range, job->context->settings.dim) {
    text names = {.memory = memory};
    bool is_found = false;
    for (int n = 0; n < source->sizes.count; n++) {
      const char *name = source->sizes.items[n].name + (*source->sizes.items[n].name == '$');
      text_print(&names, "%s%s", n ? ", " : "", name);
      if (strcmp(name, range->name) != 0) continue;
      bounds[n] = range->bounds;
      is_found = true;
    }
    if (is_found) continue;
    raise_error(TN_ERROR_ARGUMENT, "option dim names %s, and the program's sizes are: %s",
                quoted_string(memory, range->name), names.length ? text_string(&names) : "none");
  }
  return bounds;
}

static void check_value(const aten_port *wanted, const tn_array *given, arena *memory) {
  if (dense_bytes(given) > 0) require_argument(given->data, "data");
  bool fits = given->dtype == wanted->dtype && given->rank == wanted->dims.rank;
  for (int axis = 0; fits && axis < given->rank; axis++) {
    fits = expr_is(wanted->dims.dims[axis], given->shape[axis]);
  }
  if (fits) return;
  raise_error(TN_ERROR_ARGUMENT, "%s is %s %s, but its value is %s %s", wanted->name,
              tn_dtype_name(wanted->dtype), shape_string(memory, &wanted->dims),
              tn_dtype_name(given->dtype), dense_shape_string(memory, given));
}

/* The caller's outputs come first, and are row-major whatever PyTorch would make them. */
static void sort_outputs(export_source *made, const aten_function *imported, arena *memory) {
  destination *destinations = NEW_ARRAY(memory, destination, imported->outputs.count);
  port_list *sorted = &made->main.outputs;
  *sorted = (port_list){0};
  for (int wants_updates = 0; wants_updates < 2; wants_updates++) {
    for (int n = 0; n < imported->outputs.count; n++) {
      const aten_port *output = &imported->outputs.items[n];
      if ((output->replaces >= 0) != wants_updates) continue;
      const node *value = imported->main.outputs.items[n].value;
      const char *name = format_string(memory, "output_%d", sorted->count);
      if (wants_updates) {
        name = imported->inputs.items[output->replaces].name;
        if (output->replaces < input_count_of(made)) {
          raise_error(TN_ERROR_ARGUMENT, "input %s is updated, so it needs a first value", name);
        }
        destinations[sorted->count] = (destination){TO_INPUT, .input = output->replaces};
        made->update_count++;
      }
      value = node_permute(value, permutation_inverse(output->order, node_rank(value)));
      PUSH(memory, *sorted, (port){name, value});
    }
  }
  if (made->variable_count > 0) made->destinations = destinations;
}

static export_source import_graph(arena *memory, void *state) {
  const exporting *job = state;
  int count = job->source->inputs.count, first = count - job->value_count;
  const void **data = NEW_ARRAY(memory, const void *, count);
  for (int n = first; n < count; n++) data[n] = job->values[n - first].data;
  aten_request request = {size_bounds(job, memory), .data = data};
  aten_function imported = aten_import(job->source, &request, memory);
  for (int n = first; n < count; n++) {
    check_value(&imported.inputs.items[n], &job->values[n - first], memory);
  }
  export_source made = {imported.main, job->value_count - job->source->weight_count,
                        .first_values = data + first};
  sort_outputs(&made, &imported, memory);
  return made;
}

static void export_graph(arena *scratch, void *state) {
  exporting *job = state;
  require_argument(job->text, "graph");
  require_argument(job->path, "path");
  const aten_graph *source = job->source = aten_parse(scratch, job->text);
  if (job->value_count < source->weight_count || job->value_count > source->inputs.count) {
    raise_error(TN_ERROR_ARGUMENT, "the graph takes %d to %d values, not %d", source->weight_count,
                source->inputs.count, job->value_count);
  }
  if (job->value_count > 0) require_argument(job->values, "values");
  export_function(scratch, &(export_request){job->emit, job->path, &job->context->settings,
                                             job->context->watcher, import_graph, job});
}

tn_status tn_aten_export(tn_context *context, const char *graph, const tn_array *values,
                         int value_count, tn_emit emit, const char *path) {
  exporting job = {context, graph, values, value_count, emit, .path = path};
  return context_enter(context, NULL, export_graph, &job);
}
