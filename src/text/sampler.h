/* Drawing a token from a distribution, in time that is linear in the vocabulary. */
#ifndef TENTER_TEXT_SAMPLER_H
#define TENTER_TEXT_SAMPLER_H

#include "base/arena.h"

/* SplitMix64, for which any seed is as good as another. */
static inline uint64_t next_random(uint64_t *state) {
  uint64_t x = *state += UINT64_C(0x9e3779b97f4a7c15);
  x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
  return x ^ x >> 31;
}

typedef struct contender {
  float share;
  int32_t token;
} contender;

typedef struct sampler {
  int64_t top_k; /* at least 1 */
  double top_p;
  uint64_t random;
  contender *room; /* for the whole vocabulary */
} sampler;

/* The greatest share is 1. Gives -1 if one is not a number. */
int32_t sample(sampler *how, const float *shares, int64_t count);

#endif
