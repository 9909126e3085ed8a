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

int node_portable_signature(const node *of, int64_t words[MOST_PORTABLE_WORDS]) {
  static const expr ANY_SIZE = {.kind = EXPR_CONSTANT};
  node draft = *of;
  const expr **attribute = size_attribute(&draft);
  const expr *size = attribute ? *attribute : &ANY_SIZE;
  if (!expr_is_constant(size) || !shape_is_constant(of->shape)) return 0;
  if (attribute) *attribute = &ANY_SIZE;
  node_signature(&draft, words);
  words[1] = node_rank(of); /* in place of the shape's address */
  int count = SIGNATURE_WORDS;
  words[count++] = size->constant;
  for (int axis = 0; axis < node_rank(of); axis++) words[count++] = node_dim(of, axis)->constant;
  return count;
}
