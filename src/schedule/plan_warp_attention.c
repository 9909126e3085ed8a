/* Attention on a GPU. Each warp takes 16 queries, and the block's warps share chunks of the keys.
 */

#include "schedule/planners.h"
#include "schedule/sheets.h"

enum { LARGEST_HEAD = 256, BLOCK_OVERHEAD_BYTES = 1024 };

static tn_dtype tile_dtype_of(const node *whole, const target *machine) {
  return machine->features & HAS_WARP_MATRIX ? whole->inputs[QUERIES]->dtype : TN_F32;
}

static int64_t local_bytes(const plan *of) {
  int64_t bytes = 0;
  FOR_EACH (local, of->locals) bytes += round_up(buffer_size_bytes(*local)->constant, LINE_BYTES);
  return bytes;
}

static bool sums_slopes(const node *whole) {
  return whole->input_count == SLOPE_INPUTS;
}

/* In a gradient the values are often the keys, and then need no tile of their own. */
static bool has_own_values(const node *whole) {
  bool ignores_them = whole->op == OP_ATTENTION_PART && whole->as.part.which == PART_LOG_TOTAL;
  return !ignores_them && whole->inputs[VALUES] != whole->inputs[KEYS];
}

typedef struct block_shape {
  int64_t queries, keys;
  int resident;
  int query_stages; /* 0 if a block takes only one tile of them */
} block_shape;

/* The tiles have room to lie either way round. */
static plan plan_with_stages(const node *whole, const target *machine, block_shape block,
                             int stages) {
  graph *owner = whole->graph;
  tn_dtype dtype = tile_dtype_of(whole, machine);
  int64_t line = LINE_BYTES / dtype_bytes(dtype);
  plan made = plan_axes_of(whole, GENERATOR_WARP_ATTENTION);
  tiled_axis *axes = made.axes;
  made.stages = stages;
  made.reduction = ACROSS_WARP;
  axes[ROWS].block = block.queries;
  axes[ROWS].thread = WARP_ROWS;
  if (dtype != TN_F32)
    axes[ROWS].vector = machine->features & HAS_WARPGROUP_MATRIX ? WARPGROUP_ROWS : WARP_ROWS;
  axes[COLUMNS].block = axes[COLUMNS].thread = block.keys;
  axes[DEPTH].block = round_up(axes[DEPTH].extent->constant, line / 4);
  axes[WIDTH].block = axes[WIDTH].thread = round_up(
      axes[WIDTH].extent->constant, axes[ROWS].vector == WARPGROUP_ROWS ? line : COLUMN_GROUP);

  int64_t depth = round_up(axes[DEPTH].block, line);
  int64_t lines = round_up(block.keys, line);
  static const char *const pairs[][2] = {{"queries", "keys"}, {"lefts", "rights"}};
  for (int i = 0; i <= sums_slopes(whole); i++) {
    plan_add_local(&made, owner,
                   buffer_local(owner, pairs[i][0], dtype, larger(block.query_stages, 1),
                                block.queries * depth, MEMORY_SHARED));
    plan_add_local(&made, owner,
                   buffer_local(owner, pairs[i][1], dtype, stages, lines * depth, MEMORY_SHARED));
  }
  if (has_own_values(whole)) {
    plan_add_local(&made, owner,
                   buffer_local(owner, "values", dtype, stages,
                                lines * round_up(axes[WIDTH].block, line), MEMORY_SHARED));
  }
  if (dtype == TN_F32) {
    plan_add_local(
        &made, owner,
        buffer_local(owner, "shares", dtype, block.queries, block.keys + 4, MEMORY_SHARED));
  }
  made.resident = (int)smaller(block.resident, (machine->shared_bytes + BLOCK_OVERHEAD_BYTES) /
                                                   (local_bytes(&made) + BLOCK_OVERHEAD_BYTES));
  return made;
}

/* Its `resident` is 0 if it does not fit. */
static plan size_plan(const node *whole, const target *machine, block_shape block) {
  plan deep = plan_with_stages(whole, machine, block, 3);
  return deep.resident == block.resident ? deep : plan_with_stages(whole, machine, block, 2);
}

/* As many blocks as have room for their registers: they take turns at the matrix units. */
static block_shape smallest_block(const node *whole, const target *machine, bool is_accompanied) {
  bool is_wide = node_dim(whole, -1)->constant > 64;
  bool sums_twice = is_accompanied && sums_slopes(whole);
  if (tile_dtype_of(whole, machine) == TN_F32)
    return (block_shape){WARPGROUP_ROWS, 32, is_wide || sums_slopes(whole) ? 2 : 4, 0};
  if (is_wide) return (block_shape){WARPGROUP_ROWS, sums_twice ? 32 : 64, 2, 0};
  return (block_shape){WARPGROUP_ROWS, 64, sums_twice ? 3 : 4, 0};
}

