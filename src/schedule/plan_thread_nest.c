/* Loop nests for a GPU: neighbouring threads take neighbouring 16-byte pieces of memory.
 *
 * A map is one flat loop over threads. A row that lies along memory is shared by a warp or more,
 * and held in registers if it is short. Rows that lie across memory get a thread each, or a few if
 * there are not enough of them to fill the machine. Where rows are windows that overlap, as in a
 * depthwise convolution or a pool, a thread takes a strip of them and loads what they share once.
 */
#include <math.h>

#include "schedule/planners.h"
#include "schedule/tuning.h"

enum { RESIDENT_THREADS = 2048 };
enum { BLOCK_THREADS = 128, MOST_THREADS = 512, MOST_UNROLLED = 8, MOST_THREAD_LANES = 8 };
enum { NEIGHBOURS = 32 }; /* threads that read memory together */
enum { STRIP_LANES = 4 }; /* more would leave no registers for a long strip */

/* A GPU of unknown make may refuse the largest blocks. */
static int64_t most_threads(const target *machine) {
  return machine->warp_size > 1 ? MOST_THREADS : MOST_THREADS / 2;
}

static double bytes_touched(const nest *loops, const memory_access *access) {
  double bytes = access->bytes;
  FOR_EACH (next, loops->loops) {
    if (expr_uses(access->offset, next->counter)) bytes *= (double)expr_estimate(next->extent);
  }
  return bytes;
}

/* The loop along which the most bytes lie side by side. */
static const loop *find_contiguous_loop(const kernel *of, const nest *loops, access_list accesses) {
  const loop *best = NULL;
  double most = 0;
  FOR_EACH (next, loops->loops) {
    if (!may_spread(of, next)) continue;
    double bytes = 0;
    FOR_EACH (access, accesses) {
      const expr *stride = lane_stride(access->offset, next->counter, 4);
      bool leads = access->is_write == (of->reduced == 0);
      if (stride && expr_is(stride, 1)) bytes += bytes_touched(loops, access) * (leads ? 4 : 1);
    }
    if (bytes < most || bytes == 0) continue;
    most = bytes;
    best = next;
  }
  return best;
}

/* Only vectors that stay aligned are worth having. A long row may end in a ragged one, if it is the
 * only row or is stored with a pad. */
static int choose_lanes(const nest *loops, const loop *along, access_list accesses,
                        const target *machine) {
  enum { LONG_ROW = 128, MINOR_SHARE = 16 };
  int64_t narrowest = 8;
  int64_t pitch = along->extent->bounds.min >= LONG_ROW ? 0 : 1;
  double most = 0;
  FOR_EACH (next, accesses) {
    if (expr_uses(next->offset, along->counter)) most = fmax(most, bytes_touched(loops, next));
  }
  FOR_EACH (next, accesses) {
    if (!next->bytes || !expr_uses(next->offset, along->counter)) continue;
    if (bytes_touched(loops, next) * MINOR_SHARE >= most)
      narrowest = smaller(narrowest, next->bytes);
    const expr *start = expr_sub(next->offset, along->counter);
    bool is_read_in_order = !next->is_write && !expr_uses(start, along->counter);
    pitch = common_divisor(pitch, is_read_in_order ? expr_known_divisor(start) : 1);
  }
  int64_t lanes = smaller(machine->access_bytes / narrowest, MOST_THREAD_LANES);
  bool may_be_ragged = pitch % lanes == 0 || (loops->loops.count == 1 && !along->reduces);
  return (int)(may_be_ragged ? lanes : common_divisor(lanes, expr_known_divisor(along->extent)));
}

/* All serial loops of one kind as one loop; NULL if there are none. */
static const expr *fuse_all(nest *loops, bool reducing) {
  expr_list counters = {0};
  FOR_EACH (next, loops->loops) {
    if (next->reduces == reducing && next->mapping == TO_SERIAL)
      PUSH(loops->memory, counters, next->counter);
  }
  const expr *whole = NULL;
  FOR_EACH (counter, counters) whole = whole ? nest_fuse(loops, whole, *counter) : *counter;
  return whole;
}

static int64_t estimate_trips(const nest *loops, bool reducing) {
  int64_t trips = 1;
  FOR_EACH (next, loops->loops) {
    if (next->reduces != reducing || next->mapping != TO_SERIAL) continue;
    /* A symbolic row is more often long than short. */
    int64_t extent =
        expr_estimate(next->extent) * (reducing && !expr_is_constant(next->extent) ? 16 : 1);
    trips = smaller(trips * clamp(extent, 1, 1 << 30), 1 << 30);
  }
  return trips;
}

static int64_t threads_per_row(const kernel *of, const nest *loops, bool rows_are_contiguous,
                               const target *machine) {
  if (!of->anchor || !of->reduced || of->anchor->op != OP_REDUCE) return 1;
  int64_t length = estimate_trips(loops, true);
  int64_t rows = estimate_trips(loops, false);
  if (rows_are_contiguous) {
    int64_t one_warp = smaller(power_of_two_above(length), NEIGHBOURS);
    return clamp(power_of_two_above(ceil_divide(length, 4)), one_warp, most_threads(machine));
  }
  int64_t wanted = ceil_divide((int64_t)machine->processors * RESIDENT_THREADS, rows);
  return length < 32 ? 1 : power_of_two_above(clamp(smaller(wanted, length / 8), 1, 64));
}

