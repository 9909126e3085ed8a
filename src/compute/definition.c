/* Questions about a definition, and additions to it. */
#include "compute/definition.h"

#include <string.h>

enum { MOST_STAGES = 64 };

stage *definition_find(const definition *whole, const char *name) {
  FOR_EACH (next, whole->stages) {
    if (strcmp((*next)->name, name) == 0) return *next;
  }
  return NULL;
}

stage *definition_insert(definition *whole, int place, const char *name, tn_dtype dtype,
                         const shape *dims) {
  if (definition_find(whole, name)) {
    raise_error(TN_ERROR_ARGUMENT, "there is already a tensor named %s", name);
  }
  if (whole->stages.count == MOST_STAGES) {
    raise_error(TN_ERROR_UNSUPPORTED, "a kernel has at most %d tensors", MOST_STAGES);
  }
  stage *made = NEW(whole->memory, stage);
  *made = (stage){whole, name, dtype, *dims, *dims, expr_constant(whole->exprs, 0), .slots = 1};
  const expr *stride = expr_constant(whole->exprs, 1);
  for (int axis = dims->rank - 1; axis >= 0; axis--) {
    made->strides.dims[axis] = stride;
    stride = expr_mul(stride, dims->dims[axis]);
  }
  PUSH(whole->memory, whole->stages, made);
  for (int i = whole->stages.count - 1; i > place; i--)
    whole->stages.items[i] = whole->stages.items[i - 1];
  return whole->stages.items[place] = made;
}

int stage_number(const stage *of) {
  int number = 0;
  while (of->owner->stages.items[number] != of) number++;
  return number;
}

named_loop *stage_add_axis(stage *to, const char *name, const expr *extent) {
  named_loop *added = NEW(to->owner->memory, named_loop);
  *added = (named_loop){name, .owner = to};
  shape_append(&to->axes, expr_counter(to->axes.rank < to->dims.rank ? "i" : "k", extent));
  PUSH(to->owner->memory, to->names, added);
  return added;
}

formula_list stage_reads(const stage *reader, const stage *source) {
  formula_list reads = {0};
  if (reader->place == PLACE_NOWHERE) return reads;
  formula_collect_reads(reader->result, source, &reads);
  formula_collect_reads(reader->summand, source, &reads);
  return reads;
}

bool stage_is_launched(const stage *of) {
  return !of->is_input && of->place == PLACE_GLOBAL;
}

definition *definition_for_nodes(graph *owner, const char *source, const node *const *inputs,
                                 int count) {
  const shape **shapes = NEW_ARRAY(owner->memory, const shape *, count + 1);
  for (int i = 0; i < count; i++) shapes[i] = inputs[i]->shape;
  return definition_parse(owner->exprs, source, shapes, count);
}
