/* Products with quantised weights, as a CPU computes them. Only a late pass makes these nodes.
 *
 * The depth falls into groups, and a weight is (code - zero) * scale + offset, where the scale and
 * the offset are one for each group and column. Codes are multiplied two at a time, as the halves
 * of a 32-bit word: step s of a group pairs its elements s and s + group / 2. Each half of a
 * column's words is one stream of bits, in which the codes follow each other from the lowest bit
 * up. */
#ifndef TENTER_GRAPH_CODES_H
#define TENTER_GRAPH_CODES_H

#include "graph/graph.h"

enum { HALF_WORD_BITS = 16, LARGEST_GROUP = 32, MOST_FACTORS = 4 };

/* A group fills whole words. */
int words_in_group(coding how);

/* u8 codes [columns, depth] as u32 words [panels, depth * bits / 32, width]. The last column fills
 * up the last panel. */
const node *node_pack_codes(const node *codes, coding how, int64_t width);

enum {
  CODED_PAIRS,   /* i32 [rows, groups, group / 2]: the left operand, as pairs of i16... */
  CODED_UNITS,   /* f32 [rows, groups, 1]: ...which count these */
  CODED_TOTALS,  /* f32 [rows, groups, 1]: what the elements of a group add up to */
  CODED_WORDS,   /* from node_pack_codes */
  CODED_FACTORS, /* [panels, runs, width], for equal runs of groups: the scale's, then the offset's
                  */
};

/* f32 [rows, columns]. */
const node *node_contract_codes(node_list inputs, coding how, const expr *columns);

#endif
