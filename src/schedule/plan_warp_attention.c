/* Attention on a GPU. Each warp takes 16 queries, and the block's warps share chunks of the keys.
 */

#include "schedule/matrix.h"
#include "schedule/planners.h"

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
    plan_add_local(
        &made, owner,
        buffer_local(owner, pairs[i][0], dtype, 1, block.queries * depth, MEMORY_SHARED));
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
    return (block_shape){WARPGROUP_ROWS, 32, is_wide || sums_slopes(whole) ? 2 : 4};
  if (is_wide) return (block_shape){WARPGROUP_ROWS, sums_twice ? 32 : 64, 2};
  return (block_shape){WARPGROUP_ROWS, 64, sums_twice ? 3 : 4};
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

plan plan_warp_attention(const kernel *of, const target *machine) {
  block_shape block = smallest_block(of->anchor, machine, of->companion != NULL);
  if (suits_tall_blocks(of->anchor, (plan[]){size_plan(of->anchor, machine, block)}, machine))
    block.queries *= 2;
  plan made = size_plan(of->anchor, machine, block);
  for (int input = QUERIES; input < of->anchor->input_count; input++) {
    if (input <= VALUES || input == SLOPE_LEFT || input == SLOPE_RIGHT)
      made.operands[input] = stage_operand(of, machine, input);
  }
  return made;
}
