/* The generator for all but products: it writes out the plan's loop nest.
 *
 *   for each row (the normal loops):
 *     in as few passes as they need: accumulate the reductions; combine across lanes and threads
 *     store what there is one of for the row
 *     along the row: store what there is one of for each element
 *
 * A map is the case of rows that are one element long. */
#include "kernel/rows.h"

typedef struct running {
  const node *reduction;
  value *accumulator;
  int64_t trip; /* of the interleaved loop */
} running;

/* A place partway into the loops. */
typedef struct cursor cursor;
struct cursor {
  emitter *e;
  const expr *thread;
  scratch scratch; /* for what the plan keeps, interleaves or transposes */
  position point;
  expr_list guards; /* those that nothing has enforced yet */
  const expr *mask; /* for every access from here on */
  bool must_mask;   /* instead of branching, since other threads or later passes depend on this */
  void (*leaf)(const cursor *at);
  LIST(running) totals; /* those that the leaf adds to */
  bool looks_ahead;     /* the leaf also fetches the next row */
};

static const nest *loops_of(const cursor *at) {
  return &at->e->plan->loops;
}

static const loop *interleaved_loop(const cursor *at) {
  FOR_EACH (next, loops_of(at)->loops) {
    if (next->mapping == TO_INTERLEAVED) return next;
  }
  return NULL;
}

/* An interleaved loop is run by the totals, or by reduce_row. */
static bool is_run_in_order(const cursor *at, const loop *next) {
  if (next->mapping == TO_INTERLEAVED) return next->reduces && at->totals.count == 0;
  return next->mapping == TO_SERIAL || next->mapping == TO_UNROLLED;
}

static bool uses_reducing_loop(const cursor *at, const expr *index) {
  FOR_EACH (next, loops_of(at)->loops) {
    if (next->reduces && expr_uses(index, next->counter)) return true;
  }
  return false;
}

/* The same place with a counter fixed; with NULL for both, a plain copy. */
static cursor with_counter(const cursor *from, const expr *counter, const expr *number) {
  cursor at = *from;
  at.guards = (expr_list){0};
  FOR_EACH (guard, from->guards)
    PUSH(at.e->b->memory, at.guards, expr_substitute(*guard, counter, number));
  for (int axis = 0; axis < at.point.rank; axis++) {
    at.point.dims[axis] = expr_substitute(at.point.dims[axis], counter, number);
  }
  return at;
}

/* ---- Loops */

static void run_leaf(void *state, const expr *mask) {
  cursor at = *(const cursor *)state;
  at.mask = expr_both(at.mask, mask);
  at.leaf(&at);
}

static void enforce_guards(cursor *at, bool reducing) {
  const expr *all = NULL;
  FOR_EACH (guard, at->guards) {
    if (!reducing && uses_reducing_loop(at, *guard)) continue;
    all = expr_both(all, expr_nonnegative(*guard));
    *guard = NULL;
  }
  if (at->must_mask) {
    run_leaf(at, all);
  } else {
    build_whole_or_masked(at->e->b, all, run_leaf, at);
  }
}

/* Ends a loop early for each guard that is known by then, and that fails from some trip on. */
static const expr *clip_trips(cursor *at, const loop *clipped) {
  const expr *trips = clipped->extent;
  FOR_EACH (guard, at->guards) {
    const expr *step = *guard ? expr_stride(*guard, clipped->counter) : NULL;
    bool can_clip =
        step && expr_is_constant(step) && step->constant < 0 && !expr_uses(*guard, at->e->b->lane);
    for (const loop *inner = clipped; inner++ != &LAST(loops_of(at)->loops);) {
      can_clip &= !is_run_in_order(at, inner) || !expr_uses(*guard, inner->counter);
    }
    if (!can_clip) continue;
    const expr *room = expr_substitute(*guard, clipped->counter, build_number(at->e->b, 0));
    trips = expr_min(trips, expr_plus(expr_over(room, -step->constant), 1));
    *guard = NULL;
  }
  return trips;
}

