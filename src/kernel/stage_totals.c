/* What a stage does at each point of its loops, and how the parts of a reduction meet.
 *
 *   summand -> registers -> [lanes] -> [threads] -> [cache in shared memory] -> tensor
 *
 * Where a reducing loop is outside one of these stores, its later trips add to what is there. */
#include "kernel/emitter.h"
#include "kernel/stage_cursor.h"

enum { COUNT, MEAN, SQUARES };

static int part_count(const stage *of) {
  return of->plans & BY_WELFORD ? 3 : 1;
}

static tn_dtype total_dtype(const stage *of) {
  return (of->summand ? of->summand : of->result)->dtype;
}

static total merged(builder *b, const stage *of, total x, total y) {
  if (!(of->plans & BY_WELFORD))
    return (total){{build_binary(b, of->reducer, x.parts[0], y.parts[0])}};
  value *count = build_binary(b, ALU_ADD, x.parts[COUNT], y.parts[COUNT]);
  value *some = build_binary(b, ALU_MAX, count, build_real(b, total_dtype(of), 1));
  value *gap = build_binary(b, ALU_SUB, y.parts[MEAN], x.parts[MEAN]);
  value *shift = build_binary(b, ALU_MUL, gap, build_binary(b, ALU_DIV, y.parts[COUNT], some));
  value *squares = build_binary(b, ALU_ADD, x.parts[SQUARES], y.parts[SQUARES]);
  return (total){
      {count, build_binary(b, ALU_ADD, x.parts[MEAN], shift),
       build_multiply_add(b, build_binary(b, ALU_MUL, gap, x.parts[COUNT]), shift, squares)}};
}

static total merged_if(builder *b, const stage *of, const expr *guard, total x, total y) {
  total both = merged(b, of, x, y);
  for (int i = 0; i < part_count(of) && guard; i++)
    both.parts[i] = build_where(b, build_condition(b, guard), both.parts[i], x.parts[i]);
  return both;
}

static void assign_total(builder *b, const stage *of, total to, total from) {
  for (int i = 0; i < part_count(of); i++) build_assign(b, to.parts[i], from.parts[i]);
}

/* ---- Caches */

static bool spans_cache(const stage *of, int depth, stage_place cache) {
  const loop *next = &of->loops.loops.items[depth];
  if (next->reduces || next->mapping == TO_BLOCK) return false;
  if (cache == PLACE_REGISTERS)
    return next->mapping == TO_UNROLLED && depth >= of->cache_depth[cache];
  return next->mapping == TO_THREAD || depth >= of->cache_depth[cache];
}

int64_t cache_elements(const stage *of, stage_place cache) {
  int64_t count = 1;
  for (int depth = 0; depth < of->loops.loops.count; depth++) {
    if (spans_cache(of, depth, cache))
      count = saturating_multiply(count, of->loops.loops.items[depth].extent->constant);
  }
  return count;
}

static const expr *cache_offset(const stage_cursor *at, stage_place cache) {
  const expr *offset = build_number(at->launch->b, 0);
  for (int depth = 0; depth < at->of->loops.loops.count; depth++) {
    const loop *next = &at->of->loops.loops.items[depth];
    if (spans_cache(at->of, depth, cache))
      offset = expr_add(expr_mul(offset, next->extent), next->counter);
  }
  return cursor_index(at, offset);
}

static value *shared_cache(const stage_cursor *at) {
  return stage_scratch(at, "sums", total_dtype(at->of), cache_elements(at->of, PLACE_SHARED));
}

total *create_tile(const stage_cursor *at) {
  enum { MOST_REGISTERS = 1024 };
  builder *b = at->launch->b;
  const stage *of = at->of;
  int64_t count = cache_elements(of, PLACE_REGISTERS);
  if (count > MOST_REGISTERS) {
    raise_error(TN_ERROR_ARGUMENT, "%s would take more than %d registers", of->name,
                MOST_REGISTERS);
  }
  value_type type = {total_dtype(of), b->lanes};
  value *start =
      build_constant(b, type, of->summand ? alu_identity(of->reducer, type.dtype) : (scalar){0});
  total *tile = NEW_ARRAY(b->memory, total, count);
  for (int64_t element = 0; element < count; element++) {
    charge_work(at->launch);
    for (int i = 0; i < part_count(of); i++)
      tile[element].parts[i] = build_accumulator(b, "acc", start);
  }
  return tile;
}

