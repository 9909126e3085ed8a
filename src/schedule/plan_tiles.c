/* Contractions on a GPU. Each block takes a tile of the result, and walks along the depth with a
 * ring of operand tiles in shared memory. A few shapes of tile compete on their estimated time. */
#include <math.h>

#include "schedule/planners.h"
#include "schedule/sheets.h"

enum { MOST_SPLIT = 8, ENOUGH_STAGES = 4, MOST_STAGES = 8, RESERVED_SHARED_BYTES = 1024 };

typedef struct tile_shape {
  int rows, columns;
  int own_rows, own_columns; /* of a thread, a warp or a warpgroup */
  int resident;              /* blocks on one processor */
  int teams;
  bool can_split;
  double efficiency;        /* of its arithmetic */
  double shared_efficiency; /* where two blocks share their right tiles; 0 if they do not */
} tile_shape;

/* From the largest to the smallest. */
static const tile_shape THREAD_TILES[] = {{128, 128, 8, 8, 2, 1, false, 0.7, 0},
                                          {64, 64, 4, 4, 3, 1, true, 0.45, 0},
                                          {32, 32, 2, 4, 4, 1, true, 0.3, 0},
                                          {8, 64, 1, 4, 4, 1, true, 0.18, 0},
                                          {0}};

static const tile_shape WARP_TILES[] = {{128, 128, 64, 64, 2, 1, false, 0.9, 0},
                                        {128, 64, 64, 32, 2, 1, false, 0.75, 0},
                                        {64, 64, 32, 32, 3, 1, true, 0.6, 0},
                                        {32, 32, 16, 32, 3, 1, true, 0.3, 0},
                                        {0}};

static const tile_shape WARPGROUP_TILES[] = {{128, 256, 64, 256, 1, 1, false, 0.92, 0.935},
                                             {128, 192, 64, 192, 1, 1, false, 0.9, 0},
                                             {128, 128, 128, 128, 1, 2, false, 0.66, 0.75},
                                             {128, 64, 128, 64, 1, 2, false, 0.62, 0},
                                             {64, 128, 64, 128, 1, 2, false, 0.65, 0},
                                             {64, 128, 64, 128, 2, 1, false, 0.6, 0},
                                             {64, 64, 64, 64, 2, 1, true, 0.38, 0},
                                             {64, 32, 64, 32, 2, 1, true, 0.24, 0},
                                             {0}};

typedef struct tiling {
  const node *product;
  const target *machine;
  plan common;
  tn_dtype tile_dtype;
  const tile_shape *shapes;
  double epilogue_work; /* in instructions for each result */
  double
      epilogue_bytes; /* read for each result, with a share for what the results have in common */
  double written_bytes;
  bool reads_whole;          /* an operand as large as the result */
  const node *mapped_result; /* the only one, if a map can take it; else NULL */
} tiling;

bool suits_matrix_units(tn_dtype operands, const schedule_request *request) {
  bool is_short =
      dtype_is_half(operands) || (operands == TN_F32 && request->precision == PRECISION_TF32);
  return is_short && (request->machine->features & HAS_WARP_MATRIX);
}

/* ---- What all candidates have in common */

static tiling start_tiling(const node *product, const schedule_request *request,
                           const staging *operands) {
  tn_dtype dtype = product->inputs[0]->dtype;
  bool uses_matrices = suits_matrix_units(dtype, request);
  bool copies_all = true;
  tiling job = {product, request->machine, plan_axes_of(product, GENERATOR_THREAD_CONTRACTION),
                uses_matrices ? dtype : dtype_widened(dtype), .shapes = THREAD_TILES};
  for (int input = 0; input < 2; input++) {
    staging how = operands[input];
    /* Matrix units can transpose only the half types. */
    if (uses_matrices && how.is_transposed && dtype == TN_F32)
      how = (staging){FILL_COMPUTED, false};
    if (!uses_matrices) how.fill = FILL_COMPUTED;
    copies_all &= how.fill != FILL_COMPUTED;
    job.common.operands[input] = how;
  }
  if (!uses_matrices) return job;
  /* One warpgroup can issue the copies for a whole block, but could not do its arithmetic. */
  bool has_roles = copies_all && (job.machine->features & HAS_WARPGROUP_MATRIX);
  job.common.generator = has_roles ? GENERATOR_WARPGROUP_CONTRACTION : GENERATOR_WARP_CONTRACTION;
  job.shapes = has_roles ? WARPGROUP_TILES : WARP_TILES;
  return job;
}

