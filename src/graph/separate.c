/* relu(contract(x, w))  ->  barrier(relu(barrier(contract(x, w))))
 *
 * Holds fusion back, for the low levels of option `opt`. Views cost nothing, and stay as they are.
 */
#include "graph/passes.h"
#include "graph/survey.h"

typedef struct separator {
  survey graph;
  bool anchors_only;
} separator;

static const node *fence_off(const node *old, const node *rebuilt, void *state) {
  const separator *pass = state;
  op_class class = node_class(old);
  bool computes = class == CLASS_ELEMENTWISE || class == CLASS_SELECTION;
  bool is_fenced = class == CLASS_ANCHOR || (computes && !pass->anchors_only);
  if (!is_fenced || old->op == OP_BARRIER || pass->graph.is_constant[old->id]) return NULL;
  return node_barrier(rebuilt);
}

void separate_operations(function *whole, bool anchors_only) {
  separator pass = {survey_begin(whole), anchors_only};
  survey_rewrite(&pass.graph, fence_off, &pass);
}
