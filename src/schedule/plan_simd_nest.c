/* Loop nests for a CPU: vectors along the cheapest axis, and blocks of a few microseconds. */
#include "schedule/planners.h"

enum { BLOCK_WORK = 1 << 15, FEWEST_LANES = 4 };

static double arithmetic_of(const kernel *of) {
  double work = 1;
  FOR_EACH (next, of->nodes) work += (*next)->op == OP_ALU ? alu_ops[(*next)->as.alu].cost : 0;
  return work;
}

static double reduction_trips(const nest *loops) {
  double trips = 1;
  FOR_EACH (next, loops->loops) trips *= next->reduces ? (double)expr_estimate(next->extent) : 1;
  return trips < 1 ? 1 : trips;
}

static bool is_inside_reduction(const nest *loops, const expr *offset) {
  FOR_EACH (next, loops->loops) {
    if (next->reduces && expr_uses(offset, next->counter)) return true;
  }
  return false;
}

/* As many as fill a register with the widest element that varies along the loop. */
static int choose_lanes(const loop *along, access_list accesses, const target *machine) {
  int64_t widest = 4;
  FOR_EACH (next, accesses) {
    if (expr_uses(next->offset, along->counter)) widest = larger(widest, next->bytes);
  }
  int64_t needed = power_of_two_above(smaller(along->extent->bounds.max, 64));
  return (int)larger(FEWEST_LANES, smaller(machine->vector_bytes / widest, needed));
}

static double access_cost(const memory_access *of, const expr *stride, int lanes) {
  if (stride && (expr_is(stride, 0) || expr_is(stride, 1))) return 1;
  if (stride && (!of->bytes || (expr_is(stride, 2) && !of->is_write))) return 3;
  return (of->is_write ? 2 : 1.25) * lanes;
}

/* Instructions for each point of the space; `along` may be NULL, with one lane. */
static double cost_of(const nest *loops, access_list accesses, double arithmetic, const loop *along,
                      int lanes) {
  double trips = reduction_trips(loops);
  double cost = arithmetic;
  FOR_EACH (next, accesses) {
    const expr *stride = along ? lane_stride(next->offset, along->counter, lanes) : NULL;
    double each = along ? access_cost(next, stride, lanes) : 1;
    cost += is_inside_reduction(loops, next->offset) ? each : each / trips;
  }
  if (!along) return cost;
  int64_t extent = larger(1, expr_estimate(along->extent));
  double combining = along->reduces ? 12 / trips : 0;
  double vectors = expr_is_constant(along->extent)
                       ? (double)ceil_divide(extent, lanes) / (double)extent
                       : 1.1 / lanes;
  return cost * vectors + combining;
}

static void vectorize(plan *made, const kernel *of, access_list accesses, const target *machine) {
  nest *loops = &made->loops;
  double arithmetic = arithmetic_of(of);
  double least = cost_of(loops, accesses, arithmetic, NULL, 1);
  const loop *best = NULL;
  FOR_EACH (next, loops->loops) {
    if (!may_spread(of, next)) continue;
    double cost = cost_of(loops, accesses, arithmetic, next, choose_lanes(next, accesses, machine));
    if (cost > least) continue;
    least = cost;
    best = next;
  }
  if (!best) return;
  if (best->reduces) made->reduction = ACROSS_LANES;
  split_loops parts = nest_split(loops, best->counter, choose_lanes(best, accesses, machine));
  nest_sink(loops, parts.inner);
  nest_bind(loops, parts.inner, TO_VECTOR);
}

/* The inner normal loops stay serial until they hold enough work; the rest become blocks. */
static void parallelize(nest *loops, double work_per_point, expr_pool *pool) {
  double work = work_per_point * reduction_trips(loops);
  if (expr_is(nest_extent(loops, pool, TO_VECTOR), 1)) work *= 4;
  FOR_EACH (next, loops->loops) {
    if (next->mapping == TO_VECTOR && !next->reduces) work *= (double)next->extent->constant;
  }
  bool is_full = false;
  for (int i = loops->loops.count - 1; i >= 0; i--) {
    loop next = loops->loops.items[i];
    if (next.reduces || next.mapping != TO_SERIAL) continue;
    int64_t trips = is_full ? 1 : (int64_t)(BLOCK_WORK / work);
    if (next.extent->bounds.max <= trips) {
      work *= (double)larger(1, next.extent->bounds.max);
      continue;
    }
    is_full = true;
    if (expr_is_constant(next.extent) && trips > 1) {
      trips = ceil_divide(next.extent->constant, ceil_divide(next.extent->constant, trips));
    }
    nest_bind(loops, trips > 1 ? nest_split(loops, next.counter, trips).outer : next.counter,
              TO_BLOCK);
  }
}

plan plan_simd_nest(const kernel *of, const target *machine) {
  access_list accesses = kernel_accesses(of);
  plan made = {.generator = GENERATOR_NEST, .loops = coalesced_nest(of, &accesses)};
  vectorize(&made, of, accesses, machine);
  parallelize(&made.loops, arithmetic_of(of) + accesses.count, accesses.items[0].offset->pool);
  return made;
}
