#include "ops/signals.h"

#include <inttypes.h>
#include <math.h>

#include "ops/indexing.h"
#include "ops/products.h"

/* Up to this length a transform is one product with a matrix. Longer ones are split. */
enum { LONGEST_DIRECT = 128, LARGEST_RADIX = 64, LONGEST_PRIME = 1 << 14 };

typedef struct complex_pair {
  const node *real, *imaginary; /* the second is NULL where it is zero */
} complex_pair;

static complex_pair complex_product(binary_op *multiply, complex_pair a, complex_pair b) {
  complex_pair product = {multiply(a.real, b.real), multiply(a.real, b.imaginary)};
  if (!a.imaginary) return product;
  return (complex_pair){op_subtract(product.real, multiply(a.imaginary, b.imaginary)),
                        op_add(product.imaginary, multiply(a.imaginary, b.real))};
}

/* Rounds away what f64 adds to a cosine that is exactly 0. */
static const node *cosine_of_turns(const node *turns, tn_dtype dtype) {
  const node *cosine = op_cos(op_times(turns, 2 * M_PI));
  const node *is_noise = op_less(op_abs(cosine), op_number(cosine, 1e-15));
  return op_cast(op_where(is_noise, op_number(cosine, 0), cosine), dtype);
}

/* [rows, columns] of exp(-2 pi i row column / period) */
static complex_pair roots(const node *model, int64_t rows, int64_t columns, int64_t period) {
  graph *owner = model->graph;
  const node *steps = op_multiply(op_along(op_count(owner, graph_number(owner, rows)), 0, 2),
                                  op_count(owner, graph_number(owner, columns)));
  const node *turns = op_cast(op_remainder(steps, op_number(steps, (double)period)), TN_F64);
  turns = op_divide(turns, op_number(turns, (double)period));
  return (complex_pair){cosine_of_turns(turns, model->dtype),
                        cosine_of_turns(op_plus(turns, 0.25), model->dtype)};
}

static int64_t radix_of(int64_t length) {
  for (int64_t radix = LARGEST_RADIX; radix > 1; radix--) {
    if (length % radix == 0) return radix;
  }
  return 1;
}

/* [rows * outer, inner] as [rows * inner, outer] */
static const node *transposed(const node *x, int64_t outer, int64_t inner) {
  graph *owner = x->graph;
  const expr *rows = expr_over(node_element_count(x), outer * inner);
  x = op_reshape(x, &(shape){3, {rows, graph_number(owner, outer), graph_number(owner, inner)}});
  return op_move_axis(x, 1, 2);
}

static complex_pair transposed_pair(complex_pair x, int64_t outer, int64_t inner) {
  return (complex_pair){transposed(x.real, outer, inner),
                        x.imaginary ? transposed(x.imaginary, outer, inner) : NULL};
}

/* Along the last axis. Cooley and Tukey's step: transform the columns of the signal as a matrix
 * [radix, rest], turn each element, and transform the rows. */
static complex_pair transform(complex_pair x, int64_t length) {
  int64_t radix = radix_of(length), rest = length / radix;
  if (length <= LONGEST_DIRECT || radix == 1) {
    if (length > LONGEST_PRIME) {
      raise_error(TN_ERROR_UNSUPPORTED,
                  "the length has a factor, %" PRId64 ", that is above %d and cannot be split",
                  length, LONGEST_PRIME);
    }
    return complex_product(op_matmul, x, roots(x.real, length, length, length));
  }
  complex_pair y = transform(transposed_pair(x, radix, rest), radix);
  y = complex_product(op_multiply, y, roots(x.real, rest, radix, length));
  y = transposed_pair(transform(transposed_pair(y, rest, radix), rest), radix, rest);
  return (complex_pair){op_reshape(y.real, x.real->shape), op_reshape(y.imaginary, x.real->shape)};
}

static const node *fitted(const node *x, int64_t length) {
  const expr *missing = expr_sub(graph_number(x->graph, length), node_dim(x, -1));
  return op_pad(x, -1, (padding){.before = graph_number(x->graph, 0), .after = missing});
}

