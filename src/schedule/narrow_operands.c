/* A CPU widens the operands of a product in its registers, so they can stay narrow in memory.
 *
 *   contract(x, cast(w: f16, f32))                ->  contract(x, w)
 *   contract(cast(x: u8, i32), cast(w: i8, i32))  ->  contract(x, w)      summed in i32, by pairs
 */
#include "graph/patterns.h"
#include "schedule/planners.h"

static const node *narrow(const node *old, const node *rebuilt, void *state) {
  (void)state;
  if (old->op != OP_CONTRACT || old->as.contract.depth == 0) return NULL;
  const node *left = rebuilt->inputs[0];
  unsigned sources = DTYPE_BIT(TN_F16) | DTYPE_BIT(TN_BF16);
  if (left->dtype == TN_I32) {
    sources = DTYPE_BIT(TN_I8) | DTYPE_BIT(TN_U8) | DTYPE_BIT(TN_I16);
    left = without_cast(left, sources);
  } else if (left->dtype != TN_F32) {
    return NULL;
  }
  const node *right = left ? without_cast(rebuilt->inputs[1], sources) : NULL;
  return right ? node_contract(left, right, old->as.contract, old->dtype) : NULL;
}

void narrow_operands(function *whole, const schedule_request *request) {
  if (request->machine->features & HAS_AVX2) function_rewrite(whole, narrow, NULL);
}
