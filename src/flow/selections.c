/* Operators that select, so that only the data says how large their results are. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "flow/host.h"

typedef struct place_list {
  int64_t *items;
  int64_t count;
} place_list;

static datum *index_vector(const host_call *call, const int64_t *numbers, int64_t count) {
  return datum_copying(call->pool, TN_I64, &(extent){1, {count}, {call->node.step}}, numbers);
}

static datum *flattened(datum_pool *pool, datum *x) {
  return datum_view(pool, x, &(extent){1, .lengths = {datum_count(x)}}, 0);
}

/* Masks are mostly zeros, which this passes over a word at a time. */
static place_list find_non_zero(datum_pool *pool, const datum *x) {
  int64_t count = datum_count(x);
  place_list found = {pool_scratch(pool, count, sizeof(int64_t)), 0};
  int size_bytes = dtype_bytes(x->dtype), in_word = 8 / size_bytes;
  for (int64_t first = 0; first < count; first += in_word) {
    uint64_t word = 1;
    if (first + in_word <= count) memcpy(&word, x->bytes + first * size_bytes, sizeof word);
    for (int64_t i = first; word && i < smaller(first + in_word, count); i++) {
      found.items[found.count] = i;
      found.count += size_bytes == 1
                         ? x->bytes[i] != 0
                         : scalar_as_real(x->dtype, scalar_load(x->dtype, x->bytes, i)) != 0;
    }
  }
  return found;
}

void host_non_zero(host_call *call) {
  const datum *x = host_tensor(call, 0);
  place_list found = find_non_zero(call->pool, x);
  int rank = x->dims.rank;
  datum *result =
      datum_tensor(call->pool, TN_I64, &(extent){2, {rank, found.count}, {NULL, call->node.step}});
  int64_t *rows = (int64_t *)result->bytes;
  for (int64_t i = 0; i < found.count && rank > 0; i++) {
    int64_t rest = found.items[i];
    for (int axis = rank - 1; axis > 0; axis--) {
      rows[axis * found.count + i] = rest % x->dims.lengths[axis];
      rest /= x->dims.lengths[axis];
    }
    rows[i] = rest;
  }
  host_set_output(call, 0, result);
}

/* A tensor as [rows, length, run] around an axis. */
typedef struct slabs {
  datum *of;
  int axis;
  int64_t rows, length, run;
} slabs;

static slabs slabs_along(datum *x, int64_t given) {
  int axis = op_axis(given, x->dims.rank);
  return (slabs){x, axis, datum_count(x) ? extent_count(&x->dims, 0, axis) : 0,
                 x->dims.lengths[axis], extent_count(&x->dims, axis + 1, x->dims.rank)};
}

/* Along the attribute `axis`, or else of the flattened tensor. */
static slabs slabs_of_input(const host_call *call) {
  datum *x = host_tensor(call, 0);
  if (!call_attribute(&call->node, "axis")) x = flattened(call->pool, x);
  return slabs_along(x, call_integer(&call->node, "axis", 0));
}

static datum *take_slabs(const host_call *call, const slabs *from, place_list places) {
  extent dims = from->of->dims;
  dims.lengths[from->axis] = places.count;
  dims.symbols[from->axis] = call->node.step;
  datum *made = datum_tensor(call->pool, from->of->dtype, &dims);
  int64_t size_bytes = saturating_multiply(from->run, dtype_bytes(made->dtype));
  for (int64_t row = 0; row < from->rows; row++) {
    for (int64_t i = 0; i < places.count; i++) {
      memcpy(made->bytes + (row * places.count + i) * size_bytes,
             from->of->bytes + (row * from->length + places.items[i]) * size_bytes,
             (size_t)size_bytes);
    }
  }
  return made;
}

void host_compress(host_call *call) {
  slabs from = slabs_of_input(call);
  place_list kept = find_non_zero(call->pool, host_tensor(call, 1));
  while (kept.count > 0 && kept.items[kept.count - 1] >= from.length) kept.count--;
  host_set_output(call, 0, take_slabs(call, &from, kept));
}

/* A number in the order of the elements, with NaN above all. */
static uint64_t order_key(const datum *x, int64_t index) {
  const uint64_t sign = UINT64_C(1) << 63;
  scalar element = scalar_load(x->dtype, x->bytes, index);
  if (!dtype_is(x->dtype, FLOATING))
    return (uint64_t)element.integer ^ (x->dtype == TN_U64 ? 0 : sign);
  if (isnan(element.real)) return UINT64_MAX;
  uint64_t bits = element.real == 0 ? 0 : (uint64_t)element.integer;
  return bits & sign ? ~bits : bits | sign;
}

/* ---- Unique */

static int compare_slabs(const slabs *among, int64_t a, int64_t b) {
  const datum *x = among->of;
  for (int64_t row = 0; row < among->rows; row++) {
    for (int64_t i = 0; i < among->run; i++) {
      int64_t first = row * among->length * among->run + i;
      uint64_t left = order_key(x, first + a * among->run),
               right = order_key(x, first + b * among->run);
      if (left != right) return left < right ? -1 : 1;
    }
  }
  return 0;
}

