/* Writes out a stage's loops. At each depth, in this order:
 *
 *   branch on the guards that are decided, or that hold for a whole tile
 *   compute the stages that are placed here, and prefetch
 *   open the caches that start here; run the next loop; drain them */
#include "kernel/emitter.h"
#include "kernel/stage_cursor.h"

static void enter_depth(stage_cursor at, int depth);
static void compute_stage(stage_cursor at);

static const loop *loop_at(const stage_cursor *at, int depth) {
  return &at->of->loops.loops.items[depth];
}

static void barrier(const stage_cursor *at) {
  if (at->launch->has_barriers) build_sync(at->launch->b, SYNC_BARRIER, SCOPE_BLOCK);
}

/* ---- Guards */

/* The counters in a guard that take several values from a depth inwards, or within the block. */
static expr_list running_counters(const stage_cursor *at, int depth) {
  arena *memory = at->launch->b->memory;
  expr_list running = {0};
  for (int i = 0; i < at->of->loops.loops.count; i++) {
    mapping kind = loop_at(at, i)->mapping;
    if (kind == TO_VECTOR || (i >= depth && kind != TO_BLOCK && kind != TO_THREAD))
      PUSH(memory, running, loop_at(at, i)->counter);
  }
  if (!at->launch->has_barriers) return running;
  PUSH(memory, running, at->launch->thread);
  for (const stage *in = at->of; in; in = in->site ? in->site->owner : NULL) {
    FOR_EACH (next, in->loops.loops) {
      if (next->mapping == TO_THREAD) PUSH(memory, running, next->counter);
    }
  }
  return running;
}

/* Work may be left out for it, if all that the work would do is masked: a total must still be
 * stored, and a register must still be defined. */
static bool may_branch_on(const stage_cursor *at, const expr *guard) {
  if (at->of->place == PLACE_REGISTERS) return false;
  return !guard_reduces(at->of, guard) || (at->tile && at->task == TASK_COMPUTE);
}

typedef struct guard_range {
  const expr *least, *most; /* NULL if unknown */
  bool spans_serial_loop;
} guard_range;

static guard_range range_of(const stage_cursor *at, const expr *guard, int depth) {
  if (!may_branch_on(at, guard)) return (guard_range){0};
  expr_list running = running_counters(at, depth);
  guard = cursor_index(at, guard);
  guard_range range = {index_bound(guard, running, false),
                       .most = index_bound(guard, running, true)};
  for (int i = depth; i < at->of->loops.loops.count; i++) {
    const loop *next = loop_at(at, i);
    range.spans_serial_loop |= next->mapping == TO_SERIAL && expr_uses(guard, next->counter);
  }
  return range;
}

/* Ends a loop where a guard starts to fail for all that is inside it. */
static const expr *clip_trips(stage_cursor *at, int depth) {
  builder *b = at->launch->b;
  const loop *clipped = loop_at(at, depth);
  const expr *trips = clipped->extent;
  expr_list left = {0};
  FOR_EACH (guard, at->guards) {
    guard_range range = range_of(at, *guard, depth + 1);
    const expr *step = range.most ? expr_stride(range.most, clipped->counter) : NULL;
    bool clips = step && expr_is_constant(step) && step->constant < 0;
    if (clips) {
      const expr *room = expr_substitute(range.most, clipped->counter, build_number(b, 0));
      trips = expr_min(trips, expr_plus(expr_over(room, -step->constant), 1));
    }
    if (!clips || range.least != range.most) PUSH(b->memory, left, *guard);
  }
  at->guards = left;
  return trips;
}

/* ---- Loops */

static bool grows_tree(const stage_cursor *at, int depth) {
  return at->of->plans & BY_TREE && at->tile && at->task == TASK_COMPUTE &&
         loop_at(at, depth)->reduces;
}

