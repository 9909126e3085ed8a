/* Floats accumulate in double and are rounded once; integers wrap. */
#include "reference/anchors.h"

#include <math.h>

static tn_dtype accumulator(tn_dtype dtype) {
  return dtype_is(dtype, FLOATING) ? TN_F64 : dtype;
}

static void write_total(cursor *writer, scalar total) {
  tn_dtype dtype = writer->over->dtype;
  cursor_write(writer, dtype_is(dtype, FLOATING) ? scalar_of_real(dtype, total.real) : total);
}

/* The same elements, with the `moved` axes after the others. */
static array with_axes_last(const array *of, axis_set moved) {
  permutation order = {{0}};
  int count = 0;
  for (int axis = 0; axis < of->rank; axis++) {
    if (!(moved & AXIS(axis))) order.from[count++] = (uint8_t)axis;
  }
  for (int axis = 0; axis < of->rank; axis++) {
    if (moved & AXIS(axis)) order.from[count++] = (uint8_t)axis;
  }
  return array_permuted(of, order);
}

static void read_many(cursor *reader, scalar *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) values[i] = cursor_read(reader);
}

static scalar dot(tn_dtype dtype, const scalar *a, const scalar *b, int64_t count) {
  if (dtype_is(dtype, FLOATING)) {
    double total = 0;
    for (int64_t i = 0; i < count; i++) total += a[i].real * b[i].real;
    return (scalar){.real = total};
  }
  uint64_t total = 0;
  for (int64_t i = 0; i < count; i++) total += (uint64_t)a[i].integer * (uint64_t)b[i].integer;
  return scalar_of_integer(dtype, (int64_t)total);
}

void evaluate_reduce(const evaluation *step) {
  alu_op alu = step->node->as.reduce.alu;
  tn_dtype wide = accumulator(step->node->dtype);
  array x = with_axes_last(&step->inputs[0], step->node->as.reduce.axes);
  int64_t rows = array_count(&step->result);
  int64_t columns = array_count(&x) / rows;
  cursor reader = {.over = &x};
  cursor writer = {.over = &step->result};
  for (int64_t row = 0; row < rows; row++) {
    stop_if_cancelled(step);
    scalar total = alu_identity(alu, wide);
    for (int64_t column = 0; column < columns; column++) {
      total = alu_apply(alu, wide, (scalar[]){total, cursor_read(&reader)});
    }
    write_total(&writer, total);
  }
}

void evaluate_scan(const evaluation *step) {
  alu_op alu = step->node->as.scan.alu;
  tn_dtype wide = accumulator(step->node->dtype);
  array x = with_axes_last(&step->inputs[0], AXIS(step->node->as.scan.axis));
  array result = with_axes_last(&step->result, AXIS(step->node->as.scan.axis));
  cursor reader = {.over = &x};
  cursor writer = {.over = &result};
  for (int64_t rows = array_span(&x, 0, x.rank - 1); rows > 0; rows--) {
    stop_if_cancelled(step);
    scalar total = alu_identity(alu, wide);
    for (int64_t column = 0; column < x.dims[x.rank - 1]; column++) {
      total = alu_apply(alu, wide, (scalar[]){total, cursor_read(&reader)});
      write_total(&writer, total);
    }
  }
}

/* Takes the next rows x depth and columns x depth elements, and writes rows x columns. */
typedef struct product {
  cursor left, right, result;
  int64_t rows, columns, depth;
} product;

static void multiply(const evaluation *step, product *next) {
  arena *memory = arena_create_child(step->scratch);
  scalar *row = NEW_ARRAY(memory, scalar, next->depth);
  scalar *columns = NEW_ARRAY(memory, scalar, next->columns * next->depth);
  read_many(&next->right, columns, next->columns * next->depth);
  for (int64_t i = 0; i < next->rows; i++) {
    stop_if_cancelled(step);
    read_many(&next->left, row, next->depth);
    for (int64_t j = 0; j < next->columns; j++) {
      const scalar *column = columns + j * next->depth;
      write_total(&next->result, dot(step->node->dtype, row, column, next->depth));
    }
  }
  arena_destroy(memory);
}

