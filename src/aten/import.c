/* Importing: declares a graph's sizes and inputs, hands each call to its operator's translator, and
 * lays out the outputs. */
#include <string.h>

#include "aten/call.h"
#include "graph/marks.h"
#include "graph/origin.h"
#include "graph/patterns.h"

static const aten_operator *const families[] = {
    aten_elementwise, aten_shapes, aten_creations, aten_indexing,
    aten_reductions,  aten_norms,  aten_products,  aten_images,
};

static const aten_operator *operator_at(int index) {
  for (int family = 0; family < COUNT_OF(families); family++) {
    for (const aten_operator *entry = families[family]; entry->names; entry++) {
      if (index-- == 0) return entry;
    }
  }
  return NULL;
}

const char *aten_operator_names(int index) {
  return operator_at(index) ? operator_at(index)->names : NULL;
}

static table index_operators(arena *memory) {
  table operators = {.memory = memory};
  const aten_operator *entry;
  for (int index = 0; (entry = operator_at(index)); index++) {
    for (const char *name = entry->names; *name; name += *name == ' ') {
      size_t length = strcspn(name, " ");
      *table_place(&operators, name, length) = entry;
      name += length;
    }
  }
  return operators;
}

typedef struct importer {
  const aten_graph *source;
  const aten_request *request;
  aten_scope scope;
  table operators;
  table declarations; /* of the inputs, by name */
  aten_function made;
} importer;

static void bind(importer *job, const char *name, const node *value) {
  *table_place(&job->scope.values, name, strlen(name)) = value;
}

/* ---- Sizes and inputs */

static const expr *add_size(importer *job, const char *name, interval declared) {
  graph *owner = job->scope.graph;
  interval bounds = job->request->bounds ? job->request->bounds[owner->sizes.count] : declared;
  const expr *variable = graph_add_size(owner, name, bounds);
  return bounds.min == bounds.max ? graph_number(owner, bounds.min) : variable;
}

static aten_layout layout_of_input(const importer *job, int number, int rank) {
  const aten_layout *layouts = job->request->layouts;
  return layouts ? layouts[number] : (aten_layout){.order = permutation_identity(rank)};
}

static const node *weight_node(importer *job, const aten_port *input, const shape *storage) {
  graph *owner = job->scope.graph;
  const expr *count = shape_size(owner->exprs, storage);
  if (!expr_is_constant(count)) {
    raise_error(TN_ERROR_ARGUMENT, "the weight %s must have a fixed shape", input->name);
  }
  weight *data = NEW(owner->memory, weight);
  data->name = input->name;
  data->bytes = job->request->data ? job->request->data[job->made.inputs.count] : NULL;
  data->size_bytes = (size_t)count->constant * tn_dtype_size(input->dtype);
  return node_weight(owner, data, input->dtype, storage);
}

static void add_input(importer *job, const aten_term *statement) {
  graph *owner = job->scope.graph;
  int number = job->made.inputs.count;
  const char *name = statement->items.items[0].word;
  aten_type type = aten_term_type(&job->scope, &statement->items.items[1]);
  aten_layout how = layout_of_input(job, number, type.dims.rank);
  aten_port input = {name, type.dtype, type.dims, how.order, -1};
  const expr *pitches[MOST_PITCHES];
  for (int i = 0; i < layout_pitch_count(&how, type.dims.rank); i++) {
    pitches[i] = add_size(job, format_string(owner->memory, "%s_pitch_%d", name, i), (interval){0});
  }
  shape dims = layout_storage(owner, &how, &type.dims, pitches);
  owner->current_origin = origin_create(owner, name, NULL);
  const node *storage;
  if (strcmp(statement->word, "weight") == 0) {
    if (!layout_is_dense(&how)) raise_error(TN_ERROR_ARGUMENT, "a weight must be dense");
    storage = weight_node(job, &input, &dims);
  } else {
    storage = node_input(owner, number, type.dtype, &dims);
    PUSH(owner->memory, job->made.main.inputs, (port){name, storage});
  }
  bind(job, name, layout_view(storage, &how, &type.dims, pitches));
  PUSH(owner->memory, job->made.inputs, input);
  *table_place(&job->declarations, name, strlen(name)) = statement;
}

/* ---- Calls */

static const node *zeros_of(graph *owner, const aten_type *type) {
  return node_literal(owner, type->dtype, (scalar){0}, &type->dims);
}

static bool has_elements(graph *owner, const aten_type *type) {
  return !type->is_none && !expr_is(shape_size(owner->exprs, &type->dims), 0);
}

