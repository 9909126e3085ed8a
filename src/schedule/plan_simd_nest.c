/* Loop nests for a CPU: vectors along the cheapest axis, and blocks of a few microseconds. */
#include "graph/patterns.h"
#include "schedule/planners.h"
#include "schedule/tuning.h"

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

/* NULL if scalars are cheaper. */
static const loop *choose_vector_loop(const plan *made, const kernel *of, access_list accesses,
                                      const target *machine) {
  const nest *loops = &made->loops;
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
  return best;
}

/* A nest with its vectors chosen. The accesses are over the counters that it had before. */
typedef struct vector_nest {
  plan *made;
  const kernel *of;
  access_list accesses;
  loop along; /* the loop that was cut into vectors */
  split_loops vectors;
  int lanes;
} vector_nest;

static void add_staging(const vector_nest *job, tn_dtype dtype, int64_t rows, int64_t columns) {
  graph *owner = job->of->writes.items[0].value->graph;
  plan_add_local(job->made, owner,
                 buffer_local(owner, "staged", dtype, rows, columns, MEMORY_SHARED));
}

/* ---- Reductions */

/* Makes the inner part of a loop interleaved, with the most trips that divide it; or returns 1. */
static int64_t interleave(nest *loops, const expr *counter, int64_t most_trips) {
  FOR_EACH (guard, loops->guards) {
    if (expr_uses(*guard, counter)) return 1;
  }
  int64_t multiple = expr_known_divisor(nest_find(loops, counter)->extent);
  int64_t trips = most_trips;
  while (multiple % trips != 0) trips--;
  if (trips > 1) nest_bind(loops, nest_split(loops, counter, trips).inner, TO_INTERLEAVED);
  return trips;
}

/* Softmax needs each exponential twice. */
static const node *find_dear_element(const kernel *of) {
  if (of->reduced != AXIS(of->counters.rank - 1)) return NULL;
  FOR_EACH (sum, of->nodes) {
    if ((*sum)->op != OP_REDUCE || softmax_operand(*sum) != of->anchor->inputs[0]) continue;
    FOR_EACH (user, of->nodes) {
      if (*user != *sum && (*user)->input_count && (*user)->inputs[0] == (*sum)->inputs[0])
        return (*sum)->inputs[0];
    }
  }
  return NULL;
}

static void plan_long_rows(const vector_nest *job) {
  enum { FEWEST_VECTORS = 32, LONGEST_KEPT = 1 << 16 };
  int64_t length = job->along.extent->bounds.max;
  if (expr_estimate(job->along.extent) >= FEWEST_VECTORS * (int64_t)job->lanes)
    interleave(&job->made->loops, job->vectors.outer, 4);
  const node *dear = length <= LONGEST_KEPT ? find_dear_element(job->of) : NULL;
  job->made->kept = dear;
  if (dear) add_staging(job, dtype_widened(dear->dtype), 1, round_up(length, job->lanes));
}

/* The loop along which a window slides over its taps, so that neighbours read the same elements. */
static const loop *find_slide(const vector_nest *job, const loop *taps) {
  FOR_EACH (read, job->accesses) {
    const expr *step = read->value ? expr_stride(read->offset, taps->counter) : NULL;
    if (!step || expr_is(step, 0)) continue;
    FOR_EACH (next, job->made->loops.loops) {
      const expr *stride = next->reduces ? NULL : expr_stride(read->offset, next->counter);
      if (stride == step || stride == expr_times(step, 2)) return next;
    }
  }
  return NULL;
}

/* Several results are summed at once, in a kernel that makes one pass. Under a window, as in a
 * depthwise convolution or a pool, they are neighbours and share their loads. */
static void plan_columns(const vector_nest *job) {
  enum { MOST_TAPS = 7, MOST_NEIGHBOURS = 7, MOST_REDUCTIONS = 2, MOST_ARITHMETIC = 24 };
  nest *loops = &job->made->loops;
  tn_dtype dtype = dtype_widened(job->of->anchor->dtype);
  int64_t reductions = 0;
  FOR_EACH (next, job->of->nodes) {
    if ((*next)->op == OP_REDUCE)
      reductions += dtype_widened((*next)->dtype) == dtype ? 1 : MOST_REDUCTIONS;
  }
  const loop *taps = NULL;
  FOR_EACH (next, loops->loops) taps = next->reduces ? next : taps;
  if (!taps || job->of->per_row.count || reductions > MOST_REDUCTIONS || dtype == TN_BOOL) return;
  FOR_EACH (write, job->accesses) {
    if (write->is_write && is_inside_reduction(loops, write->offset)) return;
  }
  const expr *tap = taps->counter;
  bool is_short = expr_is_constant(taps->extent) && taps->extent->constant <= MOST_TAPS;
  const loop *slide = is_short && reductions == 1 ? find_slide(job, taps) : NULL;
  int64_t trips = slide ? interleave(loops, slide->counter, MOST_NEIGHBOURS) : 1;
  if (trips > 1) {
    nest_bind(loops, tap, TO_UNROLLED);
  } else if (arithmetic_of(job->of) <= MOST_ARITHMETIC) {
    trips = interleave(loops, job->vectors.outer, 4);
  }
  if (trips > 1) add_staging(job, dtype, reductions * trips, job->lanes);
}

/* ---- Transposes */

static bool is_read_once(access_list accesses, const memory_access *read) {
  FOR_EACH (next, accesses) {
    if (!next->bytes || (next != read && next->value == read->value)) return false;
  }
  return true;
}

