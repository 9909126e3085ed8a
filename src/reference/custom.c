/* A stage of a user's kernel, by its definition alone. */
#include "compute/definition.h"
#include "reference/anchors.h"

void evaluate_custom(const evaluation *step) {
  const custom_kernel *own = step->node->as.custom;
  if (own->source) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s is source code, which the reference cannot run",
                own->name);
  }
  expr_pool *exprs = expr_pool_create(step->scratch);
  const shape **shapes = NEW_ARRAY(step->scratch, const shape *, own->input_count);
  const void **inputs = NEW_ARRAY(step->scratch, const void *, own->input_count);
  for (int i = 0; i < own->input_count; i++) {
    array dense = array_like(&step->inputs[i], step->scratch);
    array_copy(&dense, &step->inputs[i]);
    shape dims = shape_of_numbers(exprs, dense.rank, dense.dims);
    shapes[i] = arena_copy(step->scratch, &dims, sizeof dims);
    inputs[i] = dense.bytes;
  }
  const definition *whole = definition_parse(exprs, own->definition, shapes, own->input_count);
  /* What only the schedule brings, such as the parts of a sum, is not read here. */
  if (definition_find(whole, own->name))
    definition_interpret(whole, own->name, inputs, NULL, step->result.bytes);
}