static void weigh_epilogue(tiling *job, const kernel *of) {
  const node *product = job->product;
  int64_t results = expr_estimate(node_element_count(product));
  job->epilogue_work = 2;
  FOR_EACH (next, of->nodes) {
    if ((*next)->op == OP_ALU) job->epilogue_work += fmin(alu_ops[(*next)->as.alu].cost, 8);
  }
  const node *sources[2];
  for (int input = 0; input < 2; input++) {
    const node *x = product->inputs[input];
    while (!kernel_find_read(of, x) && x->input_count > 0) x = x->inputs[0];
    sources[input] = x;
  }
  FOR_EACH (read, of->reads) {
    if (read->value == sources[0] || read->value == sources[1]) continue;
    bool is_whole = expr_estimate(node_element_count(read->value)) >= results;
    job->reads_whole |= is_whole;
    job->epilogue_bytes += dtype_bytes(read->value->dtype) * (is_whole ? 1 : 0.5);
  }
  FOR_EACH (write, of->writes) job->written_bytes += dtype_bytes(write->value->dtype);
}

static void find_maps(tiling *job, const kernel *of) {
  if (job->common.generator != GENERATOR_WARPGROUP_CONTRACTION) return;
  for (int input = 0; input < 2; input++)
    job->common.operands[input] = mapped_if_possible(of, input, job->common.operands[input]);
  /* A second result's panels would take the room of the ring. A block with a single tile would only
   * wait for them to empty. */
  int64_t one_round = (int64_t)job->machine->processors * WARPGROUP_ROWS * WARPGROUP_ROWS * 2;
  bool is_large = job->common.axes[ROWS].extent->bounds.max > INT64_C(2) * WARPGROUP_ROWS &&
                  node_element_count(job->product)->bounds.max > one_round;
  if (is_large && of->writes.count == 1 && sheet_of_write(of, of->writes.items).bound)
    job->mapped_result = of->writes.items[0].value;
}

/* ---- Candidates */

static int64_t threads_of(const plan *made, const tile_shape *tile, const target *machine) {
  int64_t parts = (int64_t)(tile->rows / tile->own_rows) * (tile->columns / tile->own_columns);
  if (made->generator == GENERATOR_THREAD_CONTRACTION) return parts;
  if (made->generator == GENERATOR_WARP_CONTRACTION) return parts * machine->warp_size;
  return parts * 4 * machine->warp_size;
}

static void size_axes(plan *made, const tiling *job, const tile_shape *tile) {
  int64_t bytes = dtype_bytes(job->tile_dtype);
  tiled_axis *axes = made->axes;
  axes[ROWS].block = tile->rows;
  axes[ROWS].thread = tile->own_rows;
  axes[COLUMNS].block = tile->columns;
  axes[COLUMNS].thread = tile->own_columns;
  if (made->generator == GENERATOR_THREAD_CONTRACTION) {
    axes[ROWS].vector = smaller(tile->own_rows, 4);
    axes[COLUMNS].vector = axes[DEPTH].vector = 4;
    axes[DEPTH].block = tile->rows > 64 ? 8 : tile->rows > 32 || bytes > 4 ? 16 : 32;
    return;
  }
  bool by_warps = made->generator == GENERATOR_WARP_CONTRACTION;
  axes[ROWS].vector = by_warps ? WARP_ROWS : WARPGROUP_ROWS;
  axes[COLUMNS].vector = by_warps ? 8 : tile->own_columns;
  axes[DEPTH].block = LINE_BYTES / bytes;
  axes[DEPTH].vector = axes[DEPTH].thread = 2 * (PIECE_BYTES / bytes);
}

/* The elements of one operand's tile. Matrix units read whole lines; plain tiles are padded. */
static int64_t tile_elements(const plan *made, int input) {
  int64_t outer = made->axes[input == 0 ? ROWS : COLUMNS].block;
  int64_t depth = made->axes[DEPTH].block;
  if (made->generator == GENERATOR_THREAD_CONTRACTION) return depth * (outer + 4);
  return depth * (made->operands[input].is_transposed ? round_up(outer, depth) : outer);
}

