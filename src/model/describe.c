/* Reports on a model: what its file says, and what the compiler makes of it. */
#include <inttypes.h>

#include "model/model.h"

/* Quoted only where it could be misread, or could upset a terminal. */
static const char *plain_or_quoted(arena *memory, const char *name) {
  for (const char *at = name; *at; at++) {
    if ((unsigned char)*at < ' ' || *at == '"' || *at == 0x7f) return quoted_string(memory, name);
  }
  return *name ? name : "\"\"";
}

static void write_axis(text *out, const tn_axis *axis) {
  if (axis->name) {
    text_append(out, plain_or_quoted(out->memory, axis->name));
    if (axis->min == 0 && axis->max == INT64_MAX) return;
    text_append(out, "=");
  }
  text_print(out, "%" PRId64, axis->min);
  if (axis->max > axis->min) text_append(out, ":");
  if (axis->max > axis->min && axis->max < INT64_MAX) text_print(out, "%" PRId64, axis->max);
}

const char *port_shape_string(arena *memory, const tn_port *of) {
  if (of->rank < 0) return "[...]";
  text out = {.memory = memory};
  text_append(&out, "[");
  for (int axis = 0; axis < of->rank; axis++) {
    if (axis) text_append(&out, ", ");
    write_axis(&out, &of->axes[axis]);
  }
  text_append(&out, "]");
  return text_string(&out);
}

static void write_ports(text *out, const char *title, onnx_ports declared, const tn_port *ports) {
  text_print(out, "\n%s\n", title);
  for (int n = 0; n < declared.count; n++) {
    text_print(out, "  %s: %s%s%s %s\n", plain_or_quoted(out->memory, ports[n].name),
               ports[n].is_optional ? "optional " : "", ports[n].is_sequence ? "sequence of " : "",
               declared.items[n].type_name, port_shape_string(out->memory, &ports[n]));
  }
}

static void write_description(text *out, const void *state) {
  const tn_model *model = state;
  require_argument(model, "model");
  const onnx_description *about = model->about;
  text_print(out, "%s: ", model->name);
  if (model->file)
    text_print(out, "opset %" PRId64 ", %d nodes, ", about->opset, about->node_count);
  text_print(out, "%s of weights", size_string(out->memory, (int64_t)about->weight_bytes));
  if (*about->producer) text_print(out, ", from %s", plain_or_quoted(out->memory, about->producer));
  text_append(out, "\n");
  write_ports(out, "inputs", about->inputs, model->inputs);
  write_ports(out, "outputs", about->outputs, model->outputs);
  if (model->file) text_append(out, "\noperators\n");
  FOR_EACH (used, about->operators) {
    text_print(out, "%7d %s%s\n", used->count, plain_or_quoted(out->memory, used->name),
               used->is_supported ? "" : " (unsupported)");
  }
  if (about->unsupported.count) text_append(out, "\nunsupported\n");
  FOR_EACH (lacking, about->unsupported) text_print(out, "  %s\n", *lacking);
}

tn_status tn_model_describe(tn_context *context, const tn_model *model, const char **report) {
  return context_report(context, model_name(model), write_description, model, report);
}

typedef struct listing_request {
  const tn_model *model;
  tn_depth depth;
} listing_request;

static void write_listing(text *out, const void *state) {
  static const depth stages[] = {[TN_DEPTH_GRAPH] = DEPTH_GRAPH,
                                 [TN_DEPTH_SCHEDULE] = DEPTH_SCHEDULE,
                                 [TN_DEPTH_LOWERED] = DEPTH_LOWERED,
                                 [TN_DEPTH_SOURCE] = DEPTH_SOURCE,
                                 [TN_DEPTH_BINARY] = DEPTH_BINARY};
  const listing_request *request = state;
  const tn_model *model = request->model;
  require_argument(model, "model");
  if ((unsigned)request->depth >= COUNT_OF(stages)) {
    raise_error(TN_ERROR_ARGUMENT, "%d is not a depth", (int)request->depth);
  }
  model_require_graph(model);
  function imported = onnx_import(model->file, model->bounds, out->memory);
  if (model->settings.device == DEVICE_REFERENCE) {
    if (request->depth != TN_DEPTH_GRAPH) {
      raise_error(TN_ERROR_ARGUMENT, "the reference device stops at depth graph");
    }
    function_print(out, &imported);
    return;
  }
  target machine = target_find(&model->settings);
  compile(&(compile_request){.main = &imported,
                             .settings = &model->settings,
                             .machine = &machine,
                             .watcher = model->watcher,
                             .stop_after = stages[request->depth],
                             .listing = out});
}

tn_status tn_model_list(tn_context *context, const tn_model *model, tn_depth depth,
                        const char **report) {
  listing_request request = {model, depth};
  return context_report(context, model_name(model), write_listing, &request, report);
}
