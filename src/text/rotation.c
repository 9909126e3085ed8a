/* To stretch a model's context, the slow frequencies are divided by a factor and the fast ones are
 * kept. The scalings differ in how they blend the two. */
#include <math.h>

#include "text/source.h"

static double ramp(double x, double low, double high) {
  return fmin(fmax((x - low) / (high == low ? 0.001 : high - low), 0), 1);
}

/* The place of the pair that makes so many turns in the trained length. */
static double pair_making(const architecture *design, double turns) {
  const rotation *turning = &design->turning;
  return (double)design->head_width * log(turning->trained_tokens / (turns * 2 * M_PI)) /
         (2 * log(turning->base));
}

static double share_scaled(const architecture *design, int64_t pair, double frequency) {
  const rotation *turning = &design->turning;
  switch (turning->scaling) {
    case UNSCALED: return 0;
    case SCALED_LINEARLY: return 1;
    case SCALED_AS_LLAMA3:
      return 1 - ramp(turning->trained_tokens * frequency / (2 * M_PI), turning->slow_turns,
                      turning->fast_turns);
    case SCALED_BY_YARN: break;
  }
  double low = pair_making(design, turning->fast_turns),
         high = pair_making(design, turning->slow_turns);
  if (!turning->keeps_fractions) {
    low = floor(low);
    high = ceil(high);
  }
  return ramp((double)pair, fmax(low, 0), fmin(high, (double)design->head_width - 1));
}

void find_frequencies(const architecture *design, float *frequencies) {
  const rotation *turning = &design->turning;
  for (int64_t pair = 0; pair < design->head_width / 2; pair++) {
    double plain = pow(turning->base, -2 * (double)pair / (double)design->head_width);
    double share = share_scaled(design, pair, plain);
    frequencies[pair] = (float)(plain * (1 - share + share / turning->factor));
    if (isfinite(frequencies[pair]) && frequencies[pair] >= 0) continue;
    raise_error(TN_ERROR_FILE, "the settings of its rotary embeddings give no frequencies");
  }
}

double rotation_amplitude(const rotation *turning) {
  if (turning->scaling != SCALED_BY_YARN) return 1;
  return turning->amplitude != 0 ? turning->amplitude : 1 + 0.1 * log(fmax(turning->factor, 1));
}
