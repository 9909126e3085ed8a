#include "graph/copy.h"

#include "graph/intern.h"
#include "graph/origin.h"

copier copier_create(graph *to, arena *scratch) {
  return (copier){to, {.memory = scratch}};
}

static const void **place_of(copier *job, const void *original) {
  return table_place(&job->copies, (const void *)&original, sizeof original);
}

static const char *copy_string(const copier *job, const char *string) {
  return string ? format_string(job->to->memory, "%s", string) : NULL;
}

static const expr *rebuild_expr(copier *job, const expr *from) {
  const expr *left = copy_expr(job, from->left);
  const expr *right = copy_expr(job, from->right);
  switch (from->kind) {
    case EXPR_VARIABLE: return graph_add_size(job->to, copy_string(job, from->name), from->bounds);
    case EXPR_DIV: return expr_div(left, right);
    case EXPR_MOD: return expr_mod(left, right);
    case EXPR_MIN: return expr_min(left, right);
    case EXPR_MAX: return expr_max(left, right);
    case EXPR_PRODUCT: return expr_mul(left, right);
    case EXPR_CONSTANT:
    case EXPR_SUM: break;
  }
  const expr *sum = graph_number(job->to, from->constant);
  for (int i = 0; i < from->term_count; i++) {
    const term *part = &from->terms[i];
    sum = expr_add(sum, expr_times(copy_expr(job, part->factor), part->coefficient));
  }
  return sum;
}

const expr *copy_expr(copier *job, const expr *from) {
  if (!from) return NULL;
  const void **place = place_of(job, from);
  if (!*place) *place = rebuild_expr(job, from);
  return *place;
}

const shape *copy_shape(copier *job, const shape *from) {
  const void **place = place_of(job, from);
  if (*place) return *place;
  shape *made = NEW(job->copies.memory, shape);
  for (int axis = 0; axis < from->rank; axis++) {
    shape_append(made, copy_expr(job, from->dims[axis]));
  }
  return *place = made;
}

static const origin *copy_first_origin(copier *job, const origin *set) {
  if (!set) return NULL;
  while (!set->name) set = set->left;
  const void **place = place_of(job, set);
  if (!*place) {
    *place = origin_create(job->to, copy_string(job, set->name), copy_string(job, set->kind));
  }
  return *place;
}

/* The attribute that is an expression, if there is one. */
static const expr **size_attribute(node *of) {
  if (of->op == OP_SIZE) return &of->as.size;
  if (of->op == OP_SLICE) return &of->as.slice.start;
  return of->op == OP_PAD ? &of->as.pad.before : NULL;
}

const node *copy_node(copier *job, const node *from, const node *const *inputs) {
  node draft = *from;
  draft.graph = job->to;
  draft.shape = copy_shape(job, from->shape);
  draft.inputs = inputs;
  const expr **size = size_attribute(&draft);
  if (size) *size = copy_expr(job, *size);
  job->to->current_origin = copy_first_origin(job, node_origin(from));
  const node *made = node_intern(&draft);
  job->to->current_origin = NULL;
  return made;
}

static node_list look_up_copies(const node **copies, node_list originals, arena *memory) {
  node_list found = {0};
  FOR_EACH (next, originals) PUSH(memory, found, *next ? copies[(*next)->id] : NULL);
  return found;
}

/* All the nodes that the outputs, the inputs or a record lead to, by id; NULL for the others. */
static const node **find_reachable(const function *whole, arena *memory) {
  function roots = {.graph = whole->graph};
  FOR_EACH (next, whole->inputs) PUSH(memory, roots.outputs, *next);
  FOR_EACH (next, whole->outputs) PUSH(memory, roots.outputs, *next);
  FOR_EACH (record, whole->graph->operations) {
    for (int i = 0; i < record->inputs.count + record->outputs.count; i++) {
      int output = i - record->inputs.count;
      const node *x = output < 0 ? record->inputs.items[i] : record->outputs.items[output];
      if (x) PUSH(memory, roots.outputs, (port){NULL, x});
    }
  }
  const node **by_id = NEW_ARRAY(memory, const node *, whole->graph->node_count);
  node_list order = function_order(&roots, memory);
  FOR_EACH (next, order) by_id[(*next)->id] = *next;
  return by_id;
}

function function_clone(const function *whole, arena *memory) {
  function made = {.graph = graph_create(memory)};
  copier job = copier_create(made.graph, memory);
  made.graph->unaligned_inputs = whole->graph->unaligned_inputs;
  FOR_EACH (size, whole->graph->sizes) copy_expr(&job, *size);
  const node **copies = find_reachable(whole, memory);
  for (int id = 0; id < whole->graph->node_count; id++) {
    const node *x = copies[id];
    if (!x) continue;
    node_list inputs = {(const node **)x->inputs, x->input_count, x->input_count};
    copies[id] = copy_node(&job, x, look_up_copies(copies, inputs, memory).items);
  }
  FOR_EACH (next, whole->inputs)
    PUSH(memory, made.inputs, (port){next->name, copies[next->value->id]});
  FOR_EACH (next, whole->outputs)
    PUSH(memory, made.outputs, (port){next->name, copies[next->value->id]});
  FOR_EACH (record, whole->graph->operations) {
    PUSH(memory, made.graph->operations,
         (operation_record){copy_first_origin(&job, record->origin),
                            look_up_copies(copies, record->inputs, memory),
                            look_up_copies(copies, record->outputs, memory), record->refusal});
  }
  return made;
}

int node_portable_signature(const node *of, int64_t words[MOST_PORTABLE_WORDS]) {
  static const expr ANY_SIZE = {.kind = EXPR_CONSTANT};
  node draft = *of;
  const expr **attribute = size_attribute(&draft);
  const expr *size = attribute ? *attribute : &ANY_SIZE;
  if (!expr_is_constant(size) || !shape_is_constant(of->shape)) return 0;
  if (attribute) *attribute = &ANY_SIZE;
  if (of->op == OP_COLLECTIVE) draft.as.collective.number = 0;
  node_signature(&draft, words);
  words[1] = node_rank(of); /* in place of the shape's address */
  int count = SIGNATURE_WORDS;
  words[count++] = size->constant;
  for (int axis = 0; axis < node_rank(of); axis++) words[count++] = node_dim(of, axis)->constant;
  return count;
}
