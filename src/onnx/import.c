/* Importing: hands each step to its operator's translator. A block is walked in place. */
#include "onnx/import.h"

#include "graph/origin.h"
#include "onnx/narrow.h"
#include "onnx/operators.h"

importer importer_create(const onnx_model *model, graph *into, arena *scratch) {
  const onnx_linked *linked = onnx_link_of(model, scratch);
  return (importer){model, into, scratch, knowledge_create(scratch),
                    .nodes = NEW_ARRAY(scratch, const node *, linked->value_count)};
}

/* ---- Values */

const node *onnx_tensor_node(graph *owner, const onnx_tensor *tensor) {
  shape dims = shape_of_numbers(owner->exprs, tensor->dims.count, tensor->dims.items);
  const weight *data = &tensor->data;
  if (tensor->narrow) return narrow_weight(owner, tensor->narrow, data, &dims);
  if (data->size_bytes <= tn_dtype_size(tensor->dtype)) {
    scalar value = data->size_bytes ? scalar_load(tensor->dtype, data->bytes, 0) : (scalar){0};
    return node_literal(owner, tensor->dtype, value, &dims);
  }
  if (tensor->dtype != TN_BOOL) return node_weight(owner, data, tensor->dtype, &dims);
  return node_cast(node_weight(owner, data, TN_U8, &dims), TN_BOOL); /* any byte may be there */
}

/* Refuses shapes that later arithmetic on them could not bear. */
static const node *checked(const node *value) {
  if (node_rank(value) > MAX_USER_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "a tensor may have at most %d axes", MAX_USER_RANK);
  }
  int64_t least_bytes = dtype_bytes(value->dtype);
  for (int axis = 0; axis < node_rank(value); axis++) {
    const expr *dim = node_dim(value, axis);
    if (!size_is_manageable(dim)) {
      raise_error(TN_ERROR_UNSUPPORTED,
                  "a length has grown too intricate; fix the dynamic axes with --dim");
    }
    if (__builtin_mul_overflow(least_bytes, larger(dim->bounds.min, 1), &least_bytes)) {
      raise_error(TN_ERROR_UNSUPPORTED, "%s is too large to address", op_describe(value));
    }
  }
  return value;
}

static void translate_step(importer *owner, const onnx_step *step);

const node *import_value(importer *owner, const onnx_value *value) {
  const node **place = &owner->nodes[value->number];
  if (value->tensor) return checked(onnx_tensor_node(owner->graph, value->tensor));
  if (!*place && value->derivation) translate_step(owner, value->maker);
  if (!*place && owner->as_input) *place = owner->as_input(owner, value);
  ENSURE(*place);
  return *place;
}

bool is_coded_input(const onnx_value *value) {
  return value->narrow && !value->maker && !value->tensor && value->block->depth == 0;
}

const node *import_input(const onnx_value *value, const node *given) {
  return checked(is_coded_input(value) ? narrow_decode(value->narrow, given) : given);
}

const node *import_output(importer *owner, const onnx_block *block, int place) {
  const node *value = import_value(owner, block->outputs.items[place]);
  const narrow_type *narrow = block->depth == 0 ? block->declared.items[place].narrow : NULL;
  return narrow ? narrow_encode(narrow, value) : value;
}

/* ---- Steps */

/* The steps of a subgraph count as parts of the one that holds it. */
static void record_step(const onnx_call *call) {
  const importer *owner = call->owner;
  if (call->step->block->depth > 0 && !owner->as_input) return;
  node_list outputs = {0};
  FOR_EACH (output, call->step->outputs) {
    PUSH(owner->scratch, outputs, owner->nodes[(*output)->number]);
  }
  onnx_trace_node(owner->model, graph_record_operation(owner->graph, call->inputs, outputs),
                  owner->scratch);
}

static void translate_step(importer *owner, const onnx_step *step) {
  graph *built = owner->graph;
  const origin *caller = built->current_origin;
  built->current_origin = origin_create(built, step->name, step->kind);
  onnx_call call = {built, owner, step, step->entry, step->opset, .attributes = step->attributes};
  FOR_EACH (input, step->inputs) {
    PUSH(owner->scratch, call.inputs, *input ? import_value(owner, *input) : NULL);
  }
  for (int i = 0; i < step->outputs.count; i++) PUSH(owner->scratch, call.outputs, NULL);
  call_set_output(&call, 0, step->entry->translate(&call));
  for (int i = 0; i < call.outputs.count; i++) {
    const onnx_value *output = step->outputs.items[i];
    const node *made = call.outputs.items[i];
    if (made) owner->nodes[output->number] = known_fold(owner->known, checked(made));
    if (!made && output->last_use >= 0) {
      raise_error(TN_ERROR_UNSUPPORTED, "output %d is not supported", i);
    }
  }
  record_step(&call);
  built->current_origin = caller;
}

