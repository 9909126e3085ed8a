/* Importing: walks an opened model's nodes, and hands each to its operator's translator.
 * The model's own functions, and the branch that an If takes, are walked in place. */
#include <string.h>

#include "graph/origin.h"
#include "onnx/operators.h"

/* Functions that call each other can stand for far more nodes than the file holds. */
enum { MOST_INLINED_NODES = 1 << 20 };

typedef struct importer {
  const onnx_model *model;
  const interval *bounds;
  function result;
  knowledge *known;
  int64_t nodes_left;
} importer;

struct onnx_scope {
  importer *owner;
  const onnx_scope *outer; /* whose values a subgraph sees; NULL in the main graph or a function */
  table values, initializers;
  int64_t opset;
  const char *prefix;                  /* of the names of nodes */
  onnx_attributes arguments, defaults; /* what references in a function's body mean */
  int depth;
};

/* What an optional input of a function is bound to when the caller leaves it out. */
static const node absent;

/* ---- Values */

const node *onnx_tensor_node(graph *owner, const onnx_tensor *tensor) {
  shape dims = shape_of_numbers(owner->exprs, tensor->dims.count, tensor->dims.items);
  const weight *data = &tensor->data;
  if (data->size_bytes <= tn_dtype_size(tensor->dtype)) {
    scalar value = data->size_bytes ? scalar_load(tensor->dtype, data->bytes, 0) : (scalar){0};
    return node_literal(owner, tensor->dtype, value, &dims);
  }
  if (tensor->dtype != TN_BOOL) return node_weight(owner, data, tensor->dtype, &dims);
  return node_cast(node_weight(owner, data, TN_U8, &dims), TN_BOOL); /* any byte may be there */
}

static void bind(onnx_scope *scope, const char *name, const node *value) {
  *table_place(&scope->values, name, strlen(name)) = value;
}

