#include "graph/marks.h"

#include "graph/intern.h"

const node *node_mark(node_list inputs, mark how) {
  const node *x = inputs.items[0];
  return node_intern(&(node){.graph = x->graph,
                             .op = OP_MARK,
                             .dtype = x->dtype,
                             .shape = x->shape,
                             .input_count = inputs.count,
                             .inputs = inputs.items,
                             .as.mark = how});
}

const node *node_watch(const node *x) {
  return node_mark((node_list){&x, 1, 1}, (mark){MARK_WATCH, x->graph->node_count, NULL});
}

const node *node_stop_gradient(const node *x) {
  if (!dtype_is(x->dtype, FLOATING) || node_is_mark(x, MARK_STOP)) return x;
  return node_mark((node_list){&x, 1, 1}, (mark){.kind = MARK_STOP});
}

bool node_is_mark(const node *of, mark_kind kind) {
  return of->op == OP_MARK && of->as.mark.kind == kind;
}

const node *beneath_marks(const node *x) {
  for (; x->op == OP_MARK; x = x->inputs[0]) {
    if (x->as.mark.kind != MARK_PLACEHOLDER) continue;
    raise_error(TN_ERROR_ARGUMENT,
                "a tensor that depends on one item of a vmap has no value of its own; "
                "return it from the mapped function instead");
  }
  return x;
}

static const node *strip(const node *old, const node *rebuilt, void *state) {
  (void)old;
  (void)state;
  return beneath_marks(rebuilt);
}

void strip_marks(function *whole) {
  function_rewrite(whole, strip, NULL);
}
