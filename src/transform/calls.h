/* Custom gradients and recomputation. Each leaves one MARK_CALL, which holds the outputs and inputs
 * of a function, and a MARK_RESULT for each output. */
#ifndef TENTER_TRANSFORM_CALLS_H
#define TENTER_TRANSFORM_CALLS_H

#include "transform/region.h"

/* `rule` is NULL for a call that is recomputed. */
const node *mark_call(node_list outputs, node_list inputs, const gradient_rule *rule);
const node *mark_result(const node *call, int number);

typedef struct call_share {
  const node *to, *value; /* the value is NULL for zeros */
} call_share;
typedef LIST(call_share) call_shares;

/* Where the cotangents of a call's results go; those may be NULL. The list is in active's memory.
 */
call_shares pull_call(const node *call, const node **cotangents, const region *active);

/* ---- What calls need of reverse mode */

/* vjp, unchecked, and with NULL for a gradient of zeros. */
void pull_back(node_list outputs, node_list cotangents, node_list watched, const node **gradients);

/* Raises unless each direction is NULL, or like its floating value. The words name the two. */
void check_directions(node_list directions, const char *role, node_list values, const char *owner);

#endif