static void share_rows(plan *made, int64_t threads) {
  split_loops parts = nest_split(&made->loops, fuse_all(&made->loops, true), threads);
  nest_bind(&made->loops, parts.inner, TO_THREAD);
  const expr *turns = nest_find(&made->loops, parts.outer)->extent;
  if (expr_is_constant(turns) && turns->constant <= MOST_UNROLLED) {
    nest_bind(&made->loops, parts.outer, TO_UNROLLED);
  }
}

/* The places that a scatter writes are dealt out, so that few long rows still fill the machine. */
static int count_owners(const kernel *of, const nest *loops, const target *machine) {
  enum { THREADS_PER_PROCESSOR = 256 };
  int64_t wanted = (int64_t)machine->processors * THREADS_PER_PROCESSOR /
                   larger(estimate_trips(loops, false), NEIGHBOURS);
  const node *written = kernel_patches(of) ? of->anchor->inputs[1] : of->anchor;
  int64_t places = expr_estimate(node_dim(written, of->anchor->as.scatter.axis));
  return (int)power_of_two_above(smaller(wanted, places) / 2 + 1);
}

static void note_reduction(plan *made, const target *machine) {
  int64_t stride = 1;
  for (int i = made->loops.loops.count - 1; i >= 0; i--) {
    const loop *next = &made->loops.loops.items[i];
    if (next->mapping == TO_VECTOR && next->reduces) made->reduction |= ACROSS_LANES;
    if (next->mapping != TO_THREAD) continue;
    if (next->reduces && stride < machine->warp_size) made->reduction |= ACROSS_WARP;
    stride *= next->extent->constant;
    if (next->reduces && stride > machine->warp_size) made->reduction |= ACROSS_BLOCK;
  }
}

/* ---- Sliding windows */

/* A step along `rows` moves a window by fewer than its length along `taps`. */
typedef struct sliding {
  const expr *rows, *taps;
} sliding;

static bool has_one_result_per_row(const kernel *of) {
  if (!of->anchor || of->anchor->op != OP_REDUCE || of->per_row.count > 0) return false;
  bool is_simple = true;
  FOR_EACH (next, of->nodes) is_simple &= (*next)->op != OP_REDUCE || *next == of->anchor;
  FOR_EACH (write, of->writes)
    is_simple &= node_element_count(write->value) == node_element_count(of->anchor);
  return is_simple;
}

static bool slides(const memory_access *read, const loop *rows, const loop *taps) {
  enum { MOST_TAPS = 11 };
  if (rows->reduces || rows->mapping != TO_SERIAL || !expr_is_constant(rows->extent) ||
      !taps->reduces || !expr_is_constant(taps->extent) || taps->extent->constant > MOST_TAPS)
    return false;
  const expr *step = expr_stride(read->offset, rows->counter);
  const expr *spacing = expr_stride(read->offset, taps->counter);
  for (int64_t by = 1; by < taps->extent->constant && spacing && !expr_is(spacing, 0); by++) {
    if (step == expr_times(spacing, by)) return true;
  }
  return false;
}

/* The innermost such pair of loops, other than the one that the threads run along. */
static sliding find_sliding(const nest *loops, access_list accesses, const loop *along) {
  sliding found = {0};
  FOR_EACH (rows, loops->loops) {
    FOR_EACH (taps, loops->loops) {
      FOR_EACH (read, accesses) {
        if (read->bytes && rows != along && slides(read, rows, taps))
          found = (sliding){rows->counter, taps->counter};
      }
    }
  }
  return found;
}

/* Long strips share more, but must leave threads enough, and should come out even. */
static int64_t choose_strip(const nest *loops, int64_t length, const target *machine) {
  enum { LONGEST = 8, FEWEST_THREADS = 256 };
  int64_t threads = estimate_trips(loops, false) / ((int64_t)machine->processors * FEWEST_THREADS);
  int64_t best = 1;
  for (int64_t strip = 2; strip <= smaller(smaller(LONGEST, length), threads); strip++) {
    if (ceil_divide(length, strip) * (strip + 2) <= ceil_divide(length, best) * (best + 2))
      best = strip;
  }
  return best;
}

static void take_strips(nest *loops, sliding windows, const target *machine) {
  int64_t strip = choose_strip(loops, nest_find(loops, windows.rows)->extent->constant, machine);
  if (strip > 1)
    nest_bind(loops, nest_split_overlapping(loops, windows.rows, strip).inner, TO_INTERLEAVED);
  nest_sink(loops, windows.taps);
  nest_bind(loops, windows.taps, TO_UNROLLED);
}

/* ---- Transpositions */

