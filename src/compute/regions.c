/* Decides what part of each stage is computed where. A stage with a site computes, in each trip of
 * it, the box that holds all that is read of it during that trip; so readers are arranged first. */
#include "compute/steps.h"

/* ---- Bounds */

static bool uses_any(const expr *index, expr_list counters) {
  FOR_EACH (counter, counters) {
    if (expr_uses(index, *counter)) return true;
  }
  return false;
}

const expr *index_bound(const expr *index, expr_list running, bool is_upper) {
  if (!uses_any(index, running)) return index;
  const expr *zero = expr_constant(index->pool, 0);
  if (index->kind == EXPR_VARIABLE) return is_upper ? expr_plus(index->limit, -1) : zero;
  if (index->kind == EXPR_SUM) {
    const expr *sum = expr_plus(zero, index->constant);
    for (const term *next = index->terms; next != index->terms + index->term_count; next++) {
      const expr *part = index_bound(next->factor, running, is_upper == (next->coefficient > 0));
      if (!part) return NULL;
      sum = expr_add(sum, expr_times(part, next->coefficient));
    }
    return sum;
  }
  const expr *left = index_bound(index->left, running, is_upper);
  const expr *right = index_bound(index->right, running, is_upper);
  if (index->kind == EXPR_MOD && right) return is_upper ? expr_plus(right, -1) : zero;
  if (!left || !right) return NULL;
  if (index->kind == EXPR_DIV) return right == index->right ? expr_div(left, right) : NULL;
  if (index->kind == EXPR_MIN) return expr_min(left, right);
  if (index->kind == EXPR_MAX) return expr_max(left, right);
  bool is_rising = index->left->bounds.min >= 0 && index->right->bounds.min >= 0 &&
                   left->bounds.min >= 0 && right->bounds.min >= 0;
  return is_rising ? expr_mul(left, right) : NULL;
}

/* ---- Sites */

int loop_depth(const named_loop *of) {
  const stage *owner = of->owner;
  for (int depth = 0; depth < owner->loops.loops.count; depth++) {
    const loop *next = &owner->loops.loops.items[depth];
    if (next->counter != of->counter) continue;
    if (next->mapping != TO_VECTOR) return depth;
    raise_error(TN_ERROR_ARGUMENT, "%s.%s is vectorized, so nothing can be placed in it",
                owner->name, of->name);
  }
  raise_error(TN_ERROR_ARGUMENT, "something is placed in the loop %s.%s, so that loop must stay",
              owner->name, of->name);
}

const stage *stage_root(const stage *of) {
  return of->site ? stage_root(of->site->owner) : of;
}

int64_t stage_threads(const stage *of) {
  int64_t count = 1;
  FOR_EACH (next, of->loops.loops) {
    if (next->mapping == TO_THREAD) count = saturating_multiply(count, next->extent->constant);
  }
  return count;
}

int64_t stage_block_threads(const stage *of) {
  int64_t most = stage_threads(stage_root(of));
  FOR_EACH (other, of->owner->stages) {
    if (stage_root(*other) == stage_root(of)) most = larger(most, stage_threads(*other));
  }
  return most;
}

/* Whether a counter has one value through a trip of the site: in the block, or in each thread. */
static bool is_fixed(const expr *counter, const named_loop *site, bool in_each_thread) {
  for (; site; site = site->owner->site) {
    int site_depth = loop_depth(site);
    for (int depth = 0; depth < site->owner->loops.loops.count; depth++) {
      const loop *next = &site->owner->loops.loops.items[depth];
      if (next->counter != counter) continue;
      if (next->mapping == TO_THREAD) return in_each_thread;
      return next->mapping == TO_BLOCK || depth <= site_depth;
    }
  }
  return counter->size_number >= 0;
}

static const expr *bound_reads(formula_list reads, int axis, const named_loop *site,
                               bool in_each_thread, bool is_upper) {
  const expr *all = NULL;
  FOR_EACH (read, reads) {
    const expr *index = (*read)->at.dims[axis];
    expr_list variables = {0}, running = {0};
    expr_collect_variables(index, index->pool->memory, &variables);
    FOR_EACH (next, variables) {
      if (!is_fixed(*next, site, in_each_thread)) PUSH(index->pool->memory, running, *next);
    }
    const expr *bound = index_bound(index, running, is_upper);
    if (!bound) return NULL;
    all = !all ? bound : is_upper ? expr_max(all, bound) : expr_min(all, bound);
  }
  return all;
}