/* NULL for an input that is skipped. */
static const node *look_up(const onnx_scope *scope, const char *name) {
  graph *owner = scope->owner->result.graph;
  size_t length = strlen(name);
  if (length == 0) return NULL;
  for (; scope; scope = scope->outer) {
    const node *value = table_find(&scope->values, name, length);
    if (value) return value == &absent ? NULL : value;
    const onnx_tensor *tensor = table_find(&scope->initializers, name, length);
    if (tensor) return onnx_tensor_node(owner, tensor);
  }
  raise_error(TN_ERROR_FILE, "nothing defines the value %s", quoted_string(owner->memory, name));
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

/* ---- Nodes */

static node_list import_graph(onnx_scope *scope, const onnx_graph *body);

static onnx_scope nested_scope(const onnx_scope *scope) {
  if (scope->depth == DEEPEST_NESTING) {
    raise_error(TN_ERROR_UNSUPPORTED, "functions and graphs may nest at most %d deep",
                DEEPEST_NESTING);
  }
  onnx_scope inner = *scope;
  inner.values = inner.initializers = (table){.memory = scope->values.memory};
  inner.depth++;
  return inner;
}

node_list call_subgraph(const onnx_call *call, const char *name) {
  const onnx_attribute *attribute = call_attribute(call, name);
  if (!attribute || !attribute->graph) {
    raise_error(TN_ERROR_FILE, "attribute \"%s\" must be a graph", name);
  }
  onnx_scope inner = nested_scope(call->scope);
  inner.outer = call->scope;
  return import_graph(&inner, attribute->graph);
}

static node_list inline_function(const onnx_call *call, const onnx_function *called) {
  onnx_scope inner = nested_scope(call->scope);
  inner.outer = NULL;
  inner.prefix = format_string(inner.values.memory, "%.200s/", call->graph->current_origin->name);
  inner.arguments = call->attributes;
  inner.defaults = called->defaults;
  if (called->opset) inner.opset = called->opset;
  for (int i = 0; i < called->body.inputs.count; i++) {
    const node *given = call_optional_input(call, i);
    bind(&inner, called->body.inputs.items[i].name, given ? given : &absent);
  }
  return import_graph(&inner, &called->body);
}

static const onnx_attribute *find_attribute(onnx_attributes among, const char *name) {
  return call_attribute(&(onnx_call){.attributes = among}, name);
}

/* A reference to an attribute that the caller left out, and that has no default, is dropped. */
static onnx_attributes resolve_attributes(const onnx_scope *scope, const onnx_node *source) {
  if (scope->depth == 0) return source->attributes;
  onnx_attributes resolved = {0};
  FOR_EACH (attribute, source->attributes) {
    const onnx_attribute *meant = attribute;
    if (*attribute->reference) meant = find_attribute(scope->arguments, attribute->reference);
    if (!meant) meant = find_attribute(scope->defaults, attribute->reference);
    if (!meant) continue;
    PUSH(scope->values.memory, resolved, *meant);
    LAST(resolved).name = attribute->name;
  }
  return resolved;
}

static onnx_call prepare_call(const onnx_scope *scope, const onnx_node *source) {
  arena *scratch = scope->values.memory;
  const importer *owner = scope->owner;
  onnx_call call = {
      .graph = owner->result.graph,
      .known = owner->known,
      .scope = scope,
      .entry = table_find(&owner->model->operators, source->kind, strlen(source->kind)),
      .opset = scope->opset,
      .attributes = resolve_attributes(scope, source),
  };
  FOR_EACH (name, source->inputs) PUSH(scratch, call.inputs, look_up(scope, *name));
  for (int i = 0; i < source->outputs.count; i++) PUSH(scratch, call.outputs, NULL);
  return call;
}

static void import_node(onnx_scope *scope, const onnx_node *source) {
  importer *owner = scope->owner;
  graph *built = owner->result.graph;
  const char *name = *scope->prefix
                         ? format_string(built->memory, "%s%s", scope->prefix, source->name)
                         : source->name;
  built->current_origin = origin_create(built, name, source->kind);
  if (owner->nodes_left-- == 0) {
    raise_error(TN_ERROR_UNSUPPORTED, "functions may expand to at most %d nodes",
                MOST_INLINED_NODES);
  }
  onnx_call call = prepare_call(scope, source);
  if (call.entry) {
    call_set_output(&call, 0, call.entry->translate(&call));
  } else {
    const onnx_function *called = onnx_find_function(owner->model, source, scope->values.memory);
    if (!called) raise_error(TN_ERROR_UNSUPPORTED, "the operator is not supported");
    call_set_outputs(&call, inline_function(&call, called));
  }
  for (int i = 0; i < call.outputs.count; i++) {
    const node *value = call.outputs.items[i];
    if (!*source->outputs.items[i]) continue;
    if (!value) raise_error(TN_ERROR_UNSUPPORTED, "output %d is not supported", i);
    bind(scope, source->outputs.items[i], known_fold(owner->known, checked(value)));
  }
}

/* The nodes of functions and subgraphs count as parts of the one that holds them. */
static void record_node(const onnx_scope *scope, const onnx_node *source) {
  arena *scratch = scope->values.memory;
  node_list inputs = {0}, outputs = {0};
  FOR_EACH (name, source->inputs) PUSH(scratch, inputs, look_up(scope, *name));
  FOR_EACH (name, source->outputs) PUSH(scratch, outputs, look_up(scope, *name));
  graph *built = scope->owner->result.graph;
  onnx_trace_node(scope->owner->model, graph_record_operation(built, inputs, outputs), scratch);
}

/* ---- Graphs */

static node_list import_graph(onnx_scope *scope, const onnx_graph *body) {
  graph *built = scope->owner->result.graph;
  const origin *caller = built->current_origin;
  FOR_EACH (tensor, body->initializers) {
    const char *name = (*tensor)->data.name;
    *table_place(&scope->initializers, name, strlen(name)) = *tensor;
  }
  FOR_EACH (source, body->nodes) {
    import_node(scope, source);
    if (scope->depth == 0) record_node(scope, source);
  }
  built->current_origin = caller;
  node_list outputs = {0};
  FOR_EACH (output, body->outputs) {
    const node *value = look_up(scope, output->name);
    if (!value) raise_error(TN_ERROR_FILE, "an output has no value");
    PUSH(scope->values.memory, outputs, checked(value));
  }
  return outputs;
}

static void declare_inputs(onnx_scope *scope) {
  importer *owner = scope->owner;
  const onnx_description *about = &owner->model->description;
  graph *built = owner->result.graph;
  for (int i = 0; i < about->sizes.count; i++) {
    graph_add_size(built, about->sizes.items[i], owner->bounds[i]);
  }
  FOR_EACH (input, about->inputs) {
    shape dims = {0};
    for (int i = 0; i < input->rank; i++) {
      int number = input->axes[i].size_number;
      int64_t length = input->axes[i].length;
      interval bounds = number < 0 ? (interval){length, length} : owner->bounds[number];
      bool is_fixed = bounds.min == bounds.max;
      shape_append(&dims, is_fixed ? graph_number(built, bounds.min) : built->sizes.items[number]);
    }
    const node *value = checked(node_input(built, owner->result.inputs.count, input->dtype, &dims));
    PUSH(built->memory, owner->result.inputs, (port){input->name, value});
    bind(scope, input->name, value);
  }
}

static void import_model(void *state) {
  importer *owner = state;
  const onnx_graph *body = &owner->model->main;
  arena *memory = owner->result.graph->memory;
  arena *scratch = arena_create_child(memory);
  owner->known = knowledge_create(scratch);
  onnx_scope scope = {.owner = owner, .opset = owner->model->description.opset, .prefix = ""};
  scope.values = scope.initializers = (table){.memory = scratch};
  declare_inputs(&scope);
  node_list outputs = import_graph(&scope, body);
  for (int i = 0; i < outputs.count; i++) {
    PUSH(memory, owner->result.outputs, (port){body->outputs.items[i].name, outputs.items[i]});
  }
  arena_destroy(scratch);
}

static void refuse_unsupported(onnx_names unsupported, arena *memory) {
  if (unsupported.count == 0) return;
  text all = {.memory = memory};
  FOR_EACH (what, unsupported)
    text_print(&all, "%s%s", what == unsupported.items ? "" : ", ", *what);
  raise_error(TN_ERROR_UNSUPPORTED, "unsupported: %s", text_string(&all));
}

function onnx_import(const onnx_model *model, const interval *bounds, arena *memory) {
  refuse_unsupported(model->description.unsupported, memory);
  importer owner = {
      .model = model,
      .bounds = bounds,
      .result.graph = graph_create(memory),
      .nodes_left = (int64_t)model->description.node_count + MOST_INLINED_NODES,
  };
  failure caught;
  if (attempt(import_model, &owner, &caught) == TN_OK) return owner.result;
  const origin *culprit = owner.result.graph->current_origin;
  if (!culprit) raise_again(&caught);
  raise_within(&caught, "%s", origin_string(culprit, memory));
}