/* Leaves a square of the plan's transposed read in scratch memory, with one row for each trip. */
static void transpose_square(const cursor *at) {
  emitter *e = at->e;
  builder *b = e->b;
  const crossing *read = &e->plan->transposed;
  value *memory = e->reads[kernel_find_read(e->group, read->value) - e->group->reads.items];
  const expr *exists = NULL;
  FOR_EACH (guard, loops_of(at)->guards) exists = expr_both(exists, expr_nonnegative(*guard));
  value *square[MAX_LANES];
  for (int i = 0; i < b->lanes; i++) {
    const expr *index = expr_substitute(index_in_lane(b, read->offset, i), read->counter, b->lane);
    const expr *guard = expr_substitute(guard_in_lane(b, exists, i), read->counter, b->lane);
    square[i] = build_splat(b, build_load(b, memory, index, guard), b->lanes);
  }
  build_transpose(b, square);
  for (int i = 0; i < b->lanes; i++) {
    scratch_store(b, at->scratch, build_number(b, i), b->lane, square[i]);
  }
}

enum { SHORT_LOOP = 4 };
static void run_loops(const cursor *outside, int first, bool reducing);

/* Where threads share a long row that ends in a ragged vector, only each thread's last trip needs a
 * mask. Returns false if the loop is not of that kind. */
static bool run_ragged_row(const cursor *outside, int place) {
  builder *b = outside->e->b;
  const loop *along = &loops_of(outside)->loops.items[place];
  if (!along->reduces || !(outside->e->plan->reduction & (ACROSS_WARP | ACROSS_BLOCK)))
    return false;
  cursor whole = with_counter(outside, NULL, NULL);
  bool is_ragged = false;
  FOR_EACH (guard, whole.guards) {
    if (!*guard || !expr_uses(*guard, b->lane)) continue;
    const expr *step = expr_stride(*guard, along->counter);
    if (!step || !expr_is_constant(step) || step->constant > -b->lanes) return false;
    *guard = index_in_lane(b, *guard, b->lanes - 1);
    is_ragged = true;
  }
  if (!is_ragged) return false;
  const expr *trips = expr_at_least(clip_trips(&whole, along), 0);
  build_range_over(b, along->counter, trips, SHORT_LOOP);
  run_loops(&whole, place + 1, true);
  build_end(b);
  cursor last = with_counter(outside, along->counter, trips);
  run_loops(&last, place + 1, true);
  return true;
}

/* Runs the leaf inside the loops of one kind, from loop `first` on. */
static void run_loops(const cursor *outside, int first, bool reducing) {
  builder *b = outside->e->b;
  const nest *all = loops_of(outside);
  while (first < all->loops.count && (all->loops.items[first].reduces != reducing ||
                                      !is_run_in_order(outside, &all->loops.items[first]))) {
    first++;
  }
  cursor at = with_counter(outside, NULL, NULL);
  if (first == all->loops.count) {
    enforce_guards(&at, reducing);
    return;
  }
  const loop *next = &all->loops.items[first];
  const crossing *read = &at.e->plan->transposed;
  bool is_unit = expr_is(next->extent, 1) && !read->value;
  if (next->mapping == TO_UNROLLED || is_unit) {
    for (int64_t trip = 0; trip < next->extent->constant; trip++) {
      at = with_counter(outside, next->counter, build_number(b, trip));
      at.must_mask |= next->mapping == TO_UNROLLED;
      run_loops(&at, first + 1, reducing);
    }
    return;
  }
  if (run_ragged_row(outside, first)) return;
  const expr *trips = reducing || !at.must_mask ? clip_trips(&at, next) : next->extent;
  bool is_short = reducing && expr_is_constant(trips) && trips->constant <= SHORT_LOOP &&
                  !b->code->machine->vector_bytes;
  if (next->counter == read->counter) transpose_square(&at);
  build_range_over(b, next->counter, trips, is_short ? SHORT_LOOP : 0);
  if (next->counter == read->counter)
    emitter_give(at.e, read->value, scratch_load(b, at.scratch, next->counter, b->lane, NULL));
  run_loops(&at, first + 1, reducing);
  build_end(b);
}

static void run_along_row(cursor at, void (*leaf)(const cursor *)) {
  at.leaf = leaf;
  run_loops(&at, 0, true);
}

/* ---- Reductions */

static alu_op operation_of(const node *reduction) {
  return reduction->op == OP_SCAN ? reduction->as.scan.alu : reduction->as.reduce.alu;
}

static const expr *kept_place(const position *point) {
  return point->dims[point->rank - 1];
}

/* Later passes find their row in the cache, and leave memory free to bring the next. The longest
 * does that: a softmax's exponentials, or else the stores. */