void merge_tile(const stage_cursor *into, const total *tile) {
  builder *b = into->launch->b;
  for (int64_t i = 0; i < cache_elements(into->of, PLACE_REGISTERS); i++)
    assign_total(b, into->of, into->tile[i], merged(b, into->of, into->tile[i], tile[i]));
}

/* ---- Across lanes and threads */

static total lane_of(builder *b, const stage *of, total x, int lane) {
  for (int i = 0; i < part_count(of); i++) x.parts[i] = build_extract(b, x.parts[i], lane);
  return x;
}

static total across_lanes(builder *b, const stage *of, total x) {
  if (!(of->plans & BY_WELFORD)) return (total){{build_lane_reduction(b, of->reducer, x.parts[0])}};
  total all = lane_of(b, of, x, 0);
  for (int lane = 1; lane < b->lanes; lane++) all = merged(b, of, all, lane_of(b, of, x, lane));
  return all;
}

static total across_warp(builder *b, const stage *of, total x, int64_t distance) {
  total other = {{NULL}};
  for (int i = 0; i < part_count(of); i++) {
    value *lanes[MAX_LANES];
    for (int lane = 0; lane < x.parts[i]->type.lanes; lane++)
      lanes[lane] = build_shuffle_xor(b, build_extract(b, x.parts[i], lane), distance);
    other.parts[i] = build_vector(b, lanes, x.parts[i]->type.lanes);
  }
  return merged(b, of, x, other);
}

/* The first of `count` threads, `step` apart, gets the total of all: in each round the upper half
 * of those that are left hands its part to the lower. */
static total across_block(const stage_cursor *at, total x, int64_t step, int64_t count) {
  builder *b = at->launch->b;
  const stage *of = at->of;
  tn_dtype dtype = total_dtype(of);
  int64_t threads = b->code->threads, pitch = (int64_t)part_count(of) * b->lanes;
  value *parts = stage_scratch(at, "parts", dtype, threads * pitch);
  const expr *thread = at->launch->thread;
  const expr *rank = expr_modulo(expr_over(thread, step), count);
  const expr *own =
      expr_tiled(thread, pitch, x.parts[0]->type.lanes > 1 ? b->lane : build_number(b, 0));
  build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  for (int64_t half = power_of_two_above(count) / 2; half >= 1; half /= 2) {
    const expr *gives = expr_within(expr_plus(rank, -half), build_number(b, half));
    const expr *takes = expr_both(expr_less(rank, build_number(b, smaller(half, count - half))),
                                  expr_less(thread, build_number(b, threads - half * step)));
    total other = {{NULL}};
    for (int64_t i = 0; i < part_count(of); i++)
      build_store(b, parts, expr_plus(own, i * b->lanes), to_memory(b, x.parts[i], dtype), gives);
    build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
    for (int64_t i = 0; i < part_count(of); i++) {
      const expr *theirs = expr_plus(own, half * step * pitch + i * b->lanes);
      other.parts[i] = from_memory(b, build_load(b, parts, theirs, takes), dtype);
    }
    x = merged_if(b, of, takes, x, other);
  }
  return x;
}

static void check_shuffles(const builder *b, const stage *of, int64_t step, int64_t span) {
  int warp_size = b->code->machine->warp_size;
  if (step == power_of_two_above(step) && span == power_of_two_above(span) &&
      b->code->threads % warp_size == 0) {
    return;
  }
  raise_error(
      TN_ERROR_ARGUMENT,
      "shuffles need a multiple of %d threads, and powers of two for the threads of %s from "
      "the reducing ones inwards; use the plan shared",
      warp_size, of->name);
}

static total across_threads(const stage_cursor *at, total x) {
  builder *b = at->launch->b;
  const stage *of = at->of;
  int64_t stride = stage_threads(of);
  FOR_EACH (next, of->loops.loops) {
    if (next->mapping != TO_THREAD) continue;
    int64_t span = stride;
    int64_t step = stride /= next->extent->constant;
    if (!next->reduces) continue;
    if (of->plans & BY_SHUFFLE) {
      check_shuffles(b, of, step, span);
      for (; step < smaller(span, b->code->machine->warp_size); step *= 2)
        x = across_warp(b, of, x, step);
    }
    if (step < span) x = across_block(at, x, step, span / step);
  }
  return x;
}

/* ---- Passing a total on */