/* In a tree, each half of the trips has totals of its own. */
static void unroll_trips(const stage_cursor *at, int depth, int64_t first, int64_t end) {
  charge_work(at->launch);
  if (end - first == 1) {
    enter_depth(cursor_pinned(*at, loop_at(at, depth)->counter, build_number(at->launch->b, first)),
                depth + 1);
    return;
  }
  int64_t cuts[] = {first, first + (end - first) / 2, end};
  for (int half = 0; half < 2 && end > first; half++) {
    stage_cursor inner = *at;
    bool is_branch = grows_tree(at, depth) && cuts[half + 1] - cuts[half] > 1;
    if (is_branch) inner.tile = create_tile(at);
    unroll_trips(&inner, depth, cuts[half], cuts[half + 1]);
    if (is_branch) merge_tile(at, inner.tile);
  }
}

static bool reduces_further_in(const stage_cursor *at, int depth) {
  while (++depth < at->of->loops.loops.count) {
    const loop *next = loop_at(at, depth);
    if (next->reduces && (next->mapping == TO_SERIAL || next->mapping == TO_UNROLLED)) return true;
  }
  return false;
}

static bool is_placed_at(const stage_cursor *at, const named_loop *site, int depth) {
  return at->task == TASK_COMPUTE && site && site->owner == at->of &&
         site->counter == loop_at(at, depth)->counter;
}

/* Computes a pipelined stage for some trip of its site, if there is such a trip. */
static void fill_slot(const stage_cursor *at, const stage *filled, const expr *trip) {
  const expr *counter = filled->site->counter;
  stage_cursor ahead = cursor_pinned(*at, counter, trip);
  ahead.of = filled;
  build_if(at->launch->b, expr_less(trip, counter->limit));
  compute_stage(ahead);
  build_end(at->launch->b);
}

/* The fewest slots among the pipelines of a loop that copy in the background; 0 if none does. */
static int background_slots(const stage_cursor *at, int depth) {
  int fewest = 0;
  FOR_EACH (next, at->of->owner->stages) {
    if (!is_placed_at(at, (*next)->site, depth)) continue;
    if (is_copied_in_background(*next, at->launch->b->code->machine))
      fewest = fewest ? (int)smaller(fewest, (*next)->slots) : (*next)->slots;
  }
  return fewest;
}

/* Does the filling of the trips before the first. Each trip's copies are one batch. */
static void prime_pipelines(const stage_cursor *at, int depth) {
  builder *b = at->launch->b;
  int most_slots = 1;
  FOR_EACH (next, at->of->owner->stages) {
    if (is_placed_at(at, (*next)->site, depth))
      most_slots = (int)larger(most_slots, (*next)->slots);
  }
  if (most_slots > 1) barrier(at);
  for (int trip = 1 - most_slots; trip < 0; trip++) {
    FOR_EACH (next, at->of->owner->stages) {
      int filled = trip + (*next)->slots - 1;
      if (is_placed_at(at, (*next)->site, depth) && filled >= 0)
        fill_slot(at, *next, build_number(b, filled));
    }
    if (background_slots(at, depth)) build_effect(b, INTRINSIC_COMMIT_COPIES, 0, NULL, 0);
  }
}

/* A loop that ends early leaves copies under way, which must land before their slots are reused. */
static void run_serial_loop(stage_cursor at, int depth) {
  builder *b = at.launch->b;
  prime_pipelines(&at, depth);
  build_range_over(b, loop_at(&at, depth)->counter, clip_trips(&at, depth), 0);
  stage_cursor inner = at;
  if (grows_tree(&at, depth) && reduces_further_in(&at, depth)) inner.tile = create_tile(&at);
  enter_depth(inner, depth + 1);
  if (inner.tile != at.tile) merge_tile(&at, inner.tile);
  build_end(b);
  if (background_slots(&at, depth)) build_effect(b, INTRINSIC_AWAIT_COPIES, 0, NULL, 0);
}