void evaluate_contract(const evaluation *step) {
  contraction_axes axes = step->node->as.contract;
  const array *left = &step->inputs[0];
  array right = with_axes_last(&step->inputs[1], AXIS(axes.batch + axes.depth) - AXIS(axes.batch));
  product each = {
      .left = {.over = left},
      .right = {.over = &right},
      .result = {.over = &step->result},
      .rows = array_span(left, axes.batch, axes.rows),
      .columns = array_span(&right, axes.batch, axes.columns),
      .depth = array_span(left, axes.batch + axes.rows, axes.depth),
  };
  for (int64_t batch = array_span(left, 0, axes.batch); batch > 0; batch--) multiply(step, &each);
}

void evaluate_convolve(const evaluation *step) {
  const convolution *how = &step->node->as.convolve;
  const array *filters = &step->inputs[1];
  int rank = filters->rank;
  int64_t channels = filters->dims[1];
  int64_t outputs = filters->dims[0] / how->groups;
  for (int group = 0; group < how->groups; group++) {
    array x = array_sliced(&step->inputs[0], 1, group * channels, 1, channels);
    for (int axis = 2; axis < rank; axis++) {
      window taps = {filters->dims[axis], how->strides[axis - 2], how->dilations[axis - 2]};
      x = array_windowed(&x, axis, taps);
    }
    array patches = array_permuted(&x, permutation_moving(x.rank, 1, rank - 1));
    array own_filters = array_sliced(filters, 0, group * outputs, 1, outputs);
    array own_result = array_sliced(&step->result, 1, group * outputs, 1, outputs);
    own_result = with_axes_last(&own_result, AXIS(1));
    multiply(step, &(product){
                       .left = {.over = &patches},
                       .right = {.over = &own_filters},
                       .result = {.over = &own_result},
                       .rows = array_span(&own_result, 0, rank - 1),
                       .columns = outputs,
                       .depth = array_span(filters, 1, rank - 1),
                   });
  }
}

/* In place. Returns whether the result is NaN. */
static bool softmax(scalar *scores, int64_t count) {
  double largest = -INFINITY;
  double total = 0;
  for (int64_t i = 0; i < count; i++) largest = fmax(largest, scores[i].real);
  for (int64_t i = 0; i < count; i++) {
    scores[i].real = exp(scores[i].real - largest);
    total += scores[i].real;
  }
  for (int64_t i = 0; i < count; i++) scores[i].real /= total;
  return isnan(total);
}

void evaluate_attention(const evaluation *step) {
  attention how = step->node->as.attention;
  int last = step->result.rank - 1;
  int64_t depth = step->inputs[KEYS].dims[last];
  int64_t key_count = step->inputs[KEYS].dims[last - 1];
  int64_t width = step->result.dims[last];
  array transposed_values = with_axes_last(&step->inputs[VALUES], AXIS(last - 1));
  cursor readers[ATTENTION_INPUTS];
  for (int i = 0; i < ATTENTION_INPUTS; i++) {
    readers[i] = (cursor){.over = i == VALUES ? &transposed_values : &step->inputs[i]};
  }
  cursor writer = {.over = &step->result};
  scalar *query = NEW_ARRAY(step->scratch, scalar, depth);
  scalar *keys = NEW_ARRAY(step->scratch, scalar, key_count * depth);
  scalar *values = NEW_ARRAY(step->scratch, scalar, width * key_count);
  scalar *scores = NEW_ARRAY(step->scratch, scalar, key_count);
  for (int64_t row = 0; row < array_span(&step->result, 0, last); row++) {
    stop_if_cancelled(step);
    if (row % step->result.dims[last - 1] == 0) {
      read_many(&readers[KEYS], keys, key_count * depth);
      read_many(&readers[VALUES], values, width * key_count);
    }
    read_many(&readers[QUERIES], query, depth);
    for (int64_t key = 0; key < key_count; key++) {
      double score = how.scale * dot(TN_F64, query, keys + key * depth, depth).real;
      bool keep = cursor_read(&readers[SCORE_KEEP]).integer;
      scores[key].real = (keep ? score : 0) + cursor_read(&readers[SCORE_BIAS]).real;
    }
    bool is_zeroed = softmax(scores, key_count) && how.zero_void_rows;
    for (int64_t column = 0; column < width; column++) {
      const scalar *weighed = values + column * key_count;
      write_total(&writer, dot(TN_F64, scores, weighed, is_zeroed ? 0 : key_count));
    }
  }
}
