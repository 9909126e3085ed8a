/* The graph's store of nodes, shapes and requirements. */
#include <string.h>

#include "base/pages.h"
#include "graph/intern.h"
#include "graph/origin.h"

static const struct {
  const char *name;
  op_class class;
} ops[] = {
#define X(id, name, class) {name, CLASS_##class},
    OPS(X)
#undef X
};

graph *graph_create(arena *memory) {
  graph *made = NEW(memory, graph);
  made->memory = memory;
  made->node_memory = arena_create_child(memory);
  made->exprs = expr_pool_create(memory);
  made->nodes = made->shapes = made->required = (table){.memory = memory};
  return made;
}

const expr *graph_number(graph *owner, int64_t value) {
  return expr_constant(owner->exprs, value);
}

const expr *graph_add_size(graph *owner, const char *name, interval bounds) {
  const expr *size = expr_size(owner->exprs, name, bounds, owner->sizes.count);
  PUSH(owner->memory, owner->sizes, size);
  return size;
}

bool graph_require(graph *owner, const expr *condition) {
  if (!condition || expr_never(condition)) return !condition;
  if (owner->example && expr_evaluate(condition, *owner->example) < 0) {
    graph_require(owner, expr_not(owner->exprs, condition));
    return false;
  }
  const void **seen = table_place(&owner->required, &condition->id, sizeof condition->id);
  if (!*seen) {
    PUSH(owner->memory, owner->requirements, (requirement){condition, owner->current_origin});
  }
  *seen = condition;
  return true;
}

static node_list copy_list(arena *memory, node_list from) {
  size_t size_bytes = (size_t)from.count * sizeof(node *);
  return (node_list){arena_copy(memory, from.items, size_bytes), from.count, from.count};
}

const operation_record *graph_record_operation(graph *owner, node_list inputs, node_list outputs) {
  operation_record added = {owner->current_origin, copy_list(owner->memory, inputs),
                            .outputs = copy_list(owner->memory, outputs)};
  PUSH(owner->memory, owner->operations, added);
  return &LAST(owner->operations);
}

bool graph_serves(const graph *built, const interval *bounds, const int64_t *sizes) {
  for (int n = 0; n < built->sizes.count; n++) {
    if (sizes[n] < bounds[n].min || sizes[n] > bounds[n].max) return false;
  }
  FOR_EACH (required, built->requirements) {
    if (required->condition && expr_evaluate(required->condition, sizes) < 0) return false;
  }
  return true;
}

/* ---- Interning */

static const shape *intern_shape(graph *owner, const shape *dims) {
  const void **place = table_place(&owner->shapes, dims->dims, (size_t)dims->rank * sizeof(expr *));
  if (!*place) *place = arena_copy(owner->memory, dims, sizeof *dims);
  return *place;
}

enum { ATTRIBUTE_WORDS = SIGNATURE_WORDS - 2 };

/* The attributes as numbers, without the padding that a union holds. */
static void spell_attributes(const node *of, int64_t words[ATTRIBUTE_WORDS]) {
#define SPELL(...) \
  memcpy(words, (int64_t[ATTRIBUTE_WORDS]){__VA_ARGS__}, 8 * (size_t)ATTRIBUTE_WORDS)
  const attributes *as = &of->as;
  SPELL(0);
  switch (of->op) {
    case OP_INPUT:
    case OP_PREPARED: SPELL(as->number); break;
    case OP_WEIGHT: SPELL((intptr_t)as->weight); break;
    case OP_CUSTOM: SPELL((intptr_t)as->custom); break;
    case OP_LITERAL: SPELL(as->literal.integer); break;
    case OP_SIZE: SPELL(as->size->id); break;
    case OP_ALU: SPELL(as->alu); break;
    case OP_IOTA:
    case OP_UNPACK:
    case OP_CONCAT:
    case OP_GATHER: SPELL(as->axis); break;
    case OP_PERMUTE: memcpy(words, as->order.from, (size_t)of->shape->rank); break;
    case OP_SLICE: SPELL(as->slice.axis, as->slice.step, as->slice.start->id); break;
    case OP_WINDOW: SPELL(as->window.axis, as->window.stride, as->window.dilation); break;
    case OP_PAD: SPELL(as->pad.axis, as->pad.before->id, as->pad.value.integer); break;
    case OP_REDUCE: SPELL(as->reduce.alu, as->reduce.axes); break;
    case OP_SCAN: SPELL(as->scan.alu, as->scan.axis); break;
    case OP_SORT: SPELL(as->sort.axis, as->sort.descending); break;
    case OP_SCATTER: SPELL(as->scatter.axis, as->scatter.adds, as->scatter.by); break;
    case OP_ATTENTION_PART: SPELL((scalar){.real = as->part.scale}.integer, as->part.which); break;
    case OP_MARK: SPELL(as->mark.kind, as->mark.number, (intptr_t)as->mark.rule); break;
    case OP_CONTRACT: memcpy(words, &as->contract, sizeof as->contract); break;
    case OP_PACK_CODES:
    case OP_CONTRACT_CODES: memcpy(words, &as->coding, sizeof as->coding); break;
    case OP_COLLECTIVE: memcpy(words, &as->collective, sizeof as->collective); break;
    case OP_CONVOLVE: memcpy(words, &as->convolve, sizeof as->convolve); break;
    case OP_ATTENTION:
      SPELL((scalar){.real = as->attention.scale}.integer, as->attention.zero_void_rows);
      break;
    case OP_BARRIER: SPELL(as->is_kept); break;
    case OP_CAST:
    case OP_BITCAST:
    case OP_RESHAPE:
    case OP_EXPAND: break;
  }
#undef SPELL
}