bool suits_warp_attention(const node *whole, const target *machine) {
  if (machine->warp_size == 1) return false;
  const expr *depth = node_dim(whole->inputs[KEYS], -1);
  const expr *width = node_dim(whole, -1);
  if (!expr_is_constant(depth) || !expr_is_constant(width) || dtype_widened(whole->dtype) != TN_F32)
    return false;
  if (larger(depth->constant, width->constant) > LARGEST_HEAD) return false;
  if (sums_slopes(whole) && node_dim(whole->inputs[SLOPE_LEFT], -1) != depth) return false;
  return size_plan(whole, machine, smallest_block(whole, machine, false)).resident > 0;
}

bool can_accompany(const node *part, const node *anchor) {
  const node *const *in = part->inputs;
  double scale = anchor->op == OP_ATTENTION ? anchor->as.attention.scale : anchor->as.part.scale;
  const node *bias = in[SCORE_BIAS];
  if (bias != anchor->inputs[SCORE_BIAS] && bias->op == OP_CAST &&
      dtype_is_half(bias->inputs[0]->dtype))
    bias = bias->inputs[0];
  if (part->as.part.scale != scale || in[KEYS] != anchor->inputs[KEYS] ||
      bias != anchor->inputs[SCORE_BIAS] || in[SCORE_KEEP] != anchor->inputs[SCORE_KEEP])
    return false;
  if (part->as.part.which == PART_LOG_TOTAL)
    return anchor->op == OP_ATTENTION && node_dim(anchor, -1)->constant > 0;
  return part->as.part.which == PART_WEIGHTED_SUM && sums_slopes(anchor) &&
         in[VALUES] == anchor->inputs[SLOPE_RIGHT] && part->shape == anchor->shape &&
         node_dim(part, -1)->constant <= LARGEST_HEAD / 2;
}

/* Plain arithmetic reads every tile along the last axis, and a tile that has two uses lies so. */
static staging stage_operand(const kernel *of, const target *machine, int input) {
  bool serves_twice =
      (input == KEYS && !has_own_values(of->anchor)) || (input == SLOPE_RIGHT && of->companion);
  bool is_fixed = serves_twice || tile_dtype_of(of->anchor, machine) == TN_F32;
  staging how = choose_staging(of, input);
  if (is_fixed && how.is_transposed != (input == VALUES))
    how = (staging){FILL_COMPUTED, input == VALUES};
  if (!(machine->features & HAS_WARP_MATRIX)) how.fill = FILL_COMPUTED;
  return how;
}

/* Wide heads leave room for two blocks only, but their registers allow twice the queries in each.
 */
static bool suits_tall_blocks(const node *whole, const plan *small, const target *machine) {
  const tiled_axis *axes = small->axes;
  int64_t queries = expr_estimate(axes[ROWS].extent);
  double blocks = (double)expr_estimate(axes[BATCH].extent) * (double)queries / WARPGROUP_ROWS;
  return axes[ROWS].vector == WARPGROUP_ROWS && axes[WIDTH].block == 128 && !sums_slopes(whole) &&
         queries > WARPGROUP_ROWS && blocks >= 4.0 * machine->processors;
}

static bool is_tiled(int input) {
  return input <= VALUES || input == SLOPE_LEFT || input == SLOPE_RIGHT;
}

static plan plan_small_blocks(const kernel *of, const target *machine) {
  block_shape block = smallest_block(of->anchor, machine, of->companion != NULL);
  if (suits_tall_blocks(of->anchor, (plan[]){size_plan(of->anchor, machine, block)}, machine))
    block.queries *= 2;
  plan made = size_plan(of->anchor, machine, block);
  for (int input = QUERIES; input < of->anchor->input_count; input++) {
    if (is_tiled(input)) made.operands[input] = stage_operand(of, machine, input);
  }
  return made;
}

/* ---- Resident blocks */

static bool has_only_sizes_and(const expr *offset, const expr *batch, const expr *key) {
  expr_list variables = {0};
  expr_collect_variables(offset, offset->pool->memory, &variables);
  FOR_EACH (next, variables) {
    if (*next != batch && *next != key && (*next)->size_number < 0) return false;
  }
  return true;
}

