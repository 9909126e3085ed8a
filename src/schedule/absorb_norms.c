/* y = norm(x);  contract(y, q), contract(y, k)  ->  contract(norm(x), q), contract(norm(x), k)
 *
 * The norm of one short row is a kernel that costs more to wait for than to run. If only products
 * of vectors read it, each of their blocks computes it for itself. */
#include "schedule/assemble.h"
#include "schedule/planners.h"

enum { LONGEST_ROW = 8192, MOST_NODES = 48 };

static bool is_norm_of_one_row(const kernel *of) {
  if (!of->anchor || of->anchor->op != OP_REDUCE || of->writes.count != 1) return false;
  const expr *length = node_element_count(of->anchor->inputs[0]);
  bool is_plain = of->nodes.count <= MOST_NODES && dtype_widened(of->anchor->dtype) == TN_F32;
  FOR_EACH (next, of->nodes) {
    is_plain &= (*next)->op != OP_BARRIER && !node_index_limit(*next) &&
                ((*next)->op != OP_REDUCE || dtype_widened((*next)->dtype) == TN_F32);
  }
  return is_plain && expr_is(node_element_count(of->anchor), 1) && expr_is_constant(length) &&
         length->constant > 0 && length->constant <= LONGEST_ROW;
}

bool absorb_norms(const fusion *state, kernel_list kernels) {
  if (!state->machine->warp_size) return false;
  bool *must_stay = NEW_ARRAY(state->scratch, bool, state->whole->graph->node_count);
  FOR_EACH (output, state->whole->outputs) must_stay[output->value->id] = true;
  FOR_EACH (next, kernels) {
    if ((*next)->anchor && suits_vector_contraction((*next)->anchor, state->machine)) continue;
    FOR_EACH (read, (*next)->reads) must_stay[read->value->id] = true;
  }
  bool has_absorbed = false;
  FOR_EACH (next, kernels) {
    int id = (*next)->writes.items[0].value->id;
    fusion_note *note = &state->notes[id];
    if (must_stay[id] || note->writers.count != 1 || note->writers.items[0] != *next) continue;
    if (!is_norm_of_one_row(*next)) continue;
    note->is_stored = false;
    note->writers.count = 0;
    has_absorbed = true;
  }
  return has_absorbed;
}