void node_signature(const node *of, int64_t words[SIGNATURE_WORDS]) {
  words[0] = of->op * DTYPE_COUNT + of->dtype;
  words[1] = (intptr_t)of->shape;
  spell_attributes(of, words + 2);
}

/* A node is filed with the newest of its inputs, which was most likely just in use: one table for
 * all would miss the caches at each search of a large graph. The table takes what is left over. */
typedef struct first_users {
  const void *nodes[3];
} first_users;

static bool is_same(const node *known, const node *draft, const int64_t *signature) {
  if (known->op != draft->op || known->input_count != draft->input_count) return false;
  if (memcmp(known->inputs, draft->inputs, (size_t)draft->input_count * sizeof(node *)) != 0) {
    return false;
  }
  int64_t words[SIGNATURE_WORDS];
  node_signature(known, words);
  return memcmp(words, signature, sizeof words) == 0;
}

static const void **find_place(const node *draft) {
  enum { HEAD = SIGNATURE_WORDS };
  graph *owner = draft->graph;
  int64_t few[HEAD + SLOPE_INPUTS], newest = -1;
  int length = HEAD + draft->input_count;
  int64_t *key = length <= COUNT_OF(few) ? few : NEW_ARRAY(owner->memory, int64_t, length);
  node_signature(draft, key);
  for (int i = 0; i < draft->input_count; i++) {
    key[HEAD + i] = draft->inputs[i]->id;
    newest = larger(newest, key[HEAD + i]);
  }
  for (int i = 0; newest >= 0 && i < COUNT_OF(owner->first_users.items->nodes); i++) {
    const void **place = &owner->first_users.items[newest].nodes[i];
    if (!*place || is_same(*place, draft, key)) return place;
  }
  return table_place(&owner->nodes, key, (size_t)length * sizeof *key);
}

const node *node_intern(const node *draft) {
  graph *owner = draft->graph;
  node wanted = *draft;
  wanted.shape = intern_shape(owner, draft->shape);
  if (owner->first_users.count == owner->node_count) { /* now, so that the place will not move */
    first_users *old = owner->first_users.items;
    PUSH(owner->memory, owner->first_users, (first_users){0});
    if (old != owner->first_users.items)
      abandon_pages(old, (size_t)owner->node_count * sizeof *old);
  }
  const void **place = find_place(&wanted);
  if (!*place) {
    node *made = arena_copy(owner->node_memory, &wanted, sizeof wanted);
    made->inputs =
        arena_copy(owner->node_memory, draft->inputs, (size_t)draft->input_count * sizeof(node *));
    PUSH(owner->memory, owner->origins, NULL);
    made->id = owner->node_count++;
    *place = made;
  }
  node_add_origin(*place, owner->current_origin);
  return *place;
}

const node *node_with_inputs(const node *old, const node *const *inputs) {
  bool same = true;
  for (int i = 0; i < old->input_count; i++) {
    ENSURE(inputs[i]->shape == old->inputs[i]->shape && inputs[i]->dtype == old->inputs[i]->dtype);
    same &= inputs[i] == old->inputs[i];
  }
  node draft = *old;
  draft.inputs = inputs;
  return same ? old : node_intern(&draft);
}

/* ---- Questions */

const char *op_name(op code) {
  return ops[code].name;
}

op_class node_class(const node *of) {
  return ops[of->op].class;
}

const char *node_name(const node *of) {
  if (of->op == OP_COLLECTIVE) return collective_name(of->as.collective.how.kind);
  return of->op == OP_ALU ? alu_ops[of->as.alu].name : op_name(of->op);
}

int node_rank(const node *of) {
  return of->shape->rank;
}

const expr *node_dim(const node *of, int axis) {
  ENSURE(axis >= -node_rank(of) && axis < node_rank(of));
  return of->shape->dims[axis < 0 ? axis + node_rank(of) : axis];
}

const expr *node_element_count(const node *of) {
  return shape_size(of->graph->exprs, of->shape);
}

/* Without sizes, lengths stay symbolic. */
const char *node_type_string(const node *of, const int64_t *sizes, arena *memory) {
  text out = {.memory = memory};
  text_print(&out, "%s[", tn_dtype_name(of->dtype));
  for (int axis = 0; axis < node_rank(of); axis++) {
    if (axis) text_append(&out, ", ");
    if (sizes) text_print(&out, "%lld", (long long)expr_evaluate(node_dim(of, axis), sizes));
    if (!sizes) expr_print(&out, node_dim(of, axis), NULL, NULL);
  }
  text_append(&out, "]");
  return text_string(&out);
}

bool node_is_product(const node *of) {
  return of->op == OP_CONTRACT || of->op == OP_CONTRACT_CODES || of->op == OP_CONVOLVE ||
         of->op == OP_ATTENTION || of->op == OP_ATTENTION_PART;
}

bool node_is_alu(const node *of, alu_op alu) {
  return of->op == OP_ALU && of->as.alu == alu;
}

const expr *node_index_limit(const node *of) {
  if (of->op == OP_SCATTER) return node_dim(of, of->as.scatter.axis);
  return of->op == OP_GATHER ? node_dim(of->inputs[0], of->as.axis) : NULL;
}