static const node *as_declared(const node *value, const aten_type *type) {
  value = op_cast(value, type->dtype);
  return (node_rank(value) == type->dims.rank ? node_conform : op_reshape)(value, &type->dims);
}

static void translate(void *state) {
  aten_call *call = state;
  if (!call->entry) raise_error(TN_ERROR_UNSUPPORTED, "there is no translation");
  bool is_needed = false;
  for (int i = 0; i < call->result_count; i++)
    is_needed |= has_elements(call->graph, &call->types[i]);
  if (is_needed) set_result(call, 0, call->entry->translate(call));
  for (int i = 0; i < call->result_count; i++) {
    if (!has_elements(call->graph, &call->types[i])) {
      call->results[i] = NULL;
    } else if (call->results[i]) {
      call->results[i] = as_declared(call->results[i], &call->types[i]);
    } else {
      raise_error(TN_ERROR_UNSUPPORTED, "result %d is not supported", i);
    }
  }
}

static void translate_or_refuse(importer *job, aten_call *call, const char *name) {
  failure caught;
  tn_status status = attempt(translate, call, &caught);
  if (status == TN_OK) return;
  bool is_refusal = status == TN_ERROR_UNSUPPORTED || status == TN_ERROR_ARGUMENT;
  if (!job->request->refusals || !is_refusal) raise_again(&caught);
  arena *memory = call->graph->memory;
  PUSH(memory, *job->request->refusals,
       (aten_refusal){name, format_string(memory, "%s", caught.message)});
  for (int i = 0; i < call->result_count; i++) call->results[i] = NULL;
}

static void collect_tensors(importer *job, aten_terms among, node_list *tensors) {
  FOR_EACH (next, among) {
    if (*next->word == '%') PUSH(job->scope.scratch, *tensors, aten_term_value(&job->scope, next));
    collect_tensors(job, next->items, tensors);
  }
}

static void add_call(importer *job, const aten_term *statement) {
  graph *owner = job->scope.graph;
  arena *scratch = job->scope.scratch;
  aten_term *fields = statement->items.items;
  const char *name = fields[0].word, *kind = fields[1].word;
  owner->current_origin = origin_create(owner, name, kind);
  int count = fields[2].items.count;
  if (count == 0) raise_error(TN_ERROR_ARGUMENT, "a call must have a result");
  aten_type *types = NEW_ARRAY(scratch, aten_type, count);
  for (int i = 0; i < count; i++) types[i] = aten_term_type(&job->scope, &fields[2].items.items[i]);
  aten_call call = {.graph = owner,
                    .scope = &job->scope,
                    .entry = table_find(&job->operators, kind, strlen(kind)),
                    .arguments = {fields + 3, statement->items.count - 3, 0},
                    .result_count = count,
                    .types = types,
                    .results = NEW_ARRAY(scratch, const node *, count)};
  translate_or_refuse(job, &call, name);
  for (int i = 0; i < count; i++) {
    if (types[i].is_none) continue;
    if (!call.results[i]) call.results[i] = zeros_of(owner, &types[i]);
    bind(job, i ? format_string(scratch, "%s.%d", name, i) : name, call.results[i]);
  }
  node_list inputs = {0};
  collect_tensors(job, call.arguments, &inputs);
  graph_record_operation(owner, inputs, (node_list){call.results, count, count});
}

/* ---- Outputs */

/* By node id: whether the passes will leave it with its channels last. */
static bool *find_channels_last(const function *whole, arena *scratch) {
  bool *lies_so = NEW_ARRAY(scratch, bool, whole->graph->node_count);
  node_list order = function_order(whole, scratch);
  FOR_EACH (next, order) {
    const node *x = *next;
    lies_so[x->id] =
        x->op == OP_CONVOLVE || (node_rank(x) > 3 && is_permute_by(x, to_channels_first));
    for (int i = 0; i < x->input_count && follows_layout(x); i++) {
      lies_so[x->id] |= lies_so[x->inputs[i]->id];
    }
  }
  return lies_so;
}

static permutation read_order(const aten_term *list, const node *of) {
  if (list->items.count != node_rank(of)) {
    raise_error(TN_ERROR_ARGUMENT, "the order of %s must name each axis", op_describe(of));
  }
  permutation order = {{0}};
  for (int place = 0; place < node_rank(of); place++) {
    order.from[place] =
        (uint8_t)op_axis(aten_term_integer(&list->items.items[place]), node_rank(of));
  }
  return order;
}

