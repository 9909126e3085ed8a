/* Nothing is sorted but one bucket: the leading bits of a share place it in a histogram, which
 * shows where the cut falls. */
#include "text/sampler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A float below 2 has 30 bits, of which the first 11 make buckets a sixteenth of an octave wide. */
enum { DROPPED_BITS = 19, BUCKETS = 1 << (30 - DROPPED_BITS) };

typedef struct contenders {
  contender *items;
  int64_t count;
  double total;
} contenders;

static int bucket_of(contender one) {
  uint32_t bits;
  memcpy(&bits, &one.share, sizeof bits);
  return (int)(bits >> DROPPED_BITS) & (BUCKETS - 1);
}

static int likelier_first(const void *left, const void *right) {
  const contender *a = left, *b = right;
  return a->share != b->share ? (a->share < b->share) - (a->share > b->share) : a->token - b->token;
}

/* The likeliest, until there are `most` of them or they weigh `enough`. */
static contenders keep_likeliest(contenders all, int64_t most, double enough) {
  int32_t counts[BUCKETS] = {0};
  double totals[BUCKETS] = {0};
  FOR_EACH (next, all) {
    counts[bucket_of(*next)]++;
    totals[bucket_of(*next)] += next->share;
  }
  contenders kept = {all.items, 0, 0};
  int cut = BUCKETS - 1;
  for (; cut > 0 && kept.count + counts[cut] < most && kept.total + totals[cut] < enough; cut--) {
    kept.count += counts[cut];
    kept.total += totals[cut];
  }
  int64_t above = 0, end = 0;
  for (int64_t n = 0; n < all.count; n++) {
    contender next = all.items[n];
    if (bucket_of(next) < cut) continue;
    int64_t place = bucket_of(next) > cut ? above++ : end;
    all.items[end++] = all.items[place];
    all.items[place] = next;
  }
  qsort(all.items + above, (size_t)(end - above), sizeof(contender), likelier_first);
  while (kept.count < end && kept.count < most && (kept.total < enough || kept.count == 0)) {
    kept.total += kept.items[kept.count++].share;
  }
  return kept;
}

/* The tokens above a floor, with the total of all. */
static contenders list_above(const sampler *how, const float *shares, int64_t count, float floor) {
  contenders listed = {how->room, 0, 0};
  for (int32_t token = 0; token < count; token++) {
    listed.items[listed.count] = (contender){shares[token], token};
    listed.count += shares[token] > floor;
    listed.total += shares[token];
  }
  return listed;
}

/* Most tokens are ruled out at a glance. Those below (1 - p) / count together weigh too little to
 * be needed for the share p; and as a rule there are k tokens above a modest floor. */
static contenders list_contenders(const sampler *how, const float *shares, int64_t count) {
  if (how->top_k >= count)
    return list_above(how, shares, count, (float)((1 - how->top_p) / (double)(count + 1)));
  contenders likely = list_above(how, shares, count, 0x1p-16F);
  return likely.count > how->top_k ? likely : list_above(how, shares, count, 0);
}

int32_t sample(sampler *how, const float *shares, int64_t count) {
  contenders left = list_contenders(how, shares, count);
  if (!(left.total > 0) || isinf(left.total)) return -1;
  if (how->top_k < left.count) left = keep_likeliest(left, how->top_k, INFINITY);
  if (how->top_p < 1) left = keep_likeliest(left, left.count, how->top_p * left.total);
  double draw = (double)(next_random(&how->random) >> 11) * 0x1p-53 * left.total;
  int64_t place = 0;
  while (place < left.count - 1 && (draw -= left.items[place].share) >= 0) place++;
  return left.items[place].token;
}