/* Gives each consumer warp up to two panels, as there is room, and returns their bytes. */
static int64_t add_panels(plan *made, const tiling *job, int64_t room) {
  const node *result = job->mapped_result;
  const tiled_axis *axes = made->axes;
  if (!result || made->resident > 1) return 0;
  int columns = LINE_BYTES / dtype_bytes(result->dtype);
  int64_t rows = axes[ROWS].block * made->teams;
  made->panels =
      (int)clamp(room / (rows * LINE_BYTES), 0, smaller(2, axes[COLUMNS].block / columns));
  if (made->panels == 0) return 0;
  staging right = made->operands[1];
  made->panel_columns = columns;
  made->keeps_pairs = !job->reads_whole && (right.fill == FILL_MAPPED || right.is_transposed);
  int64_t warps = rows / axes[ROWS].thread * (WARPGROUP_ROWS / WARP_ROWS);
  plan_add_local(made, result->graph,
                 buffer_local(result->graph, "panels", result->dtype, warps,
                              rows / warps * columns * made->panels, MEMORY_SHARED));
  return made->panels * rows * LINE_BYTES;
}

/* Returns false if too little of the ring fits. */
static bool add_locals(plan *made, const tiling *job) {
  graph *owner = job->product->graph;
  const tiled_axis *axes = made->axes;
  int64_t stage_bytes =
      (tile_elements(made, 0) + tile_elements(made, 1)) * dtype_bytes(job->tile_dtype);
  int64_t pitch = axes[COLUMNS].block + 4;
  int64_t other_bytes =
      RESERVED_SHARED_BYTES + (made->split > 1 ? axes[ROWS].block * pitch * 4 : 0);
  int64_t least = made->generator == GENERATOR_THREAD_CONTRACTION ? 2 : 3;
  int64_t most = made->generator == GENERATOR_THREAD_CONTRACTION ? 2 : MOST_STAGES;
  if (made->generator != GENERATOR_WARPGROUP_CONTRACTION) {
    int64_t steps =
        ceil_divide(ceil_divide(axes[DEPTH].extent->bounds.max, axes[DEPTH].block), made->split);
    most = clamp(steps + 1, least, most);
  }
  int64_t room = job->machine->shared_bytes / made->resident - other_bytes;
  room -= add_panels(made, job, room - ENOUGH_STAGES * stage_bytes);
  made->stages = (int)clamp(room / stage_bytes, least, most);
  for (int input = 0; input < 2; input++) {
    plan_add_local(made, owner,
                   buffer_local(owner, input ? "right" : "left", job->tile_dtype, made->stages,
                                tile_elements(made, input), MEMORY_SHARED));
  }
  if (made->split > 1) {
    plan_add_local(made, owner, buffer_local(owner, "meeting", TN_U64, 1, 1, MEMORY_SHARED));
    plan_add_local(made, owner,
                   buffer_local(owner, "partials", TN_F32, axes[ROWS].block, pitch, MEMORY_SHARED));
  }
  if (made->generator == GENERATOR_WARPGROUP_CONTRACTION) {
    plan_add_local(made, owner,
                   buffer_local(owner, "gates", TN_U64, 3, MOST_STAGES, MEMORY_SHARED));
  }
  plan_add_local(made, owner,
                 buffer_local(owner, "sums", dtype_widened(job->tile_dtype), axes[ROWS].thread,
                              axes[COLUMNS].thread, MEMORY_REGISTER));
  return made->stages * stage_bytes + other_bytes <= job->machine->shared_bytes;
}

/* As many as the registers beside the sums have room for. */
static int choose_lookahead(const plan *made, const tiling *job, const tile_shape *tile) {
  int64_t threads = threads_of(made, tile, job->machine);
  int64_t sums = (int64_t)tile->rows * tile->columns / threads;
  int64_t spare = made->generator != GENERATOR_WARPGROUP_CONTRACTION ? (sums > 32 ? 0 : 32)
                  : made->resident > 1                               ? 96 - sums
                                                                     : 180 - sums;
  return (int)(4 * (double)spare / fmax(job->epilogue_bytes, 1));
}

static bool may_split(const tiling *job, const plan *made, const tile_shape *tile) {
  const tiled_axis *depth = &made->axes[DEPTH];
  return tile->can_split && (job->machine->features & HAS_WARPGROUP_MATRIX) &&
         dtype_widened(job->tile_dtype) == TN_F32 &&
         depth->extent->bounds.max >= made->split * depth->block;
}

/* Blocks that copy pieces fall out of step, and only hold each other up. So do teams on a narrow
 * result, most of whose reads come from beyond the cache. */