static box find_box(const stage *source, formula_list reads, const named_loop *site,
                    bool in_each_thread) {
  enum { MOST_ELEMENTS = 1 << 24 };
  expr_pool *exprs = source->owner->exprs;
  box found = {.is_cut = false};
  int64_t count = 1;
  for (int axis = 0; axis < source->dims.rank; axis++) {
    const expr *first = bound_reads(reads, axis, site, in_each_thread, false);
    const expr *last = bound_reads(reads, axis, site, in_each_thread, true);
    int64_t length =
        first && last ? saturating_add(expr_sub(last, first)->bounds.max, 1) : INT64_MAX;
    bool is_cut = length > MOST_ELEMENTS ||
                  (!in_each_thread && length / 16 > source->dims.dims[axis]->bounds.max);
    if (is_cut) length = source->dims.dims[axis]->bounds.max;
    found.is_cut |= is_cut;
    shape_append(&found.origin, is_cut ? expr_constant(exprs, 0) : first);
    shape_append(&found.dims, expr_constant(exprs, length));
    count = saturating_multiply(count, length);
  }
  if (count <= MOST_ELEMENTS) return found;
  raise_error(TN_ERROR_ARGUMENT,
              "a trip of %s.%s reads too much of %s, or an amount that depends on the sizes; split "
              "the loops inside it, or choose one further in",
              site->owner->name, site->name, source->name);
}

/* ---- Stages */

/* From here on the stage speaks of its nest's counters. */
static void move_to_loops(stage *of) {
  position point = of->loops.point;
  for (int axis = 0; axis < of->dims.rank && of->site; axis++) {
    const expr *index = point.dims[axis] = expr_add(point.dims[axis], of->held.origin.dims[axis]);
    const expr *ends[] = {expr_nonnegative(index), expr_less(index, of->dims.dims[axis])};
    for (int i = 0; i < COUNT_OF(ends); i++) {
      if (ends[i]) PUSH(of->owner->memory, of->loops.guards, ends[i]);
    }
  }
  of->at = shape_part(&point, 0, of->dims.rank);
  of->result = formula_moved(of->result, &of->axes, &point);
  of->summand = formula_moved(of->summand, &of->axes, &point);
}

static void arrange_within(stage *of, const target *machine) {
  const stage *host = of->site->owner;
  if (host->place == PLACE_NOWHERE) {
    raise_error(TN_ERROR_ARGUMENT, "%s is placed in %s, which is inlined or unused", of->name,
                host->name);
  }
  formula_list reads = {0};
  FOR_EACH (reader, of->owner->stages) {
    formula_list own = stage_reads(*reader, of);
    FOR_EACH (read, own) PUSH(of->owner->memory, reads, *read);
    of->feeds_sibling |= own.count > 0 && *reader != host;
  }
  of->held = find_box(of, reads, of->site, of->place == PLACE_REGISTERS);
  make_nest(of, &of->held.dims, machine);
  move_to_loops(of);
}

static void add_plain_axes(stage *to, const shape *extents) {
  to->is_automatic = true;
  for (int axis = 0; axis < extents->rank; axis++) stage_add_axis(to, "i", extents->dims[axis]);
}

static void add_clearing(stage *of, const target *machine) {
  stage *clearing = of->clearing = NEW(of->owner->memory, stage);
  *clearing =
      (stage){of->owner, of->name, of->dtype, of->dims, of->strides, of->offset, .slots = 1};
  add_plain_axes(clearing, &of->dims);
  clearing->result = formula_cast(formula_real(of->owner->exprs, 0), of->dtype);
  make_nest(clearing, &of->dims, machine);
  move_to_loops(clearing);
}

