/* The two halves of attention on a GPU: its loop and softmax, and its products.
 *
 * A thread holds parts of two rows, as matrix units deal them out, and four threads hold them
 * whole. Half types are multiplied by those units, and f32 in plain arithmetic. */
#ifndef TENTER_KERNEL_WARP_ATTENTION_H
#define TENTER_KERNEL_WARP_ATTENTION_H

#include "kernel/result_tile.h"

/* What shares are multiplied by, and where their products are added up. */
typedef struct weighted_sums {
  shared_tile values;
  sum_strips strips;
  result_tile results;
} weighted_sums;

typedef struct attention_job {
  emitter *e;
  builder *b;
  const node *whole;
  shared_tile queries, keys;
  shared_tile lefts, rights; /* only for a sum of slopes */
  scratch shares;            /* only for plain arithmetic */
  weighted_sums own;
  weighted_sums beside; /* only if a weighted sum accompanies that of the slopes */
  value *peaks[2], *totals[2];
  double unit;         /* a score or a peak times this is its natural exponent */
  const expr *rows[2]; /* within the block */
  position batch;
  const expr *first_chunk, *all_chunks;
} attention_job;

static inline int64_t score_count(const attention_job *job) {
  return job->keys.rows / 2;
}

/* Within the chunk, of one of this thread's scores. */
const expr *key_of(const attention_job *job, int64_t score);

/* Zeros, for all the scores of a chunk at once: none may be made while a product is under way. */
value **create_scores(const attention_job *job, int64_t count);

/* A warpgroup does these in the background. */
void start_scores(const attention_job *job, const shared_tile *lefts, const shared_tile *rights,
                  const expr *stage, value **scores);
void start_sums(const attention_job *job, const weighted_sums *to, const expr *stage,
                value **shares);

/* Waits for the product that gives these sums, after which so many others were started. */
void await_product(const attention_job *job, value **sums, int64_t count, int later);

#endif