/* Of the threads that share an element, the first stores it. */
static const expr *storing_mask(const stage_cursor *at) {
  const expr *mask = cursor_mask(at, true, false);
  FOR_EACH (next, at->of->loops.loops) {
    if (next->reduces && next->mapping == TO_THREAD)
      mask = expr_both(mask, expr_nonnegative(expr_times(next->counter, -1)));
  }
  return mask;
}

/* The condition that a reducing loop between two depths is past its first trip. */
static const expr *is_resumed(const stage_cursor *at, int first, int end) {
  const expr *trips = build_number(at->launch->b, -1);
  for (int depth = first; depth < end; depth++) {
    const loop *next = &at->of->loops.loops.items[depth];
    if (next->reduces && (next->mapping == TO_SERIAL || next->mapping == TO_UNROLLED))
      trips = expr_add(trips, next->counter);
  }
  return expr_nonnegative(cursor_index(at, trips));
}

static value *resume(const stage_cursor *at, value *sum, value *memory, const expr *offset,
                     const expr *resumes) {
  builder *b = at->launch->b;
  if (expr_never(resumes)) return sum;
  value *loaded = build_load(b, memory, offset, expr_both(storing_mask(at), resumes));
  total before = {{from_memory(b, loaded, total_dtype(at->of))}};
  return merged_if(b, at->of, resumes, (total){{sum}}, before).parts[0];
}

/* `depth` loops are outside the cache that it comes from. */
static void pass_on(const stage_cursor *at, value *sum, int depth) {
  builder *b = at->launch->b;
  const stage *of = at->of;
  const expr *mask = storing_mask(at);
  if (at->is_staged) {
    const expr *offset = cache_offset(at, PLACE_SHARED);
    const expr *resumes = is_resumed(at, of->cache_depth[PLACE_SHARED], depth);
    sum = resume(at, sum, shared_cache(at), offset, resumes);
    build_store(b, shared_cache(at), offset, to_memory(b, sum, total_dtype(of)), mask);
    return;
  }
  if (of->summand && of->place != PLACE_REGISTERS && !(of->plans & BY_ATOMIC)) {
    sum = resume(at, sum, at->launch->memories[stage_number(of)], element_offset(at, of, &of->at),
                 is_resumed(at, 0, depth));
  }
  store_element(at, of->summand ? cursor_evaluate(at, of->result, mask, sum) : sum, mask);
}

static void compute_point(const stage_cursor *at) {
  builder *b = at->launch->b;
  const stage *of = at->of;
  if (start_copies(at)) return;
  value *x = cursor_evaluate(at, of->summand ? of->summand : of->result,
                             cursor_mask(at, true, true), NULL);
  if (!at->tile) {
    pass_on(at, x, 0);
    return;
  }
  total held = at->tile[cache_offset(at, PLACE_REGISTERS)->constant];
  total one = {{x}};
  if (of->plans & BY_WELFORD)
    one = (total){{build_real(b, x->type.dtype, 1), x, build_real(b, x->type.dtype, 0)}};
  assign_total(b, of, held,
               of->summand ? merged_if(b, of, cursor_mask(at, false, true), held, one) : one);
}

/* An infinite sample leaves a mean that is not finite, and makes this NaN, as two passes do. */
static value *sum_of_squares(builder *b, total x) {
  return build_binary(b, ALU_ADD, x.parts[SQUARES],
                      build_binary(b, ALU_SUB, x.parts[MEAN], x.parts[MEAN]));
}

static void drain_register(const stage_cursor *at) {
  builder *b = at->launch->b;
  const stage *of = at->of;
  total x = at->tile[cache_offset(at, PLACE_REGISTERS)->constant];
  if (b->lane && LAST(of->loops.loops).reduces) x = across_lanes(b, of, x);
  x = across_threads(at, x);
  pass_on(at, of->plans & BY_WELFORD ? sum_of_squares(b, x) : x.parts[0],
          of->cache_depth[PLACE_REGISTERS]);
}

static void drain_shared(const stage_cursor *at) {
  builder *b = at->launch->b;
  value *loaded = build_load(b, shared_cache(at), cache_offset(at, PLACE_SHARED), storing_mask(at));
  pass_on(at, from_memory(b, loaded, total_dtype(at->of)), at->of->cache_depth[PLACE_SHARED]);
}

void finish_point(const stage_cursor *at) {
  switch (at->task) {
    case TASK_COMPUTE: compute_point(at); return;
    case TASK_DRAIN_REGISTERS: drain_register(at); return;
    case TASK_DRAIN_SHARED: drain_shared(at); return;
  }
}