static void run_loop(const stage_cursor *at, int depth) {
  const loop *next = depth < at->of->loops.loops.count ? loop_at(at, depth) : NULL;
  bool runs = next && (at->task == TASK_COMPUTE || !next->reduces);
  if (!next) {
    finish_point(at);
  } else if (runs && next->mapping == TO_UNROLLED) {
    unroll_trips(at, depth, 0, next->extent->constant);
  } else if (runs && next->mapping == TO_SERIAL) {
    run_serial_loop(*at, depth);
  } else {
    enter_depth(*at, depth + 1);
  }
}

static void run_in_caches(stage_cursor at, int depth) {
  const int *depths = at.of->cache_depth;
  if (at.task == TASK_COMPUTE && depth == depths[PLACE_SHARED] && !at.is_staged) {
    stage_cursor inside = at;
    inside.is_staged = true;
    run_in_caches(inside, depth);
    at.task = TASK_DRAIN_SHARED;
  } else if (at.task == TASK_COMPUTE && depth == depths[PLACE_REGISTERS]) {
    at.tile = create_tile(&at);
    run_loop(&at, depth);
    at.task = TASK_DRAIN_REGISTERS;
  }
  run_loop(&at, depth);
}

/* ---- What is placed in a loop */

static void prefetch_box(const stage_cursor *outside, const prefetch *wish) {
  enum { LINE_BYTES = 64 };
  builder *b = outside->launch->b;
  const expr *counter = wish->loop->counter;
  stage_cursor at = cursor_pinned(*outside, counter, expr_plus(counter, wish->distance));
  position element = wish->ahead.origin;
  for (int axis = 0; axis < element.rank; axis++) {
    int64_t step = axis == element.rank - 1 ? LINE_BYTES / dtype_bytes(wish->source->dtype) : 1;
    const expr *line = build_range(b, "line", expr_ceil_over(wish->ahead.dims.dims[axis], step));
    element.dims[axis] = expr_tiled(line, step, element.dims[axis]);
  }
  build_prefetch(b, at.launch->memories[stage_number(wish->source)],
                 element_offset(&at, wish->source, &element));
  for (int axis = 0; axis < element.rank; axis++) build_end(b);
}

/* One barrier keeps the last trip's readers ahead of this trip's writers, and another keeps these
 * ahead of their own readers. A pipeline's readers are a trip behind, and need only the first. */
static void compute_placed(stage_cursor *at, int depth) {
  builder *b = at->launch->b;
  bool has_waited = false, must_wait = false;
  int slots = background_slots(at, depth);
  if (slots) build_effect(b, INTRINSIC_AWAIT_COPIES, slots - 2, NULL, 0);
  FOR_EACH (next, at->of->owner->stages) {
    const stage *placed = *next;
    if (!is_placed_at(at, placed->site, depth)) continue;
    stage_cursor inner = *at;
    inner.of = placed;
    inner.registers = NULL;
    if (placed->place == PLACE_REGISTERS) {
      inner.registers = NEW_ARRAY(b->memory, value *, box_slot_elements(placed));
    } else if (!has_waited) {
      barrier(at);
      has_waited = true;
    }
    if (placed->slots > 1) {
      fill_slot(&inner, placed, expr_plus(placed->site->counter, placed->slots - 1));
    } else {
      compute_stage(inner);
      must_wait |= placed->place == PLACE_SHARED;
    }
    if (must_wait && placed->feeds_sibling) barrier(at);
    must_wait &= !placed->feeds_sibling;
    at->ready = arena_copy(b->memory, &(ready_stage){placed, inner.registers, at->ready},
                           sizeof(ready_stage));
  }
  if (slots) build_effect(b, INTRINSIC_COMMIT_COPIES, 0, NULL, 0);
  if (must_wait) barrier(at);
  FOR_EACH (wish, at->of->prefetches) {
    if (is_placed_at(at, wish->loop, depth)) prefetch_box(at, wish);
  }
}

static void run_depth(stage_cursor at, int depth) {
  if (depth > 0) compute_placed(&at, depth - 1);
  run_in_caches(at, depth);
}

