/* Attention on a GPU. Each warp takes 16 queries, and the block's warps share chunks of the keys.
 */

#include "schedule/matrix.h"
#include "schedule/planners.h"

enum { LARGEST_HEAD = 256 };

static tn_dtype tile_dtype_of(const node *whole, const target *machine) {
  return machine->features & HAS_WARP_MATRIX ? whole->inputs[QUERIES]->dtype : TN_F32;
}

static int64_t local_bytes(const plan *of) {
  int64_t bytes = 0;
  FOR_EACH (local, of->locals) bytes += round_up(buffer_size_bytes(*local)->constant, LINE_BYTES);
  return bytes;
}

/* The tiles have room to lie either way round. */
static plan plan_with_chunks(const node *whole, const target *machine, int64_t keys, int stages) {
  graph *owner = whole->graph;
  tn_dtype dtype = tile_dtype_of(whole, machine);
  int64_t line = LINE_BYTES / dtype_bytes(dtype);
  plan made = plan_axes_of(whole, GENERATOR_WARP_ATTENTION);
  tiled_axis *axes = made.axes;
  made.stages = stages;
  made.reduction = ACROSS_WARP;
  axes[ROWS].block = WARPGROUP_ROWS;
  axes[ROWS].thread = WARP_ROWS;
  if (dtype != TN_F32)
    axes[ROWS].vector = machine->features & HAS_WARPGROUP_MATRIX ? WARPGROUP_ROWS : WARP_ROWS;
  axes[COLUMNS].block = axes[COLUMNS].thread = keys;
  axes[DEPTH].block = round_up(axes[DEPTH].extent->constant, line / 4);
  axes[WIDTH].block = axes[WIDTH].thread = round_up(
      axes[WIDTH].extent->constant, axes[ROWS].vector == WARPGROUP_ROWS ? line : COLUMN_GROUP);

  int64_t depth = round_up(axes[DEPTH].block, line);
  int64_t lines = round_up(keys, line);
  static const char *const pairs[][2] = {{"queries", "keys"}, {"lefts", "rights"}};
  for (int i = 0; i <= (whole->input_count == SLOPE_INPUTS); i++) {
    plan_add_local(
        &made, owner,
        buffer_local(owner, pairs[i][0], dtype, 1, axes[ROWS].block * depth, MEMORY_SHARED));
    plan_add_local(&made, owner,
                   buffer_local(owner, pairs[i][1], dtype, stages, lines * depth, MEMORY_SHARED));
  }
  plan_add_local(&made, owner,
                 buffer_local(owner, "values", dtype, stages,
                              lines * round_up(axes[WIDTH].block, line), MEMORY_SHARED));
  if (dtype == TN_F32) {
    plan_add_local(&made, owner,
                   buffer_local(owner, "shares", dtype, axes[ROWS].block, keys + 4, MEMORY_SHARED));
  }
  return made;
}

static plan size_plan(const node *whole, const target *machine) {
  int64_t keys = tile_dtype_of(whole, machine) == TN_F32 ? 32 : 64;
  plan deep = plan_with_chunks(whole, machine, keys, 3);
  return 3 * local_bytes(&deep) <= machine->shared_bytes
             ? deep
             : plan_with_chunks(whole, machine, keys, 2);
}

bool suits_warp_attention(const node *whole, const target *machine) {
  const expr *depth = node_dim(whole->inputs[KEYS], -1);
  const expr *width = node_dim(whole, -1);
  if (!expr_is_constant(depth) || !expr_is_constant(width) || dtype_widened(whole->dtype) != TN_F32)
    return false;
  if (larger(depth->constant, width->constant) > LARGEST_HEAD) return false;
  if (whole->input_count == SLOPE_INPUTS && node_dim(whole->inputs[SLOPE_LEFT], -1) != depth)
    return false;
  plan sized = size_plan(whole, machine);
  return local_bytes(&sized) <= machine->shared_bytes;
}

plan plan_warp_attention(const kernel *of, const target *machine) {
  plan made = size_plan(of->anchor, machine);
  bool is_heavy = made.axes[WIDTH].block > 64 || of->anchor->input_count == SLOPE_INPUTS;
  made.resident = (int)clamp(machine->shared_bytes / local_bytes(&made), 1, is_heavy ? 2 : 4);
  for (int input = QUERIES; input < of->anchor->input_count; input++) {
    if (input > VALUES && input != SLOPE_LEFT && input != SLOPE_RIGHT) continue;
    staging how = choose_staging(of, input);
    /* Plain arithmetic reads every tile along the last axis. */
    bool is_turned =
        tile_dtype_of(of->anchor, machine) == TN_F32 && how.is_transposed != (input == VALUES);
    if (is_turned) how = (staging){FILL_COMPUTED, input == VALUES};
    if (!(machine->features & HAS_WARP_MATRIX)) how.fill = FILL_COMPUTED;
    made.operands[input] = how;
  }
  return made;
}