static bool fetches_next_row(const cursor *at) {
  return at->e->plan->is_streamed && at->point.rank > 1 && at->e->plan->reduction;
}

static void prefetch_next_row(const cursor *at, const position *point) {
  position next = position_in_lane(at->e->b, point, 0);
  next.dims[next.rank - 2] = expr_plus(next.dims[next.rank - 2], 1);
  prefetch_element(at->e, at->e->group->anchor->inputs[0], &next);
}

static void accumulate(const cursor *at) {
  builder *b = at->e->b;
  const loop *woven = interleaved_loop(at);
  FOR_EACH (total, at->totals) {
    const node *operand = total->reduction->inputs[0];
    position point =
        with_counter(at, woven ? woven->counter : NULL, build_number(b, total->trip)).point;
    value *element = evaluate(at->e, operand, &point, at->mask);
    if (operand == at->e->plan->kept)
      scratch_store(b, at->scratch, build_number(b, 0), kept_place(&point), element);
    if (at->looks_ahead && total->trip * b->lanes % 16 == 0) prefetch_next_row(at, &point);
    value *sum = build_binary(b, operation_of(total->reduction), total->accumulator, element);
    if (uses_reducing_loop(at, at->mask)) {
      sum = build_where(b, build_condition(b, at->mask), sum, total->accumulator);
    }
    build_assign(b, total->accumulator, sum);
  }
}

/* Each of `count` threads, `step` apart, gets the total of all of them, added in one order. */
static value *combine_in_shared(const cursor *at, alu_op alu, value *x, int64_t step,
                                int64_t count) {
  builder *b = at->e->b;
  tn_dtype dtype = x->type.dtype;
  int lanes = x->type.lanes;
  scratch partials = {
      build_shared(b, "partials", memory_dtype(dtype), (int64_t)b->code->threads * lanes), lanes};
  const expr *lane = lanes > 1 ? b->lane : build_number(b, 0);
  scratch_store(b, partials, at->thread, lane, to_memory(b, x, dtype));
  build_sync(b, SYNC_BARRIER, SCOPE_BLOCK);
  const expr *rank = expr_modulo(expr_over(at->thread, step), count);
  const expr *leader = expr_sub(at->thread, expr_times(rank, step));
  value *total = NULL;
  for (int64_t other = 0; other < count; other++) {
    value *part = from_memory(
        b, scratch_load(b, partials, expr_plus(leader, other * step), lane, NULL), dtype);
    total = total ? build_binary(b, alu, total, part) : part;
  }
  return total;
}

static value *combine(const cursor *at, const running *total, int64_t trips) {
  enum { MOST_PARTIALS = 16 };
  builder *b = at->e->b;
  alu_op alu = operation_of(total->reduction);
  value *x = total->accumulator;
  for (int64_t trip = 1; trip < trips; trip++) x = build_binary(b, alu, x, total[trip].accumulator);
  int how = at->e->plan->reduction;
  if (how & ACROSS_LANES) x = build_lane_reduction(b, alu, x);
  int64_t stride = b->code->threads;
  FOR_EACH (next, loops_of(at)->loops) {
    if (next->mapping != TO_THREAD) continue;
    int64_t span = stride;
    stride /= next->extent->constant;
    if (!next->reduces) continue;
    int64_t distance = stride;
    if (how & ACROSS_WARP) distance = larger(stride, smaller(span, b->code->machine->warp_size));
    x = build_across_warp(b, alu, x, stride, distance);
    for (; distance < span; distance *= MOST_PARTIALS) {
      x = combine_in_shared(at, alu, x, distance, smaller(span / distance, MOST_PARTIALS));
    }
  }
  return x;
}

static void start_reduction(cursor *pass, const node *reduction, int64_t trip) {
  builder *b = pass->e->b;
  value_type type = {dtype_widened(reduction->dtype), b->lanes};
  value *identity = build_constant(b, type, alu_identity(operation_of(reduction), type.dtype));
  PUSH(b->memory, pass->totals, (running){reduction, build_accumulator(b, "acc", identity), trip});
}

/* ---- Rows */

static bool is_written_per_element(const kernel *group, const binding *write) {
  for (int axis = 0; axis < group->counters.rank; axis++) {
    for (int i = 0; (group->reduced & AXIS(axis)) && i < write->at.rank; i++) {
      if (expr_uses(write->at.dims[i], group->counters.dims[axis])) return true;
    }
  }
  return false;
}

