/* What a device can do at best, and how long that suggests an item takes. */
#ifndef TENTER_INSPECT_ROOFLINE_H
#define TENTER_INSPECT_ROOFLINE_H

#include "runtime/runtime.h"
#include "schedule/workload.h"

typedef struct roofline {
  target machine;
  precision precision;
  double flops_per_second; /* in f32, without matrix units */
  double bytes_per_second;
  bool is_measured;
} roofline;

/* A device that runs C is measured by small kernels, in a tenth of a second. For others, or where
 * `on` is NULL or there is no compiler, the figures are those of a typical machine of the
 * architecture. */
roofline roofline_find(const options *settings, const target *machine, device *on);

typedef struct estimate {
  workload work;
  double peak_flops; /* for its operands */
  double
      roofline_seconds; /* its arithmetic at the peak or its bytes at the bandwidth: the longer */
  double seconds;
} estimate;

/* `blocks` are those of its launch, if it has one. */
estimate estimate_item(const roofline *limits, const item *of, int64_t blocks, const int64_t *sizes,
                       arena *scratch);

/* What one more launch costs, however little it does. */
double launch_seconds(const target *machine);

#endif
