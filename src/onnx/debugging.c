/* A view of an opened model that is imported as the debugging options ask. */
#include <string.h>

#include "onnx/model.h"

/* An operator that is missing is then met, or not, when its turn comes. */
static void forgive_missing_operators(onnx_description *about, arena *memory) {
  static const char head[] = "operator ";
  onnx_names others = {0};
  FOR_EACH (what, about->unsupported) {
    if (strncmp(*what, head, strlen(head)) != 0) PUSH(memory, others, *what);
  }
  about->unsupported = others;
}

static void cut_short(onnx_model *model, int count, arena *memory) {
  model->main.nodes.count = count;
  model->main.outputs = (onnx_ports){0};
  FOR_EACH (name, LAST(model->main.nodes).outputs) {
    onnx_port output = {*name, onnx_type_name(0), .rank = -1};
    if (**name) PUSH(memory, model->main.outputs, output);
  }
  model->description.outputs = model->main.outputs;
  forgive_missing_operators(&model->description, memory);
}

const onnx_model *onnx_with_options(const onnx_model *whole, const options *settings,
                                    arena *memory) {
  onnx_model *model = arena_copy(memory, whole, sizeof *whole);
  if (settings->trace_import) model->trace = arena_copy(memory, &settings->log, sizeof(logger));
  if (settings->onnx_limit > 0 && settings->onnx_limit < model->main.nodes.count) {
    cut_short(model, (int)settings->onnx_limit, memory);
    onnx_link(model, memory);
  }
  return model;
}

static void print_values(text *out, const node *const *values, int count) {
  for (int i = 0; i < count; i++) {
    text_print(out, "%s %s", i ? "," : "", values[i] ? op_describe(values[i]) : "none");
  }
}

void onnx_trace_node(const onnx_model *model, const operation_record *done, arena *scratch) {
  if (!model->trace) return;
  text line = {.memory = scratch};
  text_print(&line, "import %s:", origin_string(done->origin, scratch));
  print_values(&line, done->inputs.items, done->inputs.count);
  text_append(&line, " ->");
  print_values(&line, done->outputs.items, done->outputs.count);
  log_text(*model->trace, TN_LOG_INFO, &line);
}