static bool may_share(const tiling *job, const plan *made, const tile_shape *tile) {
  enum { PROCESSORS_PER_COLUMN_TILE = 16 };
  int64_t column_tiles = ceil_divide(expr_estimate(made->axes[COLUMNS].extent), tile->columns);
  if (tile->teams > 1 && column_tiles * PROCESSORS_PER_COLUMN_TILE < job->machine->processors)
    return false;
  return tile->shared_efficiency > 0 && job->machine->processors % 2 == 0 &&
         made->operands[0].fill != FILL_COPIED && made->operands[1].fill != FILL_COPIED;
}

static void add_candidates(plan_contest *contest, const tiling *job, const tile_shape *tile) {
  bool is_wide = dtype_bytes(job->tile_dtype) > 4;
  if (is_wide && tile->own_rows * tile->own_columns > 16) return;
  bool needs_whole_lines = job->common.generator == GENERATOR_WARPGROUP_CONTRACTION &&
                           job->common.operands[1].is_transposed;
  if (needs_whole_lines && tile->columns * dtype_bytes(job->tile_dtype) % LINE_BYTES != 0) return;
  for (int split = 1; split <= MOST_SPLIT; split *= 2) {
    plan made = job->common;
    made.split = split;
    made.teams = tile->teams;
    made.is_paced = tile->teams > 1 && job->epilogue_work > (job->reads_whole ? 20 : 8);
    made.resident = is_wide ? 1 : tile->resident;
    size_axes(&made, job, tile);
    if (split > 1 && !may_split(job, &made, tile)) return;
    made.lookahead = choose_lookahead(&made, job, tile);
    if (!add_locals(&made, job)) continue;
    PUSH(job->product->graph->memory, contest->candidates, made);
    made.sharers = 2;
    if (may_share(job, &made, tile)) PUSH(job->product->graph->memory, contest->candidates, made);
  }
}

/* ---- Costs, in cycles of one processor */

enum {
  START_CYCLES = 2500,
  MEETING_CYCLES = 600,
  SENT_SUMS_PER_CYCLE = 2,
  FETCH_CYCLES = 800,
  FETCHED_BYTES_PER_CYCLE = 56
};

static const tile_shape *shape_of(const tiling *job, const plan *candidate) {
  const tile_shape *tile = job->shapes;
  while (tile->rows != candidate->axes[ROWS].block ||
         tile->columns != candidate->axes[COLUMNS].block || tile->teams != candidate->teams) {
    tile++;
  }
  return tile;
}

static double step_cycles(const tiling *job, const plan *candidate) {
  const tile_shape *tile = shape_of(job, candidate);
  double depth = (double)candidate->axes[DEPTH].block;
  double bytes = dtype_bytes(job->tile_dtype);
  double products_per_cycle = candidate->generator == GENERATOR_THREAD_CONTRACTION ? 128
                              : candidate->generator == GENERATOR_WARP_CONTRACTION ? 2048 / bytes
                                                                                   : 4096 / bytes;
  double efficiency = candidate->sharers > 1 ? tile->shared_efficiency : tile->efficiency;
  return fmax(tile->rows * tile->columns * depth / (products_per_cycle * efficiency),
              (tile->rows + (double)tile->columns / candidate->sharers) * depth * bytes /
                  FETCHED_BYTES_PER_CYCLE);
}

static double estimate_cycles(const plan *candidate, const int64_t *extents, const void *state) {
  const tiling *job = state;
  const tiled_axis *axes = candidate->axes;
  double blocks =
      (double)extents[BATCH] *
      (double)round_up(ceil_divide(extents[ROWS], axes[ROWS].block), candidate->sharers) *
      (double)ceil_divide(extents[COLUMNS], axes[COLUMNS].block) * candidate->split;
  double steps =
      (double)ceil_divide(ceil_divide(extents[DEPTH], axes[DEPTH].block), candidate->split);
  double results = (double)(axes[ROWS].block * axes[COLUMNS].block) / candidate->split;
  double multiplying = steps * step_cycles(job, candidate);
  double finishing = 300 + results * fmax(job->epilogue_work / 80,
                                          (job->epilogue_bytes + job->written_bytes) / 32);
  if (candidate->split > 1)
    finishing += MEETING_CYCLES + results * candidate->split / SENT_SUMS_PER_CYCLE;
  /* What is not read ahead is waited for. */
  double own_results =
      results / (double)threads_of(candidate, shape_of(job, candidate), job->machine);
  if (job->reads_whole)
    finishing += FETCH_CYCLES * fmax(log2(own_results / fmax(candidate->lookahead, 16)), 0);
  double alone = fmax(multiplying, steps * FETCH_CYCLES / (candidate->stages - 1)) + finishing;
  double overlapped = fmax(multiplying, alone / (candidate->teams * candidate->resident));
  if (candidate->split > 1) overlapped = alone + 2 * FETCH_CYCLES;
  return START_CYCLES + (candidate->sharers > 1 ? MEETING_CYCLES : 0) + alone +
         (ceil(blocks / job->machine->processors) - 1) * overlapped;
}

