#include "base/statistics.h"

#include <inttypes.h>
#include <math.h>

statistics statistics_of(tn_dtype dtype, const void *elements, int64_t count) {
  statistics found = {.least = NAN, .most = NAN};
  for (int64_t i = 0; i < count; i++) {
    double value = scalar_as_real(dtype, scalar_load(dtype, elements, i));
    found.nans += isnan(value) != 0;
    found.infinities += isinf(value) != 0;
    if (!isfinite(value)) continue;
    found.least = found.least < value ? found.least : value;
    found.most = found.most > value ? found.most : value;
    found.mean += value;
  }
  int64_t finite = count - found.nans - found.infinities;
  found.mean = finite > 0 ? found.mean / (double)finite : NAN;
  return found;
}

void statistics_print(text *out, statistics found) {
  text_print(out, "range %s to %s, mean %s, %" PRId64 " NaN, %" PRId64 " infinite",
             real_string(out->memory, "%.5g", found.least),
             real_string(out->memory, "%.5g", found.most),
             real_string(out->memory, "%.5g", found.mean), found.nans, found.infinities);
}