static void write_elements(const cursor *at) {
  const kernel *group = at->e->group;
  const node *kept = at->e->plan->kept;
  if (kept) {
    emitter_give(at->e, kept,
                 scratch_load(at->e->b, at->scratch, build_number(at->e->b, 0),
                              kept_place(&at->point), NULL));
  } else if (fetches_next_row(at)) {
    prefetch_next_row(at, &at->point);
  }
  for (int i = 0; i < group->writes.count; i++) {
    if (is_written_per_element(group, &group->writes.items[i]))
      write_one(at->e, i, &at->point, at->mask);
  }
}

/* Of the threads that share a row, the first stores. */
static const expr *is_first_in_row(const cursor *at) {
  const expr *condition = NULL;
  FOR_EACH (next, loops_of(at)->loops) {
    if (next->reduces && next->mapping == TO_THREAD)
      condition = expr_both(condition, expr_times(next->counter, -1));
  }
  return condition;
}

static bool is_listed(node_list list, const node *x) {
  FOR_EACH (next, list) {
    if (*next == x) return true;
  }
  return false;
}

/* For each of the group's nodes, how many passes along the row must come before it. */
static const int *count_passes(const emitter *e, int *most) {
  node_list nodes = e->group->nodes;
  int *passes = NEW_ARRAY(e->b->memory, int, nodes.count);
  table known = {.memory = e->b->memory};
  for (int n = 0; n < nodes.count; n++) {
    const node *x = nodes.items[n];
    for (int i = 0; i < x->input_count; i++) {
      const int *before = table_find(&known, &x->inputs[i]->id, sizeof(int));
      if (before) passes[n] = (int)larger(passes[n], *before);
    }
    passes[n] += x->op == OP_REDUCE;
    *most = (int)larger(*most, passes[n]);
    *table_place(&known, &x->id, sizeof(int)) = &passes[n];
  }
  return passes;
}

/* Rows that were reduced side by side are finished one by one, in a loop that this leaves open. */
static void take_turns(const cursor *pass, const loop *woven) {
  builder *b = pass->e->b;
  for (int i = 0; i < pass->totals.count; i++)
    scratch_store(b, pass->scratch, build_number(b, i), b->lane, pass->totals.items[i].accumulator);
  build_range_over(b, woven->counter, woven->extent, 0);
  for (int i = 0; i < pass->totals.count; i += (int)woven->extent->constant) {
    value *total = scratch_load(b, pass->scratch, expr_plus(woven->counter, i), b->lane, NULL);
    emitter_give(pass->e, pass->totals.items[i].reduction, total);
  }
}

/* One pass, for all the reductions that are ready for it. Returns the cursor with their totals. */
static cursor accumulate_pass(cursor pass, const int *passes, int number) {
  emitter *e = pass.e;
  node_list nodes = e->group->nodes;
  const loop *woven = interleaved_loop(&pass);
  int trips = woven ? (int)woven->extent->constant : 1;
  for (int n = 0; n < nodes.count; n++) {
    for (int trip = 0; trip < trips && passes[n] == number && nodes.items[n]->op == OP_REDUCE;
         trip++)
      start_reduction(&pass, nodes.items[n], trip);
  }
  pass.looks_ahead = number == 2 && e->plan->kept && fetches_next_row(&pass);
  run_along_row(pass, accumulate);
  return pass;
}

/* A pass, and then what follows from it for a row. */
static void run_pass(const cursor *at, const position *row, const int *passes, int number) {
  emitter *e = at->e;
  node_list nodes = e->group->nodes;
  const loop *woven = interleaved_loop(at);
  int trips = woven ? (int)woven->extent->constant : 1;
  cursor pass = accumulate_pass(*at, passes, number);
  if (woven && !woven->reduces) {
    take_turns(&pass, woven);
    return;
  }
  for (int i = 0; i < pass.totals.count; i += trips)
    emitter_give(e, pass.totals.items[i].reduction, combine(&pass, &pass.totals.items[i], trips));
  for (int n = 0; n < nodes.count; n++) {
    const node *x = nodes.items[n];
    if (passes[n] != number || x->op == OP_REDUCE || !is_listed(e->group->per_row, x)) continue;
    emitter_give(e, x, NULL);
    emitter_give(e, x, evaluate(e, x, row, pass.mask));
  }
}

