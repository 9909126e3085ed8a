/* Learning-rate schedules. A span of no steps is over as soon as it starts. */
#include <math.h>

#include "tenter/optimizer.h"

/* From 0 to 1. */
static double fraction_done(int64_t step, int64_t steps) {
  return step < 0 ? 0 : step >= steps ? 1 : (double)step / (double)steps;
}

double tn_schedule_warmup(int64_t step, int64_t steps) {
  return step >= steps ? 1 : fraction_done(step + 1, steps);
}

double tn_schedule_linear(int64_t step, int64_t steps, double last) {
  return last + (1 - last) * (1 - fraction_done(step, steps));
}

double tn_schedule_cosine(int64_t step, int64_t steps, double last) {
  return last + (1 - last) * (1 + cos(M_PI * fraction_done(step, steps))) / 2;
}

double tn_schedule_step(int64_t step, int64_t period, double factor) {
  int64_t periods = step > 0 && period > 0 ? step / period : 0;
  return pow(factor, (double)periods);
}