static int by_slab_then_place(const void *left, const void *right, void *among) {
  int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
  int order = compare_slabs(among, a, b);
  return order ? order : (a > b) - (a < b);
}

void host_unique(host_call *call) {
  datum_pool *pool = call->pool;
  slabs from = slabs_of_input(call);
  int64_t length = from.length;
  int64_t *order = pool_scratch(pool, length, sizeof *order);
  for (int64_t i = 0; i < length; i++) order[i] = i;
  qsort_r(order, (size_t)length, sizeof *order, by_slab_then_place, &from);
  int64_t *first_equal = pool_scratch(pool, length, sizeof *first_equal);
  for (int64_t i = 0; i < length; i++) {
    bool repeats = i > 0 && compare_slabs(&from, order[i - 1], order[i]) == 0;
    first_equal[order[i]] = repeats ? first_equal[order[i - 1]] : order[i];
  }

  bool is_sorted = call_integer(&call->node, "sorted", 1);
  place_list firsts = {pool_scratch(pool, length, sizeof(int64_t)), 0};
  int64_t *counts = pool_scratch(pool, length, sizeof *counts);
  datum *inverse =
      datum_tensor(pool, TN_I64, &(extent){1, {length}, {from.of->dims.symbols[from.axis]}});
  int64_t *kinds = (int64_t *)inverse->bytes;
  for (int64_t i = 0; i < length; i++) {
    int64_t place = is_sorted ? order[i] : i;
    if (first_equal[place] == place) {
      counts[kinds[place] = firsts.count] = 0;
      firsts.items[firsts.count++] = place;
    }
    counts[kinds[place] = kinds[first_equal[place]]]++;
  }
  host_set_output(call, 0, take_slabs(call, &from, firsts));
  host_set_output(call, 1, index_vector(call, firsts.items, firsts.count));
  host_set_output(call, 2, inverse);
  host_set_output(call, 3, index_vector(call, counts, firsts.count));
}

/* ---- TopK */

typedef struct ranked {
  uint64_t key; /* the lower, the better */
  int64_t place;
} ranked;

static int by_key_then_place(const void *left, const void *right) {
  const ranked *a = left, *b = right;
  if (a->key != b->key) return a->key < b->key ? -1 : 1;
  return (a->place > b->place) - (a->place < b->place);
}

/* Sorts the best `count` of a line to the front of `best`, which has room for twice as many. Once
 * that has been full, most elements fail one comparison. */
static void find_best(const slabs *from, int64_t first, uint64_t flip, ranked *best,
                      int64_t count) {
  int64_t held = 0;
  bool has_bar = false;
  for (int64_t place = 0; place < from->length; place++) {
    uint64_t key = order_key(from->of, first + place * from->run) ^ flip;
    if (has_bar && key >= best[count - 1].key) continue;
    best[held++] = (ranked){key, place};
    if (held < 2 * count) continue;
    qsort(best, (size_t)held, sizeof *best, by_key_then_place);
    held = count;
    has_bar = true;
  }
  qsort(best, (size_t)held, sizeof *best, by_key_then_place);
}

void host_top_k(host_call *call) {
  slabs from = slabs_along(host_tensor(call, 0), call_integer(&call->node, "axis", -1));
  int64_t count = call->node.opset < 10 ? call_required_integer(&call->node, "k")
                                        : host_integer(call, host_input(call, 1), "k");
  if (count < 0 || count > from.length) {
    raise_error(TN_ERROR_ARGUMENT, "cannot take %" PRId64 " from axis %d of %s", count, from.axis,
                datum_describe(from.of, call->pool->memory));
  }
  extent dims = from.of->dims;
  dims.lengths[from.axis] = count;
  dims.symbols[from.axis] = dims.symbols[from.axis] ? call->node.step : NULL;
  datum *values = datum_tensor(call->pool, from.of->dtype, &dims);
  datum *places = datum_tensor(call->pool, TN_I64, &dims);
  uint64_t flip = call_integer(&call->node, "largest", 1) ? UINT64_MAX : 0;
  ranked *best = pool_scratch(call->pool, from.rows ? count : 0, 2 * sizeof *best);
  int size_bytes = dtype_bytes(values->dtype);
  for (int64_t line = 0; count > 0 && line < from.rows * from.run; line++) {
    int64_t row = line / from.run, first = row * from.length * from.run + line % from.run;
    find_best(&from, first, flip, best, count);
    for (int64_t i = 0; i < count; i++) {
      int64_t to = (row * count + i) * from.run + line % from.run;
      ((int64_t *)places->bytes)[to] = best[i].place;
      memcpy(values->bytes + to * size_bytes,
             from.of->bytes + (first + best[i].place * from.run) * size_bytes, (size_t)size_bytes);
    }
  }
  host_set_output(call, 0, values);
  host_set_output(call, 1, places);
}

