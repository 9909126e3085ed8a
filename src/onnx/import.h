/* Importing steps into a graph: a whole model, or one stage of it (see src/flow). */
#ifndef TENTER_ONNX_IMPORT_H
#define TENTER_ONNX_IMPORT_H

#include "onnx/link.h"
#include "ops/known.h"

typedef struct importer importer;

/* How a stage gets a value that is already there when it starts. NULL if it is not there. */
typedef const node *value_source(importer *owner, const onnx_value *value);

struct importer {
  const onnx_model *model;
  graph *graph;
  arena *scratch;
  knowledge *known;
  const node **nodes; /* by value number; NULL until imported */

  /* NULL for a whole model. */
  value_source *as_input;
  value_source *as_numbers; /* the same value, with its elements known */
  int first_time;           /* what earlier steps read may be gone */

  /* Set before raising, if the import cannot go on until some of the model has run. */
  bool needs_data;
  const onnx_value *wanted; /* the value whose elements it needs, if there is one */
};

importer importer_create(const onnx_model *model, graph *into, arena *scratch);

/* Declares the sizes and the inputs of a whole model. The function has no outputs yet. */
function import_inputs(importer *owner, const interval *bounds);

/* A stage leaves derived steps until their values are asked for. */
void import_step(importer *owner, const onnx_step *step);
const node *import_value(importer *owner, const onnx_value *value);

/* Output `place` of a block. The model's own outputs of narrow types are codes. */
const node *import_output(importer *owner, const onnx_block *block, int place);

/* A value that enters the graph from outside is decoded, if it is a model's input of codes. */
bool is_coded_input(const onnx_value *value);
const node *import_input(const onnx_value *value, const node *given);

/* debugging.c, for a lenient model. A step that fails is noted, and stand-ins take its outputs. */
void import_step_leniently(importer *owner, const onnx_step *step);

/* Raises a failure of importing again, headed by the node that it came from. */
_Noreturn void import_blame(const importer *owner, const failure *caught);

#endif