/* Returns the number of the input that `value` is written over. */
static int find_replaced(importer *job, const aten_term *name, const node *value) {
  const aten_term *input = table_find(&job->declarations, name->word, strlen(name->word));
  int number = input ? (int)(input - job->source->inputs.items) : INT32_MAX;
  if (number >= job->made.main.inputs.count) {
    raise_error(TN_ERROR_ARGUMENT, "there is no input \"%.60s\" to update", name->word);
  }
  const aten_port *old = &job->made.inputs.items[number];
  aten_layout how = layout_of_input(job, number, old->dims.rank);
  bool is_fit =
      layout_is_dense(&how) && old->dtype == value->dtype && shape_equal(&old->dims, value->shape);
  FOR_EACH (earlier, job->made.outputs) is_fit &= earlier->replaces != number;
  if (!is_fit) {
    raise_error(TN_ERROR_ARGUMENT, "%s can be updated only if it is dense, once, and by its like",
                old->name);
  }
  return number;
}

static const node *recall(const node *old, const node *rebuilt, void *state) {
  (void)rebuilt;
  return table_find(state, &old->id, sizeof old->id);
}

/* Puts saved values in their places and strips the marks, in the records of the calls too. */
static void finish_gradients(importer *job) {
  arena *scratch = job->scope.scratch;
  LIST(const node **) places = {0};
  FOR_EACH (output, job->made.main.outputs) PUSH(scratch, places, &output->value);
  FOR_EACH (record, job->scope.graph->operations) {
    FOR_EACH (value, record->inputs) PUSH(scratch, places, value);
    FOR_EACH (value, record->outputs) {
      if (*value) PUSH(scratch, places, value);
    }
  }
  function all = {.graph = job->scope.graph};
  FOR_EACH (place, places) PUSH(scratch, all.outputs, (port){"value", **place});
  function_rewrite(&all, recall, &job->scope.recalled);
  strip_marks(&all);
  for (int i = 0; i < places.count; i++) *places.items[i] = all.outputs.items[i].value;
}

static void add_outputs(importer *job) {
  function *main = &job->made.main;
  arena *memory = main->graph->memory;
  FOR_EACH (statement, job->source->outputs) {
    const aten_term *name = statement->items.items;
    PUSH(memory, main->outputs, (port){name->word + 1, aten_term_value(&job->scope, name)});
  }
  finish_gradients(job);
  const bool *has_channels_last = find_channels_last(main, job->scope.scratch);
  for (int i = 0; i < main->outputs.count; i++) {
    const aten_term *statement = &job->source->outputs.items[i];
    const node *value = main->outputs.items[i].value;
    aten_port output = {main->outputs.items[i].name, value->dtype, *value->shape, .replaces = -1};
    if (strcmp(statement->word, "update") == 0) {
      output.replaces = find_replaced(job, &statement->items.items[1], value);
      output.order = job->made.inputs.items[output.replaces].order;
    } else if (strcmp(statement->word, "saved") == 0 && has_channels_last[value->id]) {
      output.order = to_channels_last(node_rank(value));
    } else {
      output.order = read_order(&statement->items.items[1], value);
    }
    main->graph->current_origin = node_origin(value);
    main->outputs.items[i].value = node_permute(value, output.order);
    PUSH(memory, job->made.outputs, output);
  }
}

static void import_graph(void *state) {
  importer *job = state;
  FOR_EACH (size, job->source->sizes) {
    *table_place(&job->scope.sizes, size->name, strlen(size->name)) =
        add_size(job, size->name + (*size->name == '$'), size->bounds);
  }
  FOR_EACH (input, job->source->inputs) add_input(job, input);
  bool *is_unaligned = NEW_ARRAY(job->scope.graph->memory, bool, job->made.inputs.count);
  for (int n = 0; n < job->made.inputs.count; n++) {
    is_unaligned[n] = layout_of_input(job, n, 0).is_unaligned;
  }
  job->scope.graph->unaligned_inputs = is_unaligned;
  FOR_EACH (call, job->source->calls) add_call(job, call);
  job->scope.graph->current_origin = NULL;
  add_outputs(job);
  job->scope.graph->current_origin = NULL;
}

aten_function aten_import(const aten_graph *source, const aten_request *request, arena *memory) {
  arena *scratch = arena_create_child(memory);
  graph *owner = graph_create(memory);
  table empty = {.memory = scratch};
  importer job = {source,
                  request,
                  {owner, scratch, empty, empty, empty},
                  index_operators(scratch),
                  empty,
                  {.main.graph = owner}};
  failure caught;
  if (attempt(import_graph, &job, &caught) != TN_OK) {
    if (!owner->current_origin) raise_again(&caught);
    raise_within(&caught, "%s", origin_string(owner->current_origin, memory));
  }
  arena_destroy(scratch);
  return job.made;
}
