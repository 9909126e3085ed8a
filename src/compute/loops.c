/* Makes a stage's nest by the steps of its schedule, and refuses one that has no right code. */
#include "compute/steps.h"

enum { MOST_THREADS = 1024, MOST_VECTOR_LANES = 16, LONGEST_UNROLLING = 1024 };

#define REFUSE(...) raise_error(TN_ERROR_ARGUMENT, __VA_ARGS__)

static const char *name_of(const stage *in, const loop *which) {
  FOR_EACH (known, in->names) {
    if ((*known)->counter == which->counter)
      return format_string(in->owner->memory, "%s.%s", in->name, (*known)->name);
  }
  return in->name;
}

/* ---- Steps */

static const loop *require_serial(const stage *in, const named_loop *which) {
  const loop *found = nest_find(&in->loops, which->counter);
  if (found->mapping == TO_SERIAL) return found;
  REFUSE("%s is already mapped (%s)", name_of(in, found), mapping_name(found->mapping));
}

/* The loops take, in the order given, the places that they had between them. */
static void reorder(nest *in, const schedule_step *step) {
  loop moved[MOST_LOOPS];
  for (int i = 0; i < step->loop_count; i++) moved[i] = *nest_find(in, step->loops[i]->counter);
  int placed = 0;
  FOR_EACH (place, in->loops) {
    bool is_given = false;
    for (int i = 0; i < step->loop_count; i++) is_given |= moved[i].counter == place->counter;
    if (is_given) *place = moved[placed++];
  }
}

static void map_loop(stage *in, const schedule_step *step) {
  loop *mapped = (loop *)require_serial(in, step->loops[0]);
  if (step->to != TO_BLOCK && !expr_is_constant(mapped->extent)) {
    REFUSE("%s has %s trips, but a %s loop needs a constant number; split it first",
           name_of(in, mapped), expr_string(mapped->extent), mapping_name(step->to));
  }
  mapped->mapping = step->to;
}

static void apply_step(stage *in, const schedule_step *step) {
  named_loop *const *loops = step->loops;
  switch (step->change) {
    case CHANGE_SPLIT: {
      split_loops made =
          nest_split(&in->loops, require_serial(in, loops[0])->counter, step->factor);
      loops[1]->counter = made.outer;
      loops[2]->counter = made.inner;
      return;
    }
    case CHANGE_FUSE:
      if (require_serial(in, loops[0])->reduces != require_serial(in, loops[1])->reduces) {
        REFUSE("%s and %s cannot be fused: only one of them reduces", loops[0]->name,
               loops[1]->name);
      }
      loops[2]->counter = nest_fuse(&in->loops, loops[0]->counter, loops[1]->counter);
      return;
    case CHANGE_ORDER: reorder(&in->loops, step); return;
    case CHANGE_MAPPING: map_loop(in, step); return;
  }
}

/* ---- The default schedule */

static const expr *fuse_first(nest *in, int count) {
  for (int i = 1; i < count; i++)
    nest_fuse(in, in->loops.items[0].counter, in->loops.items[1].counter);
  return in->loops.items[0].counter;
}

static void spread_over_threads(stage *of) {
  enum { THREADS = 256 };
  split_loops cut = nest_split(&of->loops, fuse_first(&of->loops, of->dims.rank),
                               of->site ? stage_block_threads(of) : THREADS);
  if (!of->site) nest_bind(&of->loops, cut.outer, TO_BLOCK);
  nest_bind(&of->loops, cut.inner, TO_THREAD);
}

/* Vectors run along the last axis, and a block takes some thousands of elements. */
static void spread_over_lanes(stage *of, const target *machine) {
  enum { BLOCK_ELEMENTS = 4096 };
  nest *loops = &of->loops;
  int rank = of->dims.rank;
  int64_t lanes = machine->vector_bytes / larger(4, dtype_bytes(of->dtype));
  int64_t row = clamp(expr_estimate(loops->loops.items[rank - 1].extent), 1, BLOCK_ELEMENTS);
  split_loops vectors = nest_split(loops, loops->loops.items[rank - 1].counter, lanes);
  nest_sink(loops, vectors.inner);
  nest_bind(loops, vectors.inner, TO_VECTOR);
  if (of->site) return;
  nest_split(loops, vectors.outer, BLOCK_ELEMENTS / lanes);
  const expr *runs = fuse_first(loops, rank);
  int64_t together = of->summand || rank == 1 ? 1 : BLOCK_ELEMENTS / row;
  nest_bind(loops, nest_split(loops, runs, together).outer, TO_BLOCK);
}