void import_step(importer *owner, const onnx_step *step) {
  if (!step->is_derived || !owner->as_input) translate_step(owner, step);
}

const node *onnx_between_stages(onnx_call *call) {
  call->owner->needs_data = true;
  raise_error(TN_ERROR_UNSUPPORTED,
              "it runs between compiled stages, so the model is not one program");
}

node_list call_subgraph(const onnx_call *call, const char *name, node_list inputs) {
  importer *owner = call->owner;
  const onnx_block *block = call_block(call, name, inputs.count);
  for (int i = 0; i < inputs.count; i++) {
    owner->nodes[block->inputs.items[i]->number] = inputs.items[i];
  }
  FOR_EACH (step, block->steps) import_step(owner, *step);
  node_list outputs = {0};
  FOR_EACH (output, block->outputs) PUSH(owner->scratch, outputs, import_value(owner, *output));
  return outputs;
}

void import_blame(const importer *owner, const failure *caught) {
  const origin *culprit = owner->graph->current_origin;
  if (!culprit) raise_again(caught);
  raise_within(caught, "%s", origin_string(culprit, owner->scratch));
}

/* ---- A whole model */

typedef struct whole_import {
  importer owner;
  const onnx_description *about;
  const onnx_block *main;
  const interval *bounds;
  function result;
} whole_import;

static shape declared_shape(graph *built, const onnx_port *input, const interval *size_bounds) {
  shape dims = {0};
  for (int i = 0; i < input->rank; i++) {
    int number = input->axes[i].size_number;
    int64_t length = input->axes[i].length;
    interval bounds = number < 0 ? (interval){length, length} : size_bounds[number];
    bool is_fixed = bounds.min == bounds.max;
    shape_append(&dims, is_fixed ? graph_number(built, bounds.min) : built->sizes.items[number]);
  }
  return dims;
}

static void check_ports(importer *owner, onnx_ports ports, bool need_shapes) {
  FOR_EACH (next, ports) {
    bool is_container = next->is_sequence || next->is_optional;
    if (!is_container && (next->rank >= 0 || !need_shapes)) continue;
    owner->needs_data = true;
    raise_error(TN_ERROR_UNSUPPORTED, "%s %s, so the model runs in stages and is not one program",
                quoted_string(owner->scratch, next->name),
                is_container ? "is a sequence or an optional" : "has no declared shape");
  }
}

function import_inputs(importer *owner, const interval *bounds) {
  const onnx_description *about = &owner->model->description;
  check_ports(owner, about->inputs, true);
  check_ports(owner, about->outputs, false);
  graph *built = owner->graph;
  function result = {.graph = built};
  for (int i = 0; i < about->sizes.count; i++)
    graph_add_size(built, about->sizes.items[i], bounds[i]);
  for (int n = 0; n < about->inputs.count; n++) {
    const onnx_port *input = &about->inputs.items[n];
    const onnx_value *value = owner->model->linked->main.inputs.items[n];
    shape dims = declared_shape(built, input, bounds);
    const node *given = checked(node_input(built, n, input->dtype, &dims));
    PUSH(built->memory, result.inputs, (port){input->name, given});
    owner->nodes[value->number] = import_input(value, given);
  }
  return result;
}

static void import_model(void *state) {
  whole_import *job = state;
  graph *built = job->result.graph;
  job->result = import_inputs(&job->owner, job->bounds);
  bool is_lenient = job->owner.model->is_lenient;
  FOR_EACH (step, job->main->steps)
    (is_lenient ? import_step_leniently : import_step)(&job->owner, *step);
  for (int n = 0; n < job->about->outputs.count; n++) {
    const onnx_value *output = job->main->outputs.items[n];
    if (is_lenient && !output->tensor && !job->owner.nodes[output->number]) continue;
    PUSH(built->memory, job->result.outputs,
         (port){job->about->outputs.items[n].name, import_output(&job->owner, job->main, n)});
  }
}

static whole_import attempt_import(const onnx_model *model, const interval *bounds, arena *memory,
                                   failure *caught) {
  const onnx_linked *linked = onnx_link_of(model, memory);
  graph *built = graph_create(memory);
  whole_import job = {importer_create(model, built, arena_create_child(memory)),
                      &model->description, &linked->main, bounds, .result.graph = built};
  attempt(import_model, &job, caught);
  return job;
}

function onnx_import(const onnx_model *model, const interval *bounds, arena *memory) {
  failure caught;
  whole_import job = attempt_import(model, bounds, memory, &caught);
  if (caught.status != TN_OK) import_blame(&job.owner, &caught);
  arena_destroy(job.owner.scratch);
  return job.result;
}

bool onnx_needs_stages(const onnx_model *model, const interval *bounds, arena *scratch) {
  failure caught;
  whole_import job = attempt_import(model, bounds, scratch, &caught);
  if (caught.status == TN_ERROR_MEMORY) raise_again(&caught);
  return job.owner.needs_data;
}