/* Returns whether they are all that has to be loaded for each key. */
static bool find_key_terms(const kernel *of, const plan *small, key_term *found) {
  static const char *const locals[MOST_KEY_TERMS] = {"terms", "more_terms"};
  const node *whole = of->anchor;
  matrix scores = operand_matrix(whole, SCORE_BIAS);
  const expr *batch = expr_counter("batch", small->axes[BATCH].extent);
  const expr *key = expr_counter("key", scores.columns);
  position at = matrix_position(&scores, batch, expr_counter("query", scores.rows), key);
  access_list reads = {0};
  for (int input = SCORE_BIAS; input < whole->input_count; input++) {
    if (is_tiled(input)) continue;
    access_list more = operand_accesses(of, whole->inputs[input], &at);
    FOR_EACH (next, more) PUSH(whole->graph->memory, reads, *next);
  }
  int count = 0;
  bool are_all = true;
  FOR_EACH (next, reads) {
    if (!next->bytes || !expr_uses(next->offset, key)) continue;
    bool suits = count < MOST_KEY_TERMS && has_only_sizes_and(next->offset, batch, key);
    FOR_EACH (other, reads) suits &= other->value != next->value || other == next;
    if (suits) found[count] = (key_term){next->value, next->offset, batch, key, locals[count]};
    count += suits;
    are_all &= suits;
  }
  return are_all;
}

static bool map_operands(const kernel *of, const plan *small, staging *operands) {
  for (int input = QUERIES; input < of->anchor->input_count; input++) {
    if (!is_tiled(input) || (input == VALUES && !has_own_values(of->anchor))) continue;
    operands[input] = mapped_if_possible(of, input, small->operands[input]);
    if (operands[input].fill != FILL_MAPPED) return false;
  }
  return true;
}

/* The deepest rings that fit. Its `resident` is 0 if none do. */
static plan size_rings(const node *whole, const target *machine, int64_t keys,
                       const key_term *terms) {
  enum { MOST_STAGES = 4, GATE_ROWS = 4 };
  static const struct { int chunks, queries; } depths[] = {{MOST_STAGES, 2}, {3, 2}, {3, 1}};
  graph *owner = whole->graph;
  for (int i = 0; i < COUNT_OF(depths); i++) {
    block_shape block = {INT64_C(2) * WARPGROUP_ROWS, keys, 1, depths[i].queries};
    plan made = plan_with_stages(whole, machine, block, depths[i].chunks);
    plan_add_local(&made, owner,
                   buffer_local(owner, "gates", TN_U64, GATE_ROWS, MOST_STAGES, MEMORY_SHARED));
    for (int n = 0; n < MOST_KEY_TERMS && terms[n].value; n++) {
      tn_dtype dtype = terms[n].value->dtype == TN_BOOL ? TN_U8 : terms[n].value->dtype;
      made.key_terms[n] = terms[n];
      plan_add_local(&made, owner,
                     buffer_local(owner, terms[n].local, dtype, made.stages, keys, MEMORY_SHARED));
    }
    if (local_bytes(&made) <= machine->shared_bytes) return made;
  }
  return (plan){0};
}

/* Its `resident` is 0 if there can be no such plan. Chunks are long if a thread has the registers.
 */
static plan plan_resident_blocks(const kernel *of, const target *machine, const plan *small) {
  const node *whole = of->anchor;
  const tiled_axis *axes = small->axes;
  int64_t head = larger(axes[DEPTH].block, axes[WIDTH].block);
  staging operands[SLOPE_INPUTS] = {0};
  if (axes[ROWS].vector != WARPGROUP_ROWS || axes[DEPTH].block == 0 || head > LARGEST_HEAD / 2 ||
      !map_operands(of, small, operands))
    return (plan){0};
  key_term terms[MOST_KEY_TERMS] = {0};
  bool has_room =
      find_key_terms(of, small, terms) && (!sums_slopes(whole) || (!of->companion && head <= 64));
  plan made = has_room ? size_rings(whole, machine, 128, terms) : (plan){0};
  if (!made.resident) made = size_rings(whole, machine, 64, terms);
  made.generator = GENERATOR_WARPGROUP_ATTENTION;
  made.runs_ahead = whole->op == OP_ATTENTION;
  for (int input = QUERIES; input < whole->input_count; input++)
    made.operands[input] = operands[input];
  return made;
}

/* Resident blocks need enough tiles to go round, and queries for more than one warpgroup. */
void plan_tiled_attention(kernel *planned, const target *machine) {
  graph *owner = planned->anchor->graph;
  plan small = plan_small_blocks(planned, machine);
  plan large = plan_resident_blocks(planned, machine, &small);
  large.guard = graph_number(owner, -1);
  if (large.resident) {
    const tiled_axis *axes = large.axes;
    const expr *tiles =
        expr_mul(axes[BATCH].extent, expr_ceil_over(axes[ROWS].extent, axes[ROWS].block));
    large.guard = expr_both(expr_less(graph_number(owner, machine->processors), tiles),
                            expr_less(graph_number(owner, WARPGROUP_ROWS), axes[ROWS].extent));
  }
  small.guard = expr_not(owner->exprs, large.guard);
  if (!expr_never(large.guard)) PUSH(owner->memory, planned->plans, large);
  if (!expr_never(small.guard)) PUSH(owner->memory, planned->plans, small);
}