static void schedule_by_default(stage *of, const target *machine) {
  if (of->dims.rank == 0 || of->place == PLACE_REGISTERS) return;
  if (machine->vector_bytes) {
    spread_over_lanes(of, machine);
  } else {
    spread_over_threads(of);
  }
}

/* ---- Checks */

static void check_loop(const stage *in, const loop *next, const target *machine) {
  const char *name = name_of(in, next);
  int64_t trips = next->extent->constant;
  if (next->mapping == TO_VECTOR && next != &LAST(in->loops.loops))
    REFUSE("%s is vectorized, so it must be the innermost loop", name);
  if (next->mapping == TO_VECTOR && (trips < 2 || trips > MOST_VECTOR_LANES || trips & (trips - 1)))
    REFUSE("%s has %lld trips, but a vector has 2, 4, 8 or 16 lanes", name, (long long)trips);
  if (next->mapping == TO_UNROLLED && trips > LONGEST_UNROLLING)
    REFUSE("%s is too long to unroll: it has more than %d trips", name, LONGEST_UNROLLING);
  if (next->mapping == TO_BLOCK && in->site)
    REFUSE("%s cannot be parallel: %s is computed within one block", name, in->name);
  if (next->mapping == TO_BLOCK && next->reduces && !(in->plans & (BY_ATOMIC | BY_GRID)))
    REFUSE("%s reduces, so its blocks must meet: first give %s the plan grid or atomic", name,
           in->name);
  if (next->mapping != TO_THREAD) return;
  if (!machine->warp_size)
    REFUSE("%s is bound to threads, but a block has only one on this device", name);
  if (in->place == PLACE_REGISTERS)
    REFUSE("%s is bound to threads, which share no registers", name);
  if (next->reduces && !(in->plans & (BY_SHUFFLE | BY_SHARED)))
    REFUSE("%s reduces, so its threads must meet: first give %s the plan shuffle or shared", name,
           in->name);
  if (stage_threads(in) > MOST_THREADS)
    REFUSE("%s has more than %d threads in a block", in->name, MOST_THREADS);
}

static bool runs_in_order(const loop *next) {
  return next->mapping == TO_SERIAL || next->mapping == TO_UNROLLED;
}

/* Unless told otherwise, a total stays in a register through the innermost reducing loops. */
static int default_register_depth(const stage *of) {
  const loop *loops = of->loops.loops.items;
  int depth = of->loops.loops.count;
  for (int i = depth - 1; i >= (int)larger(of->cache_depth[PLACE_SHARED], 0); i--) {
    if (!loops[i].reduces && runs_in_order(&loops[i])) break;
    if (loops[i].reduces) depth = i;
  }
  return depth;
}

static void place_caches(stage *of) {
  int *depths = of->cache_depth;
  for (int place = PLACE_SHARED; place <= PLACE_REGISTERS; place++)
    depths[place] = of->cached_at[place] ? loop_depth(of->cached_at[place]) + 1 : -1;
  if (of->place == PLACE_REGISTERS) {
    if (larger(depths[PLACE_SHARED], depths[PLACE_REGISTERS]) >= 0)
      REFUSE("%s is in registers already, and can have no cache", of->name);
    depths[PLACE_REGISTERS] = 0;
    FOR_EACH (next, of->loops.loops) {
      if (!next->reduces && next->mapping == TO_SERIAL) next->mapping = TO_UNROLLED;
    }
  }
  if (depths[PLACE_REGISTERS] < 0 && of->summand)
    depths[PLACE_REGISTERS] = default_register_depth(of);
  if (depths[PLACE_REGISTERS] >= 0 && depths[PLACE_REGISTERS] < depths[PLACE_SHARED])
    REFUSE("the registers that cache %s must be inside its cache in shared memory", of->name);
}

/* Where a reducing loop is outside a cache, each of its trips leaves a total in what lies beyond.
 */