/* The stage's loops go to a new one, with a total for each block, which the stage then reduces. */
static void split_across_blocks(stage *of, const target *machine) {
  definition *whole = of->owner;
  const expr *count = expr_constant(whole->exprs, 1), *block = expr_constant(whole->exprs, 0);
  FOR_EACH (next, of->loops.loops) {
    if (!next->reduces || next->mapping != TO_BLOCK) continue;
    count = expr_mul(count, next->extent);
    block = expr_add(expr_mul(block, next->extent), next->counter);
  }
  shape dims = {1, {count}};
  shape_extend(&dims, &of->dims, 0, of->dims.rank);
  stage *parts =
      definition_insert(whole, stage_number(of), format_string(whole->memory, "%s_parts", of->name),
                        of->summand->dtype, &dims);
  stage fresh = *parts, old = *of;
  *parts = old;
  parts->result = formula_total(whole->exprs, fresh.dtype);
  move_to_loops(parts);
  position at = {1, {block}};
  shape_extend(&at, &parts->at, 0, old.dims.rank);
  parts->at = at;
  parts->name = fresh.name;
  parts->dtype = fresh.dtype;
  parts->dims = fresh.dims;
  parts->strides = fresh.strides;
  parts->offset = fresh.offset;
  parts->is_output = false;
  FOR_EACH (known, parts->names) (*known)->owner = parts;

  *of = (stage){whole,
                old.name,
                old.dtype,
                old.dims,
                old.strides,
                old.offset,
                old.alignment_bytes,
                .is_output = old.is_output,
                .reducer = old.reducer,
                .slots = 1};
  shape extents = old.dims;
  shape_append(&extents, count);
  add_plain_axes(of, &extents);
  at = (position){1, {of->axes.dims[old.dims.rank]}};
  shape_extend(&at, &of->axes, 0, old.dims.rank);
  position row = shape_part(&old.axes, 0, old.dims.rank);
  of->summand = formula_read(parts, &at);
  of->result = formula_moved(old.result, &row, &of->axes);
  make_nest(of, &of->dims, machine);
}

static void arrange_launched(stage *of, const target *machine) {
  make_nest(of, &of->dims, machine);
  if (of->plans & BY_ATOMIC) add_clearing(of, machine);
  if (of->plans & BY_GRID) split_across_blocks(of, machine);
  move_to_loops(of);
}

static bool is_read(const stage *of) {
  FOR_EACH (reader, of->owner->stages) {
    if (stage_reads(*reader, of).count) return true;
  }
  return false;
}

static void arrange_prefetch(const stage *in, prefetch *wish) {
  formula_list reads = stage_reads(in, wish->source);
  if (!reads.count || wish->source->place != PLACE_GLOBAL || wish->source->bits) {
    raise_error(TN_ERROR_ARGUMENT, "%s cannot be prefetched, as %s does not read it from memory",
                wish->source->name, in->name);
  }
  if (in->loops.loops.items[loop_depth(wish->loop)].mapping != TO_SERIAL) {
    raise_error(TN_ERROR_ARGUMENT, "a prefetch needs %s to be a plain loop", wish->loop->name);
  }
  wish->ahead = find_box(wish->source, reads, wish->loop, true);
}

static void check_pipeline(const stage *of) {
  if (of->place == PLACE_SHARED &&
      of->site->owner->loops.loops.items[loop_depth(of->site)].mapping == TO_SERIAL) {
    return;
  }
  raise_error(TN_ERROR_ARGUMENT, "a pipeline needs %s in shared memory, at a plain loop", of->name);
}

void arrange_stages(definition *whole, const target *machine) {
  for (int i = whole->stages.count - 1; i >= whole->input_count; i--) {
    stage *next = whole->stages.items[i];
    if (!next->is_output && !is_read(next)) next->place = PLACE_NOWHERE;
    if (next->place == PLACE_NOWHERE) next->site = NULL;
    if (next->place == PLACE_GLOBAL) arrange_launched(next, machine);
    if (next->site) arrange_within(next, machine);
  }
  FOR_EACH (next, whole->stages) {
    if ((*next)->place == PLACE_NOWHERE) continue;
    FOR_EACH (wish, (*next)->prefetches) arrange_prefetch(*next, wish);
    if ((*next)->slots > 1) check_pipeline(*next);
  }
}