/* A large read of a map that lies along another loop than the threads run along. */
static const memory_access *find_crossing(const nest *loops, access_list accesses,
                                          const loop *along, const expr **counter) {
  enum { SHORTEST_SIDE = 16, MINOR_SHARE = 4 };
  if (expr_estimate(along->extent) < SHORTEST_SIDE) return NULL;
  double written = bytes_touched(loops, &accesses.items[0]);
  FOR_EACH (read, accesses) {
    if (read->is_write || !expr_uses(read->offset, along->counter) ||
        bytes_touched(loops, read) * MINOR_SHARE < written)
      continue;
    FOR_EACH (next, loops->loops) {
      const expr *stride = expr_stride(read->offset, next->counter);
      if (next == along || !stride || !expr_is(stride, 1) ||
          expr_estimate(next->extent) < SHORTEST_SIDE)
        continue;
      *counter = next->counter;
      return read;
    }
  }
  return NULL;
}

/* Binds the inner part of a loop. Returns the rest, and the loop itself if there is no such part.
 */
static const expr *bind_inner(nest *loops, const expr *counter, int64_t factor, mapping to) {
  if (factor == 1) return counter;
  split_loops parts = nest_split(loops, counter, factor);
  nest_bind(loops, parts.inner, to);
  nest_sink(loops, parts.inner);
  return parts.outer;
}

/* A thread turns a square of whole pieces round in its registers. A warp's squares lie eight by
 * four, so that it reads whole sectors and writes whole lines. Returns false for any other map. */
static bool take_squares(nest *loops, access_list accesses, const loop *along, int lanes,
                         const target *machine) {
  enum { ALONG_THREADS = 8 };
  const expr *written = along->counter, *across = NULL;
  const memory_access *read = find_crossing(loops, accesses, along, &across);
  if (!read) return false;
  int64_t side = smaller(machine->access_bytes / read->bytes, MOST_UNROLLED);
  side = common_divisor(side, expr_known_divisor(nest_find(loops, across)->extent));
  across = bind_inner(loops, across, side, TO_UNROLLED);
  written = bind_inner(loops, written, lanes, TO_VECTOR);
  bind_inner(loops, across, BLOCK_THREADS / ALONG_THREADS, TO_THREAD);
  bind_inner(loops, written, ALONG_THREADS, TO_THREAD);
  nest_bind(loops, fuse_all(loops, false), TO_BLOCK);
  return true;
}

plan plan_thread_nest(const kernel *of, const target *machine) {
  access_list accesses = kernel_accesses(of);
  plan made = {.generator = GENERATOR_NEST, .loops = coalesced_nest(of, &accesses)};
  nest *loops = &made.loops;

  const loop *along = find_contiguous_loop(of, loops, accesses);
  bool rows_are_contiguous = along && along->reduces;
  int lanes = along ? choose_lanes(loops, along, accesses, machine) : 1;
  if (!of->anchor && along && take_squares(loops, accesses, along, lanes, machine)) return made;
  if (lanes == 1 && !of->anchor && along && along == &LAST(loops->loops) &&
      estimate_trips(loops, false) >= (int64_t)machine->processors * RESIDENT_THREADS) {
    /* Ragged rows are written as one, in whole vectors, and read lane by lane. */
    along = nest_find(loops, fuse_all(loops, false));
    lanes = (int)smaller(machine->access_bytes / dtype_bytes(of->writes.items[0].value->dtype),
                         MOST_THREAD_LANES);
  }
  bool may_slide = along && !rows_are_contiguous && has_one_result_per_row(of);
  sliding windows = may_slide ? find_sliding(loops, accesses, along) : (sliding){0};
  if (windows.rows) lanes = (int)smaller(lanes, STRIP_LANES);
  if (along) nest_sink(loops, along->counter);
  if (along) bind_inner(loops, LAST(loops->loops).counter, lanes, TO_VECTOR);

  if (windows.rows) take_strips(loops, windows, machine);
  int64_t sharing = windows.rows ? 1 : threads_per_row(of, loops, rows_are_contiguous, machine);
  if (sharing > 1) share_rows(&made, sharing);
  if (of->anchor && of->anchor->op == OP_SCATTER) made.split = count_owners(of, loops, machine);
  int64_t neighbours =
      rows_are_contiguous ? 1 : smaller(NEIGHBOURS, most_threads(machine) / sharing);
  int64_t rows = larger(tuned(of, KNOB_LAUNCH, BLOCK_THREADS) / sharing, neighbours);
  const expr *all_rows = fuse_all(loops, false);
  if (all_rows && rows > 1) {
    split_loops parts = nest_split(loops, all_rows, rows);
    nest_bind(loops, parts.inner, TO_THREAD);
    all_rows = parts.outer;
  }
  if (all_rows) nest_bind(loops, all_rows, TO_BLOCK);
  if (made.split > 1) {
    loop *owners = nest_find(loops, nest_split(loops, fuse_all(loops, true), made.split).inner);
    *owners = (loop){owners->counter, owners->extent, false, TO_BLOCK};
  }

  /* The last thread loop varies fastest, so it must be the one that runs along memory. */
  FOR_EACH (next, loops->loops) {
    if (next->mapping != TO_THREAD || next->reduces != rows_are_contiguous) continue;
    nest_sink(loops, next->counter);
    break;
  }
  note_reduction(&made, machine);
  return made;
}