/* A half spectrum counts twice, but for the terms that are their own mirror images. */
static const node *counting_mirror_images(const node *x, int64_t length) {
  const node *doubled = op_times(op_count(x->graph, graph_number(x->graph, length)), 2);
  const node *whole = op_number(doubled, (double)length);
  const node *is_single = op_equal(op_remainder(doubled, whole), op_number(doubled, 0));
  x = fitted(fitted(x, length / 2 + 1), length);
  return op_where(is_single, x, op_times(x, 2));
}

const node *op_fourier(const node *x, int axis, fourier_rules how) {
  graph *owner = x->graph;
  int last = node_rank(x) - 1;
  op_check_dtype(x, "the signal", FLOATING);
  bool is_complex = expr_is(node_dim(x, last), 2);
  if (axis == last || !(is_complex || expr_is(node_dim(x, last), 1)) || how.length < 1 ||
      how.length > INT32_MAX) {
    raise_error(TN_ERROR_ARGUMENT, "cannot transform %" PRId64 " points along axis %d of %s",
                how.length, axis, op_describe(x));
  }
  bool gives_real = how.is_inverse && how.is_one_sided;
  const node *parts[2] = {0};
  for (int i = 0; i <= is_complex; i++) {
    const node *part = op_squeeze(op_pick(op_widen(x), last, graph_number(owner, i)), AXIS(last));
    part = op_move_axis(part, axis, -1);
    parts[i] = gives_real ? counting_mirror_images(part, how.length) : fitted(part, how.length);
  }
  /* The inverse is the conjugate of the conjugate's transform. */
  if (how.is_inverse && is_complex) parts[1] = op_negate(parts[1]);
  complex_pair y = transform((complex_pair){parts[0], parts[1]}, how.length);
  parts[0] = y.real;
  parts[1] = how.is_inverse ? op_negate(y.imaginary) : y.imaginary;
  for (int i = 0; i < 2; i++) {
    if (how.is_inverse) parts[i] = op_times(parts[i], 1 / (double)how.length);
    if (how.is_one_sided && !how.is_inverse) parts[i] = fitted(parts[i], how.length / 2 + 1);
    parts[i] = op_move_axis(parts[i], -1, axis);
  }
  return op_cast(op_stack(parts, gives_real ? 1 : 2, last), x->dtype);
}

const node *op_cosine_window(graph *owner, const expr *length, const expr *period,
                             const double a[3]) {
  const node *angles = op_divide(op_times(op_cast(op_count(owner, length), TN_F64), 2 * M_PI),
                                 op_cast(op_size(owner, period), TN_F64));
  return op_plus(
      op_add(op_times(op_cos(angles), -a[1]), op_times(op_cos(op_times(angles, 2)), a[2])), a[0]);
}

/* The bin of edge `first` and of each after it. Mels are proportional to log(1 + hertz / 700). */
static const node *mel_edges(graph *owner, mel_bands bands, int first) {
  double low = log1p(bands.lowest_hertz / 700), high = log1p(bands.highest_hertz / 700);
  const node *places = op_cast(op_count(owner, graph_number(owner, bands.count)), TN_F64);
  places = op_times(op_plus(places, first), (high - low) / ((double)bands.count + 2));
  const node *hertz = op_times(op_expm1(op_plus(places, low)), 700);
  return op_floor(op_divide(op_times(hertz, (double)bands.transform_length + 1),
                            op_number(hertz, bands.sample_rate)));
}

const node *op_mel_weights(graph *owner, mel_bands bands) {
  if (bands.count < 0 || bands.transform_length < 0) {
    raise_error(TN_ERROR_ARGUMENT, "the numbers of bands and of points cannot be negative");
  }
  const node *left = mel_edges(owner, bands, 0);
  const node *peak = mel_edges(owner, bands, 1);
  const node *right = mel_edges(owner, bands, 2);
  const node *bins = op_count(owner, graph_number(owner, bands.transform_length / 2 + 1));
  const node *beyond = op_subtract(op_along(op_cast(bins, TN_F64), 0, 2), peak);
  const node *zero = op_number(peak, 0), *one = op_number(peak, 1);
  const node *reach =
      op_where(op_less(beyond, zero), op_subtract(peak, left), op_subtract(right, peak));
  return op_maximum(op_subtract(one, op_divide(op_abs(beyond), op_maximum(reach, one))), zero);
}