static void check_caches(const stage *of) {
  int in_shared = of->cache_depth[PLACE_SHARED], in_registers = of->cache_depth[PLACE_REGISTERS];
  for (int depth = 0; depth < of->loops.loops.count; depth++) {
    const loop *next = &of->loops.loops.items[depth];
    const char *name = name_of(of, next);
    if (!next->reduces && next->mapping == TO_SERIAL && in_registers >= 0 && depth >= in_registers)
      REFUSE("%s is inside a cache in registers, so it must be unrolled or vectorized", name);
    if (!next->reduces && runs_in_order(next) && in_shared >= 0 && depth >= in_shared &&
        !expr_is_constant(next->extent))
      REFUSE("%s is inside a cache, so it needs a constant number of trips; split it", name);
    if (!next->reduces || !runs_in_order(next) || depth >= in_registers) continue;
    if (of->plans & BY_WELFORD)
      REFUSE("welford needs %s inside the registers that hold the total", name);
    bool reaches_tensor = in_shared < 0 || depth < in_shared;
    if (reaches_tensor && of->result->kind != FORMULA_TOTAL && !(of->plans & BY_GRID))
      REFUSE("%s would leave unfinished totals in %s; use cache_write outside it", name, of->name);
  }
}

static void check_plans(const stage *of, const target *machine) {
  int levels = 0;
  for (int depth = 0; depth < of->loops.loops.count; depth++) {
    const loop *next = &of->loops.loops.items[depth];
    if (next->reduces && runs_in_order(next) && depth >= of->cache_depth[PLACE_REGISTERS])
      levels += next->mapping == TO_UNROLLED ? 2 : 1;
  }
  if (of->plans & BY_TREE && levels < 2)
    REFUSE("a tree needs branches: split or unroll the innermost reducing loop of %s", of->name);
  if (of->plans & (BY_ATOMIC | BY_GRID) && (of->site || of->plans & BY_WELFORD))
    REFUSE("the blocks of %s cannot meet, as it %s", of->name,
           of->site ? "is computed within one" : "uses welford");
  if (of->plans & BY_SHUFFLE && machine->warp_size < 2) REFUSE("this device has no shuffles");
  if (!(of->plans & BY_ATOMIC)) return;
  if (of->dtype == TN_F64 && machine->lacks_wide_atomics)
    REFUSE("this device has no atomic sums of f64; use grid");
  bool is_addable =
      of->dtype == TN_F32 || of->dtype == TN_F64 || of->dtype == TN_I32 || of->dtype == TN_U32;
  if (of->reducer != ALU_ADD || of->result->kind != FORMULA_TOTAL || !is_addable)
    REFUSE("atomic needs %s to be a bare sum of f32, f64, i32 or u32; use grid", of->name);
}

/* The generated code takes a loop's small letters, and an ending that no keyword has. */
static void lend_name(const named_loop *from) {
  if (from->is_gone || from->counter->kind != EXPR_VARIABLE) return;
  text name = {.memory = from->owner->owner->memory};
  for (const char *at = from->name; *at; at++) {
    if (*at >= 'a' && *at <= 'z') text_print(&name, "%c", *at);
  }
  if (name.length > 1) text_append(&name, "_");
  if (name.length) ((expr *)from->counter)->name = text_string(&name);
}

void make_nest(stage *of, const shape *extents, const target *machine) {
  position counters = of->axes;
  axis_set reduced = 0;
  for (int axis = 0; axis < counters.rank; axis++) {
    bool reduces = axis >= extents->rank;
    reduced |= reduces ? AXIS(axis) : 0;
    if (!reduces) counters.dims[axis] = expr_counter("i", extents->dims[axis]);
    of->names.items[axis]->counter = counters.dims[axis];
  }
  of->loops = nest_create(of->owner->memory, &counters, reduced);
  FOR_EACH (step, of->loop_steps) {
    apply_step(of, *step);
    for (int axis = 0; axis < counters.rank; axis++)
      require_plain_index(of->loops.point.dims[axis]);
  }
  FOR_EACH (known, of->names) lend_name(*known);
  bool is_bare =
      !of->loop_steps.count && !of->cached_at[PLACE_SHARED] && !of->cached_at[PLACE_REGISTERS];
  if (is_bare && (of->is_automatic || of->site)) schedule_by_default(of, machine);
  place_caches(of);
  FOR_EACH (next, of->loops.loops) check_loop(of, next, machine);
  check_caches(of);
  check_plans(of, machine);
}