/* ---- NonMaxSuppression */

typedef struct box {
  float low[2], high[2], area;
} box;

typedef struct candidate {
  float score;
  int64_t place;
} candidate;

typedef struct suppression {
  const datum *boxes, *scores;
  int64_t count, most; /* of the boxes in an image, and of those kept for a class */
  float overlap, least_score;
  bool has_least_score, has_centres;
  candidate *candidates;
  box *kept;
} suppression;

static float real_at(const datum *x, int64_t index) {
  return (float)scalar_as_real(x->dtype, scalar_load(x->dtype, x->bytes, index));
}

static box box_at(const suppression *job, int64_t index) {
  box found;
  for (int i = 0; i < 2; i++) {
    float a = real_at(job->boxes, 4 * index + i), b = real_at(job->boxes, 4 * index + 2 + i);
    found.low[i] = job->has_centres ? a - b / 2 : fminf(a, b);
    found.high[i] = job->has_centres ? a + b / 2 : fmaxf(a, b);
  }
  found.area = (found.high[0] - found.low[0]) * (found.high[1] - found.low[1]);
  return found;
}

static bool overlaps(const box *a, const box *b, float limit) {
  float shared = 1;
  for (int i = 0; i < 2; i++) {
    float side = (a->high[i] < b->high[i] ? a->high[i] : b->high[i]) -
                 (a->low[i] > b->low[i] ? a->low[i] : b->low[i]);
    shared *= side > 0 ? side : 0;
  }
  return shared > 0 && shared / (a->area + b->area - shared) > limit;
}

static int by_falling_score(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  if (a->score != b->score) return a->score < b->score ? 1 : -1;
  return (a->place > b->place) - (a->place < b->place);
}

/* Writes rows of (image, class, box), and returns how many. */
static int64_t suppress(const host_call *call, const suppression *job, int64_t image, int64_t class,
                        int64_t *rows) {
  int64_t first_score = (image * job->scores->dims.lengths[1] + class) * job->count;
  int64_t candidates = 0, kept = 0;
  for (int64_t i = 0; i < job->count; i++) {
    float score = real_at(job->scores, first_score + i);
    job->candidates[candidates] = (candidate){score, i};
    candidates += job->has_least_score ? score > job->least_score : !isnan(score);
  }
  qsort(job->candidates, (size_t)candidates, sizeof(candidate), by_falling_score);
  for (int64_t i = 0; i < candidates && kept < job->most; i++) {
    host_stop_if_cancelled(call);
    box next = box_at(job, image * job->count + job->candidates[i].place);
    int64_t rival = 0;
    while (rival < kept && !overlaps(&job->kept[rival], &next, job->overlap)) rival++;
    if (rival < kept) continue;
    memcpy(rows + 3 * kept, (int64_t[]){image, class, job->candidates[i].place}, 3 * sizeof *rows);
    job->kept[kept++] = next;
  }
  return kept;
}

static double optional_real(const host_call *call, int index, const char *role) {
  const datum *given = host_optional_input(call, index);
  return given ? host_real(call, given, role) : 0;
}

void host_non_max_suppression(host_call *call) {
  datum_pool *pool = call->pool;
  suppression job = {host_tensor(call, 0), .scores = host_tensor(call, 1)};
  const extent *boxes = &job.boxes->dims, *scores = &job.scores->dims;
  if (boxes->rank != 3 || scores->rank != 3 || boxes->lengths[2] != 4 ||
      boxes->lengths[0] != scores->lengths[0] || boxes->lengths[1] != scores->lengths[2]) {
    raise_error(TN_ERROR_ARGUMENT, "boxes %s do not go with scores %s",
                datum_describe(job.boxes, pool->memory), datum_describe(job.scores, pool->memory));
  }
  job.count = datum_count(job.scores) ? boxes->lengths[1] : 0;
  job.most = (int64_t)fmin(fmax(optional_real(call, 2, "the most boxes"), 0), (double)job.count);
  job.overlap = (float)optional_real(call, 3, "the overlap threshold");
  job.least_score = (float)optional_real(call, 4, "the score threshold");
  job.has_least_score = host_optional_input(call, 4);
  job.has_centres = call_integer(&call->node, "center_point_box", 0);
  job.candidates = pool_scratch(pool, job.count, sizeof(candidate));
  job.kept = pool_scratch(pool, job.most, sizeof(box));
  int64_t lists = job.most ? extent_count(scores, 0, 2) : 0, total = 0;
  int64_t *rows = pool_scratch(pool, lists * job.most, 3 * sizeof *rows);
  for (int64_t i = 0; i < lists; i++) {
    total += suppress(call, &job, i / scores->lengths[1], i % scores->lengths[1], rows + 3 * total);
  }
  host_set_output(call, 0,
                  datum_copying(pool, TN_I64, &(extent){2, {total, 3}, {call->node.step}}, rows));
}
