/* A view of an opened model that is imported as the options ask. */
#include <string.h>

#include "onnx/import.h"
#include "onnx/operators.h"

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
  if (settings->dim.count) onnx_number_sizes(&model->description, settings->dim, memory);
  if (settings->trace_import) model->trace = arena_copy(memory, &settings->log, sizeof(logger));
  if (settings->onnx_limit > 0 && settings->onnx_limit < model->main.nodes.count) {
    cut_short(model, (int)settings->onnx_limit, memory);
    onnx_link(model, memory);
  }
  return model;
}

const onnx_model *onnx_leniently(const onnx_model *whole, arena *memory) {
  onnx_model *model = arena_copy(memory, whole, sizeof *whole);
  model->is_lenient = true;
  forgive_missing_operators(&model->description, memory);
  onnx_link(model, memory);
  return model;
}

static const node *refuse_operator(onnx_call *call) {
  (void)call;
  raise_error(TN_ERROR_UNSUPPORTED, "the operator is not supported");
}

const onnx_operator onnx_missing_operator = {"missing", .translate = refuse_operator};

static const onnx_port *find_port(onnx_ports among, const char *name) {
  FOR_EACH (port, among) {
    if (strcmp(port->name, name) == 0) return port;
  }
  return NULL;
}

/* NULL for a name that no input has. */
static const expr *declared_length(graph *owner, const onnx_axis *axis) {
  if (!axis->name) return graph_number(owner, axis->length);
  FOR_EACH (size, owner->sizes) {
    interval bounds = (*size)->bounds;
    if (!(*size)->name || strcmp((*size)->name, axis->name) != 0) continue;
    return bounds.min == bounds.max ? graph_number(owner, bounds.min) : *size;
  }
  return NULL;
}

/* It is an input that no run supplies, numbered apart from all others. */
static const node *stand_in_for(const onnx_model *model, graph *owner, const char *name) {
  const onnx_port *port = find_port(model->main.declared, name);
  if (!port) port = find_port(model->main.outputs, name);
  if (!port || port->rank < 0 || port->rank > MAX_USER_RANK) return NULL;
  if (strcmp(port->type_name, tn_dtype_name(port->dtype)) != 0) return NULL;
  shape dims = {0};
  for (int axis = 0; axis < port->rank; axis++) {
    const expr *length = declared_length(owner, &port->axes[axis]);
    if (!length) return NULL;
    shape_append(&dims, length);
  }
  return node_input(owner, model->description.inputs.count + owner->node_count, port->dtype, &dims);
}

typedef struct lenient_step {
  importer *owner;
  const onnx_step *step;
} lenient_step;

static void import_if_possible(void *state) {
  const lenient_step *job = state;
  FOR_EACH (input, job->step->inputs) {
    if (!*input || !(*input)->maker || job->owner->nodes[(*input)->number]) continue;
    raise_error(TN_ERROR_UNSUPPORTED,
                "it reads the result of a node that failed, whose type the file does not declare");
  }
  import_step(job->owner, job->step);
}

void import_step_leniently(importer *owner, const onnx_step *step) {
  graph *built = owner->graph;
  failure caught;
  if (attempt(import_if_possible, &(lenient_step){owner, step}, &caught) == TN_OK) return;
  operation_record failed = {origin_create(built, step->name, step->kind),
                             .refusal = format_string(built->memory, "%s", caught.message)};
  built->current_origin = NULL;
  FOR_EACH (input, step->inputs) {
    const node *known = *input ? owner->nodes[(*input)->number] : NULL;
    if (*input && (*input)->tensor) known = onnx_tensor_node(built, (*input)->tensor);
    PUSH(built->memory, failed.inputs, known);
  }
  FOR_EACH (output, step->outputs) {
    const char *name = (*output)->name;
    owner->nodes[(*output)->number] = name ? stand_in_for(owner->model, built, name) : NULL;
    PUSH(built->memory, failed.outputs, owner->nodes[(*output)->number]);
  }
  PUSH(built->memory, built->operations, failed);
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