static bool feeds_pipeline(const stage_cursor *at, int depth) {
  FOR_EACH (next, at->of->owner->stages) {
    if (depth > 0 && (*next)->slots > 1 && is_placed_at(at, (*next)->site, depth - 1)) return true;
  }
  return false;
}

/* A trip that fills a pipeline does so for a later one, and so is never left out. */
static void enter_depth(stage_cursor at, int depth) {
  builder *b = at.launch->b;
  const expr *is_needed = NULL, *is_whole = NULL;
  expr_list if_whole = {0}, if_ragged = {0};
  FOR_EACH (guard, at.guards) {
    guard_range range = range_of(&at, *guard, depth);
    if (range.least && range.least == range.most && !feeds_pipeline(&at, depth)) {
      is_needed = expr_both(is_needed, expr_nonnegative(range.least));
      continue;
    }
    const expr *holds = range.least ? expr_nonnegative(range.least) : build_number(b, -1);
    if (!holds) continue;
    PUSH(b->memory, if_ragged, *guard);
    if (at.is_ragged || range.spans_serial_loop || expr_never(holds)) {
      PUSH(b->memory, if_whole, *guard);
    } else {
      is_whole = expr_both(is_whole, holds);
    }
  }
  if (expr_never(is_needed)) return;
  build_if(b, is_needed);
  build_if(b, is_whole);
  at.guards = if_whole;
  if (!expr_never(is_whole)) run_depth(at, depth);
  build_else(b);
  at.guards = if_ragged;
  at.is_ragged = true;
  if (is_whole) run_depth(at, depth);
  build_end(b);
  build_end(b);
}

/* ---- Stages */

/* Takes the stage, the pins and what is ready from the cursor. */
static void compute_stage(stage_cursor outside) {
  builder *b = outside.launch->b;
  const stage *of = outside.of;
  stage_cursor at = {outside.launch, of,
                     TASK_COMPUTE,   outside.pinned,
                     outside.ready,  .registers = outside.registers};
  FOR_EACH (guard, of->loops.guards) PUSH(b->memory, at.guards, *guard);
  const expr *has_work = expr_less(at.launch->thread, build_number(b, stage_threads(of)));
  if (has_work && of->place != PLACE_REGISTERS) PUSH(b->memory, at.guards, has_work);
  const expr *lane = b->lane;
  bool has_lanes = of->loops.loops.count && LAST(of->loops.loops).mapping == TO_VECTOR;
  builder_use_lane(b, has_lanes ? LAST(of->loops.loops).counter : NULL);
  enter_depth(at, 0);
  builder_use_lane(b, lane);
}

static bool threads_meet(const stage *of) {
  FOR_EACH (next, of->loops.loops) {
    if (next->reduces && next->mapping == TO_THREAD) return true;
  }
  return of->place == PLACE_SHARED;
}

void generate_stage(builder *b, const stage *launched, value **memories) {
  const definition *whole = launched->owner;
  int threads = (int)stage_block_threads(launched);
  const expr *blocks = nest_extent(&launched->loops, whole->exprs, TO_BLOCK);
  define_counters(b, &launched->loops, TO_BLOCK, build_block_index(b, blocks));
  stage_launch launch = {b, memories, build_thread_index(b, threads), threads_meet(launched),
                         .scratch = {.memory = b->memory}};
  define_counters(b, &launched->loops, TO_THREAD, launch.thread);
  for (int number = 0; number < whole->stages.count; number++) {
    const stage *next = whole->stages.items[number];
    if (!next->site || stage_root(next) != launched) continue;
    define_counters(b, &next->loops, TO_THREAD, launch.thread);
    launch.has_barriers |= threads_meet(next);
    if (next->place == PLACE_SHARED)
      memories[number] = claim_shared(b, "box", next->dtype, box_slot_elements(next) * next->slots);
  }
  launch.has_barriers &= threads > 1;
  compute_stage((stage_cursor){&launch, .of = launched});
}
