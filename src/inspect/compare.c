#include "inspect/compare.h"

#include <math.h>

static double element(const sample *of, int64_t index) {
  return scalar_as_real(of->dtype, scalar_load(of->dtype, of->bytes, index));
}

unsigned dtypes_of(const node *x, const options *settings) {
  return 1U << x->dtype |
         (node_is_product(x) && settings->precision == PRECISION_TF32 ? ROUNDS_TO_TF32 : 0);
}

bool exceeds_f16(sample value, int64_t count) {
  for (int64_t i = 0; i < count && dtype_is(value.dtype, FLOATING); i++) {
    double size = fabs(element(&value, i));
    if (size >= 65520 && isfinite(size)) return true;
  }
  return false;
}

/* Some tens of roundings of a half type; for the others, room for long sums in any order. */
static double default_rtol(unsigned dtypes) {
  if (dtypes & 1U << TN_BF16) return 0x1p-4;
  if (dtypes & (1U << TN_F16 | ROUNDS_TO_TF32)) return 0x1p-7;
  return dtypes & 1U << TN_F32 ? 5e-4 : 1e-10;
}

/* The lowest numbers of f16 and f32 stand for -infinity in masks, and say nothing of the rest. */
static bool is_ordinary(double value) {
  return fabs(value) < 1e30 && value != -65504;
}

typedef struct extent {
  double typical, largest; /* the root mean square, and the greatest magnitude */
} extent;

/* Of the ordinary elements of `of`, or of their differences from `less`. */
static extent measure(const sample *of, const sample *less, int64_t count) {
  double squares = 0, counted = 0, largest = 0;
  for (int64_t i = 0; i < count; i++) {
    double value = element(of, i), other = less ? element(less, i) : 0;
    if (!is_ordinary(value) || !is_ordinary(other)) continue;
    double size = fabs(value - other);
    squares += size * size;
    largest = size > largest ? size : largest;
    counted++;
  }
  return (extent){counted > 0 ? sqrt(squares / counted) : 0, largest};
}

double relative_distance(sample actual, sample expected, int64_t count) {
  double distance = measure(&actual, &expected, count).typical;
  return distance > 0 ? distance / measure(&expected, NULL, count).typical : 0;
}

/* Welford's running sums. */
typedef struct correlation {
  double count, mean_a, mean_b, squares_a, squares_b, products;
} correlation;

static void correlate(correlation *sums, double a, double b) {
  double from_a = a - sums->mean_a, from_b = b - sums->mean_b, share = 1 / ++sums->count;
  sums->mean_a += from_a * share;
  sums->mean_b += from_b * share;
  sums->squares_a += from_a * (a - sums->mean_a);
  sums->squares_b += from_b * (b - sums->mean_b);
  sums->products += from_a * (b - sums->mean_b);
}

static bool is_near(const comparison *both, const sample *oracle, int64_t i,
                    const agreement *limits) {
  tn_dtype dtype = both->actual.dtype;
  if (!dtype_is(dtype, FLOATING)) {
    return scalar_load(dtype, both->actual.bytes, i).integer ==
           scalar_load(oracle->dtype, oracle->bytes, i).integer;
  }
  double actual = element(&both->actual, i), expected = element(oracle, i);
  if (actual == expected || (isnan(actual) && isnan(expected))) return true;
  return isfinite(expected) &&
         fabs(actual - expected) <= limits->atol + limits->rtol * fabs(expected);
}

/* `native` may be NULL. */
static agreement look(const comparison *both, const sample *native, agreement found,
                      bool is_strict) {
  double size = measure(&both->expected, NULL, both->count).typical;
  bool has_f16 = both->dtypes & 1U << TN_F16;
  correlation sums = {0};
  for (int64_t i = 0; i < both->count; i++) {
    double actual = element(&both->actual, i), expected = element(&both->expected, i);
    bool are_finite = isfinite(actual) && isfinite(expected);
    if (are_finite) {
      double error = fabs(actual - expected), against = fmax(fabs(expected), size);
      found.max_abs_error = fmax(found.max_abs_error, error);
      if (error > 0) found.max_rel_error = fmax(found.max_rel_error, error / against);
      if (is_ordinary(expected)) correlate(&sums, actual, expected);
    }
    if (is_near(both, &both->expected, i, &found)) continue;
    bool is_excusable = are_finite ? !is_strict : !has_f16;
    if (native && is_excusable && is_near(both, native, i, &found)) continue;
    found.wrong++;
    found.nan_mismatches += isnan(actual) != isnan(expected);
    found.inf_mismatches += !are_finite && !isnan(actual) && !isnan(expected);
    found.overflows |= has_f16 && isfinite(expected) && !isfinite(actual);
  }
  found.pcc = sums.products / (sqrt(sums.squares_a) * sqrt(sums.squares_b));
  return found;
}

static agreement first_limits(const comparison *both, const options *settings) {
  agreement limits = {.rtol = settings->verify_rtol, .atol = settings->verify_atol};
  if (isnan(limits.rtol)) limits.rtol = default_rtol(both->dtypes);
  if (!isnan(limits.atol)) return limits;
  double least_step = both->dtypes & 1U << TN_F16 ? 0x1p-23 : 0x1p-126;
  limits.atol = limits.rtol * measure(&both->expected, NULL, both->count).typical + least_step;
  return limits;
}

agreement compare(const comparison *both, const options *settings) {
  bool is_strict = !isnan(settings->verify_rtol) || !isnan(settings->verify_atol);
  agreement limits = first_limits(both, settings), found = look(both, NULL, limits, is_strict);
  sample native = {0};
  if (found.wrong > 0) {
    native = both->ask(both->state, OPINION_NATIVE);
    if (!is_strict) limits.atol += 2 * measure(&native, &both->expected, both->count).largest;
    found = look(both, &native, limits, is_strict);
  }
  if (found.wrong > 0 && !is_strict && dtype_is(both->actual.dtype, FLOATING)) {
    sample jittered = both->ask(both->state, OPINION_JITTERED);
    double narrowing = both->dtypes == 1U << TN_F64 ? 0x1p-29 : 1;
    limits.atol += narrowing * measure(&jittered, &both->expected, both->count).typical;
    found = look(both, &native, limits, is_strict);
  }
  found.passes = found.wrong == 0 && !(found.pcc < settings->verify_pcc);
  return found;
}
