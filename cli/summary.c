/* An array in a few lines:
 *
 *   logits: f32 [1, 1000]
 *     range   -12.3 to 9.87, mean -10.1
 *     values  -10.2 -9.81 -11.1 -10.7 -9.92 -10.3 -11.4 -9.5 ...
 *     top     [281] 9.87  [285] 7.01  [282] 6.2  [287] -1.3  [728] -2.44 */
#include <inttypes.h>
#include <math.h>

#include "cli.h"

enum { SHOWN_VALUES = 8, ALL_VALUES_UP_TO = 12, TOP_ENTRIES = 5, RANKED_ROWS = 4 };

void print_heading(FILE *out, const char *name, const tn_array *array) {
  print_name(out, name);
  fprintf(out, ": %s [", tn_dtype_name(array->dtype));
  for (int axis = 0; axis < array->rank; axis++) {
    fprintf(out, "%s%" PRId64, axis ? ", " : "", array->shape[axis]);
  }
  fputc(']', out);
}

static void print_element(FILE *out, const tn_array *array, int64_t index) {
  double value = tn_array_element(array, index);
  if (array->dtype == TN_I64) { /* a double cannot hold every one */
    fprintf(out, "%" PRId64, ((const int64_t *)array->data)[index]);
  } else if (array->dtype == TN_U64) {
    fprintf(out, "%" PRIu64, ((const uint64_t *)array->data)[index]);
  } else if (array->dtype == TN_BOOL) {
    fputs(value != 0 ? "true" : "false", out);
  } else if (isnan(value)) {
    fputs("nan", out);
  } else {
    fprintf(out, is_floating(array->dtype) ? "%.5g" : "%.0f", value);
  }
}

static void print_range(FILE *out, const tn_array *array, int64_t count) {
  int64_t lowest = -1, highest = -1, nans = 0;
  double low = 0, high = 0, sum = 0;
  for (int64_t index = 0; index < count; index++) {
    double value = tn_array_element(array, index);
    if (isnan(value)) {
      nans++;
      continue;
    }
    sum += value;
    if (lowest < 0 || value < low) {
      low = value;
      lowest = index;
    }
    if (highest < 0 || value > high) {
      high = value;
      highest = index;
    }
  }
  fputs("  range   ", out);
  if (nans < count) {
    print_element(out, array, lowest);
    fputs(" to ", out);
    print_element(out, array, highest);
    if (!isnan(sum)) fprintf(out, ", mean %.5g", sum / (double)(count - nans));
  }
  if (nans) fprintf(out, "%s%" PRId64 " NaN", nans < count ? ", and " : "", nans);
  fputc('\n', out);
}

static void print_values(FILE *out, const tn_array *array, int64_t count) {
  int64_t shown = count <= ALL_VALUES_UP_TO ? count : SHOWN_VALUES;
  fputs("  values ", out);
  for (int64_t index = 0; index < shown; index++) {
    fputc(' ', out);
    print_element(out, array, index);
  }
  fputs(shown < count ? " ...\n" : "\n", out);
}

/* The largest entry of a row that ranks after entry `last`, or -1. Ties go to the earlier entry. */
static int64_t next_best(const tn_array *array, int64_t first, int64_t length, int64_t last) {
  double ceiling = last < 0 ? INFINITY : tn_array_element(array, first + last), record = 0;
  int64_t best = -1;
  for (int64_t at = 0; at < length; at++) {
    double value = tn_array_element(array, first + at);
    bool ranks_after = value < ceiling || (value == ceiling && at > last);
    if (!ranks_after || (best >= 0 && value <= record)) continue;
    best = at;
    record = value;
  }
  return best;
}

static void print_top_entries(FILE *out, const tn_array *array, int64_t first, int64_t length) {
  fputs("  top   ", out);
  int64_t entry = -1;
  for (int n = 0; n < TOP_ENTRIES && (entry = next_best(array, first, length, entry)) >= 0; n++) {
    fprintf(out, "  [%" PRId64 "] ", entry);
    print_element(out, array, first + entry);
  }
  fputc('\n', out);
}

void print_summary(FILE *out, const tn_array *array) {
  int64_t count = tn_array_count(array);
  if (count > 1) print_range(out, array, count);
  if (count > 0) print_values(out, array, count);
  if (count < 2 || !is_floating(array->dtype)) return;
  /* One row, or a small batch of them, may well be a classifier's scores. */
  int64_t length = array->shape[array->rank - 1], rows = count / length;
  if (length < 2 || rows > (array->rank == 2 ? RANKED_ROWS : 1)) return;
  for (int64_t row = 0; row < rows; row++) print_top_entries(out, array, row * length, length);
}
