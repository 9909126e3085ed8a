/* Floats accumulate in double and are rounded once; integers wrap. */
#include "reference/anchors.h"

#include <math.h>
#include <stdlib.h>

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
    enum { CHAINS = 8 }; /* so that no addition waits for the last */
    double totals[CHAINS] = {0}, total = 0;
    int64_t i = 0;
    for (; i + CHAINS <= count; i += CHAINS) {
#pragma GCC unroll 8
      for (int n = 0; n < CHAINS; n++) totals[n] += a[i + n].real * b[i + n].real;
    }
    for (; i < count; i++) total += a[i].real * b[i].real;
    for (int n = 0; n < CHAINS; n++) total += totals[n];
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

typedef struct sorted {
  const node *by;
  scalar value;
  int64_t index;
} sorted;

static bool is_below(tn_dtype dtype, scalar a, scalar b) {
  if (dtype_is(dtype, FLOATING) && isnan(b.real)) return !isnan(a.real);
  return alu_apply(ALU_LT, dtype, (scalar[]){a, b}).integer;
}

static int compare_sorted(const void *left, const void *right) {
  const sorted *a = left;
  const sorted *b = right;
  tn_dtype dtype = a->by->inputs[0]->dtype;
  int order = is_below(dtype, b->value, a->value) - is_below(dtype, a->value, b->value);
  if (order == 0) return (a->index > b->index) - (a->index < b->index);
  return a->by->as.sort.descending ? -order : order;
}

void evaluate_sort(const evaluation *step) {
  array x = with_axes_last(&step->inputs[0], AXIS(step->node->as.sort.axis));
  array result = with_axes_last(&step->result, AXIS(step->node->as.sort.axis));
  int64_t length = x.dims[x.rank - 1];
  sorted *row = NEW_ARRAY(step->scratch, sorted, length);
  cursor reader = {.over = &x};
  cursor writer = {.over = &result};
  for (int64_t rows = array_span(&x, 0, x.rank - 1); rows > 0; rows--) {
    stop_if_cancelled(step);
    for (int64_t i = 0; i < length; i++) row[i] = (sorted){step->node, cursor_read(&reader), i};
    qsort(row, (size_t)length, sizeof *row, compare_sorted);
    for (int64_t i = 0; i < length; i++) cursor_write(&writer, (scalar){.integer = row[i].index});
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

/* The products of each row of one array with all the rows of another, batch by batch. */
typedef struct row_products {
  cursor left, right;
  scalar *row, *rows;
  int64_t depth, count;
} row_products;

static row_products begin_products(const evaluation *step, const array *left, const array *right) {
  int64_t depth = right->dims[right->rank - 1];
  int64_t count = right->dims[right->rank - 2];
  return (row_products){{.over = left},
                        {.over = right},
                        NEW_ARRAY(step->scratch, scalar, depth),
                        NEW_ARRAY(step->scratch, scalar, depth * count),
                        depth,
                        count};
}

static void next_row(row_products *of, bool starts_batch) {
  if (starts_batch) read_many(&of->right, of->rows, of->count * of->depth);
  read_many(&of->left, of->row, of->depth);
}

static double product_with(const row_products *of, int64_t row) {
  return dot(TN_F64, of->row, of->rows + row * of->depth, of->depth).real;
}

static double largest_of(const scalar *scores, int64_t count) {
  double largest = -INFINITY;
  for (int64_t i = 0; i < count; i++) largest = fmax(largest, scores[i].real);
  return largest;
}

/* Replaces each score by exp(score - shift), and returns their sum. */
static double exponentiate(scalar *scores, int64_t count, double shift) {
  double total = 0;
  for (int64_t i = 0; i < count; i++) {
    scores[i].real = exp(scores[i].real - shift);
    total += scores[i].real;
  }
  return total;
}

static double log_total(scalar *scores, int64_t count) {
  double largest = largest_of(scores, count);
  if (largest == -INFINITY) largest = 0;
  return largest + log(exponentiate(scores, count, largest));
}

/* In place. Returns whether the result is NaN. */
static bool softmax(scalar *scores, int64_t count) {
  double total = exponentiate(scores, count, largest_of(scores, count));
  for (int64_t i = 0; i < count; i++) scores[i].real /= total;
  return isnan(total);
}

/* `slopes` is NULL unless the node is a PART_SLOPE_SUM. */
static void finish_row(const node *of, scalar *scores, const double *slopes, const scalar *values,
                       int64_t count, cursor *writer) {
  if (of->op == OP_ATTENTION) {
    if (softmax(scores, count) && of->as.attention.zero_void_rows) count = 0;
  } else if (of->as.part.which == PART_LOG_TOTAL) {
    write_total(writer, (scalar){.real = log_total(scores, count)});
    return;
  } else {
    exponentiate(scores, count, 0);
    for (int64_t key = 0; slopes && key < count; key++) scores[key].real *= slopes[key];
  }
  for (int64_t column = 0; column < writer->over->dims[writer->over->rank - 1]; column++) {
    write_total(writer, dot(TN_F64, scores, values + column * count, count));
  }
}

void evaluate_attention(const evaluation *step) {
  const node *of = step->node;
  const array *inputs = step->inputs;
  double scale = of->op == OP_ATTENTION ? of->as.attention.scale : of->as.part.scale;
  int last = step->result.rank - 1;
  int64_t count = inputs[KEYS].dims[last - 1];
  int64_t width = step->result.dims[last];
  array transposed_values = with_axes_last(&inputs[VALUES], AXIS(last - 1));
  cursor readers[SLOPE_INPUTS];
  for (int i = VALUES; i < of->input_count; i++) {
    readers[i] = (cursor){.over = i == VALUES ? &transposed_values : &inputs[i]};
  }
  row_products matches = begin_products(step, &inputs[QUERIES], &inputs[KEYS]);
  row_products factors = {0};
  double *slopes = NULL;
  if (of->input_count == SLOPE_INPUTS) {
    factors = begin_products(step, &inputs[SLOPE_LEFT], &inputs[SLOPE_RIGHT]);
    slopes = NEW_ARRAY(step->scratch, double, count);
  }
  scalar *values = NEW_ARRAY(step->scratch, scalar, width * count);
  scalar *scores = NEW_ARRAY(step->scratch, scalar, count);
  cursor writer = {.over = &step->result};
  for (int64_t row = 0; row < array_span(&step->result, 0, last); row++) {
    stop_if_cancelled(step);
    bool starts_batch = row % step->result.dims[last - 1] == 0;
    if (starts_batch) read_many(&readers[VALUES], values, width * count);
    next_row(&matches, starts_batch);
    next_row(&factors, starts_batch);
    for (int64_t key = 0; key < count; key++) {
      bool keep = cursor_read(&readers[SCORE_KEEP]).integer;
      double score = keep ? scale * product_with(&matches, key) : 0;
      scores[key].real = score + cursor_read(&readers[SCORE_BIAS]).real;
      if (!slopes) continue;
      double offset = cursor_read(&readers[SLOPE_OFFSET]).real;
      slopes[key] = keep ? product_with(&factors, key) - offset : 0;
    }
    finish_row(of, scores, slopes, values, count, &writer);
  }
}