static position row_at(const cursor *at) {
  position row = at->point;
  for (int axis = 0; axis < row.rank; axis++) {
    if (at->e->group->reduced & AXIS(axis)) row.dims[axis] = build_number(at->e->b, 0);
  }
  return row;
}

/* On a GPU, rows that were reduced side by side are finished in registers. They have one reduction,
 * and nothing to store for each element. */
static void reduce_strip(const cursor *at, const loop *woven, const int *passes) {
  cursor pass = accumulate_pass(*at, passes, 1);
  FOR_EACH (total, pass.totals) {
    cursor own = with_counter(at, woven->counter, build_number(at->e->b, total->trip));
    position row = row_at(&own);
    write_results(at->e, total->accumulator, &row, at->mask);
  }
}

static void reduce_row(const cursor *at) {
  emitter *e = at->e;
  position row = row_at(at);
  int pass_count = 0;
  const int *passes = count_passes(e, &pass_count);
  if (interleaved_loop(at) && e->b->code->machine->warp_size) {
    reduce_strip(at, interleaved_loop(at), passes);
    return;
  }
  for (int number = 1; number <= pass_count; number++) run_pass(at, &row, passes, number);
  bool writes_elements = false;
  for (int i = 0; i < e->group->writes.count; i++) {
    if (is_written_per_element(e->group, &e->group->writes.items[i])) {
      writes_elements = true;
    } else {
      write_one(e, i, &row, expr_both(at->mask, is_first_in_row(at)));
    }
  }
  if (writes_elements) run_along_row(*at, write_elements);
  if (interleaved_loop(at) && !interleaved_loop(at)->reduces) build_end(e->b);
}

static void scan_element(const cursor *at) {
  accumulate(at);
  write_results(at->e, build_snapshot(at->e->b, at->totals.items[0].accumulator), &at->point,
                at->mask);
}

/* Long arithmetic fills the processor's window, so it would not look far enough ahead by itself. */
static void prefetch_further_on(const cursor *at) {
  enum { ELEMENTS_AHEAD = 512 };
  const binding *write = &at->e->group->writes.items[0];
  position ahead = position_in_lane(at->e->b, &at->point, 0);
  ahead.dims[ahead.rank - 1] = expr_plus(ahead.dims[ahead.rank - 1], ELEMENTS_AHEAD);
  ahead = position_substitute(&write->at, &at->e->group->counters, &ahead);
  prefetch_element(at->e, write->value, &ahead);
}

static void do_row(const cursor *at) {
  const node *anchor = at->e->group->anchor;
  if (!anchor && at->e->plan->is_streamed && at->e->b->lane && !at->mask) prefetch_further_on(at);
  if (!anchor || anchor->op == OP_REDUCE) {
    reduce_row(at);
  } else if (anchor->op == OP_SCAN) {
    cursor pass = *at;
    start_reduction(&pass, anchor, 0);
    run_along_row(pass, scan_element);
  } else {
    (anchor->op == OP_SORT ? sort_row : scatter_row)(at->e, &at->point, at->mask);
  }
}

void define_counters(builder *b, const nest *all, mapping which, const expr *index) {
  for (int i = all->loops.count - 1; i >= 0; i--) {
    const loop *next = &all->loops.items[i];
    if (next->mapping != which) continue;
    build_define(b, next->counter, expr_mod(index, next->extent));
    index = expr_div(index, next->extent);
  }
}

void generate_nest(emitter *e) {
  builder *b = e->b;
  const nest *all = &e->plan->loops;
  define_counters(b, all, TO_BLOCK,
                  build_block_index(b, nest_extent(all, b->code->exprs, TO_BLOCK)));
  const expr *thread =
      build_thread_index(b, (int)nest_extent(all, b->code->exprs, TO_THREAD)->constant);
  define_counters(b, all, TO_THREAD, thread);
  FOR_EACH (next, all->loops) {
    if (next->mapping == TO_VECTOR) builder_use_lane(b, next->counter);
  }
  cursor start = {e,
                  thread,
                  declare_scratch(e, "staged"),
                  all->point,
                  all->guards,
                  .must_mask = e->plan->reduction & (ACROSS_WARP | ACROSS_BLOCK),
                  .leaf = do_row};
  run_loops(&start, 0, false);
}