/* The work, in the smallest tiles and steps that there are. */
static const expr *count_small_steps(const plan_contest *contest) {
  const tiled_axis *axes = LAST(contest->candidates).axes;
  const expr *count = axes[BATCH].extent;
  for (int axis = ROWS; axis <= DEPTH; axis++)
    count = expr_mul(count, expr_ceil_over(axes[axis].extent, axes[axis].block));
  return count;
}

static plan_contest hold_contest(const tiling *job) {
  plan_contest contest = {.cost = estimate_cycles, .state = job};
  for (const tile_shape *tile = job->shapes; tile->rows; tile++)
    add_candidates(&contest, job, tile);
  return contest;
}

void plan_tiled_contraction(kernel *planned, const schedule_request *request) {
  enum { MOST_SMALL_STEPS = 8192 }; /* for each processor */
  staging operands[] = {choose_staging(planned, 0), choose_staging(planned, 1)};
  tiling job = start_tiling(planned->anchor, request, operands);
  weigh_epilogue(&job, planned);
  find_maps(&job, planned);
  const tiled_axis *axes = job.common.axes;
  double right_bytes = (double)expr_estimate(axes[COLUMNS].extent) *
                       (double)expr_estimate(axes[DEPTH].extent) * dtype_bytes(job.tile_dtype);
  job.common.columns_outermost = 4 * right_bytes > (double)job.machine->l2_bytes;

  plan_contest contest = hold_contest(&job);
  contest.measure = count_small_steps(&contest);
  contest.largest_measure = (int64_t)MOST_SMALL_STEPS * job.machine->processors;
  choose_variants(planned, &contest);
}

/* ---- Cutting the depth beforehand */

/* Partial sums are written, and then read by a kernel of their own. */
static double estimate_in_parts(const plan_contest *contest, depth_parts cut) {
  enum { PARTIAL_SUMS_PER_CYCLE = 3 };
  const tiling *job = contest->state;
  const tiled_axis *axes = job->common.axes;
  int64_t extents[TILED_AXES] = {axes[BATCH].extent->constant * cut.count,
                                 axes[ROWS].extent->constant, axes[COLUMNS].extent->constant,
                                 cut.length};
  double least = INFINITY;
  FOR_EACH (next, contest->candidates) least = fmin(least, estimate_cycles(next, extents, job));
  double sums = (double)extents[BATCH] * (double)extents[ROWS] * (double)extents[COLUMNS];
  if (cut.count == 1) return least;
  return least + 2 * START_CYCLES + sums / job->machine->processors / PARTIAL_SUMS_PER_CYCLE;
}

depth_parts choose_depth_parts(const node *product, const schedule_request *request) {
  enum { SHORTEST_PART = 512, LEAST_DEPTH = 4096, PART_MULTIPLE = 64 };
  tiling job =
      start_tiling(product, request, (staging[]){{FILL_COPIED, false}, {FILL_COPIED, false}});
  int64_t depth = job.common.axes[DEPTH].extent->constant;
  depth_parts best = {1, depth};
  if (depth < LEAST_DEPTH || expr_is(node_element_count(product), 0)) return best;
  plan_contest contest = hold_contest(&job);
  double least = 0.9 * estimate_in_parts(&contest, best);
  int64_t most = smaller(depth / SHORTEST_PART, 4 * (int64_t)job.machine->processors);
  for (int64_t count = 2; count <= most; count += 1 + count / 16) {
    int64_t length = round_up(ceil_divide(depth, count), PART_MULTIPLE);
    depth_parts cut = {ceil_divide(depth, length), length};
    double cycles = estimate_in_parts(&contest, cut);
    if (cycles >= least) continue;
    least = cycles;
    best = cut;
  }
  return best;
}