/* Tiles of both loops keep the cache lines that a square has half used. */
static void transpose_read(const vector_nest *job, const memory_access *read, const expr *counter) {
  enum { SQUARES = 8 };
  nest *loops = &job->made->loops;
  split_loops squares = nest_split(loops, counter, job->lanes);
  int64_t down = clamp(nest_find(loops, squares.outer)->extent->bounds.max, 1, SQUARES);
  int64_t wide = clamp(nest_find(loops, job->vectors.outer)->extent->bounds.max, 1, SQUARES);
  split_loops across = nest_split(loops, squares.outer, down);
  split_loops along = nest_split(loops, job->vectors.outer, wide);
  const expr *inner[] = {across.inner, along.inner, squares.inner};
  for (int i = 0; i < COUNT_OF(inner); i++) {
    nest_sink(loops, inner[i]);
  }
  const expr *offset = expr_substitute(
      read->offset, counter,
      expr_tiled(expr_tiled(across.outer, down, across.inner), job->lanes, squares.inner));
  offset = expr_substitute(
      offset, job->along.counter,
      expr_tiled(expr_tiled(along.outer, wide, along.inner), job->lanes, job->vectors.inner));
  job->made->transposed = (crossing){read->value, offset, squares.inner};
  add_staging(job, read->value->dtype, job->lanes, job->lanes);
}

static void plan_map(const vector_nest *job, const target *machine) {
  if (job->lanes * 4 != machine->vector_bytes ||
      kernel_gathers(job->of, job->made->loops.memory).count)
    return;
  FOR_EACH (read, job->accesses) {
    if (!read->value || read->bytes != 4 || !is_read_once(job->accesses, read)) continue;
    const expr *stride = lane_stride(read->offset, job->along.counter, job->lanes);
    if (!stride || (expr_is_constant(stride) && stride->constant < job->lanes)) continue;
    FOR_EACH (next, job->made->loops.loops) {
      const expr *step = expr_stride(read->offset, next->counter);
      if (!step || !expr_is(step, 1) || expr_estimate(next->extent) < job->lanes) continue;
      transpose_read(job, read, next->counter);
      return;
    }
  }
}

/* What runs once is not worth the longer source of a transpose. */
static void vectorize(plan *made, const kernel *of, access_list accesses,
                      const schedule_request *request) {
  const target *machine = request->machine;
  const loop *best = choose_vector_loop(made, of, accesses, machine);
  if (!best) return;
  if (best->reduces) made->reduction = ACROSS_LANES;
  vector_nest job = {made, of, accesses, *best, .lanes = choose_lanes(best, accesses, machine)};
  job.vectors = nest_split(&made->loops, job.along.counter, job.lanes);
  if (!of->anchor) {
    if (!request->is_set_up) plan_map(&job, machine);
  } else if (of->anchor->op == OP_REDUCE) {
    (job.along.reduces ? plan_long_rows : plan_columns)(&job);
  }
  nest_sink(&made->loops, job.vectors.inner);
  nest_bind(&made->loops, job.vectors.inner, TO_VECTOR);
}

/* The inner normal loops stay serial until they hold enough work; the rest become blocks. */
static void parallelize(plan *made, const kernel *of, double work_per_point, expr_pool *pool) {
  nest *loops = &made->loops;
  int whole_loops = made->transposed.value ? 3 : 0; /* a tile's, whose counters must stay */
  double work = work_per_point * reduction_trips(loops);
  if (kernel_patches(of)) {
    const expr *updates = node_dim(of->anchor->inputs[1], of->anchor->as.scatter.axis);
    work = work_per_point * (double)larger(1, expr_estimate(updates));
  }
  if (expr_is(nest_extent(loops, pool, TO_VECTOR), 1)) work *= 4;
  FOR_EACH (next, loops->loops) {
    if (next->mapping != TO_SERIAL && !next->reduces) work *= (double)next->extent->constant;
  }
  bool is_full = false;
  for (int i = loops->loops.count - 1; i >= 0; i--) {
    loop next = loops->loops.items[i];
    if (next.reduces || next.mapping != TO_SERIAL) continue;
    int64_t trips = is_full ? 1 : (int64_t)((double)tuned(of, KNOB_LAUNCH, BLOCK_WORK) / work);
    if (next.extent->bounds.max <= trips || whole_loops > 0) {
      whole_loops--;
      work *= (double)larger(1, next.extent->bounds.max);
      continue;
    }
    is_full = true;
    if (made->transposed.value) trips = 1;
    if (expr_is_constant(next.extent) && trips > 1) {
      trips = ceil_divide(next.extent->constant, ceil_divide(next.extent->constant, trips));
    }
    nest_bind(loops, trips > 1 ? nest_split(loops, next.counter, trips).outer : next.counter,
              TO_BLOCK);
  }
}

static bool may_outgrow_caches(const kernel *of) {
  if (of->anchor && of->anchor->op != OP_REDUCE) return false;
  const node *largest = of->anchor ? of->anchor->inputs[0] : of->writes.items[0].value;
  return node_element_count(largest)->bounds.max >= STREAMED_BYTES / dtype_bytes(largest->dtype);
}

plan plan_simd_nest(const kernel *of, const schedule_request *request) {
  access_list accesses = kernel_accesses(of);
  plan made = {.generator = GENERATOR_NEST, .loops = coalesced_nest(of, &accesses)};
  vectorize(&made, of, accesses, request);
  made.is_streamed = !request->is_set_up && may_outgrow_caches(of) && !made.transposed.value;
  parallelize(&made, of, arithmetic_of(of) + accesses.count, accesses.items[0].offset->pool);
  return made;
}
