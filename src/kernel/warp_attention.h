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
  scratch key_terms[MOST_KEY_TERMS];
  weighted_sums own;
  weighted_sums beside; /* only if a weighted sum accompanies that of the slopes */
  value *peaks[2], *totals[2];
  double unit;            /* a score or a peak times this is its natural exponent */
  const expr *rows[2];    /* within the block */
  const expr *clamped[2]; /* the queries of those rows, or the last */
  position batch;
  const expr *first_chunk, *all_chunks;
  const expr *query_stage;
} attention_job;

static inline int64_t score_count(const attention_job *job) {
  return job->keys.rows / 2;
}

/* ---- warp_attention.c: the steps of a block, in order */

attention_job declare_attention(emitter *e);

/* Those that a mask of positions may show to a query, in terms of that query. */
span keys_seen_by_any(const attention_job *job);

/* Returns the corner of one of a head's tiles of queries. */
corner enter_head(attention_job *job, const expr *batch, const expr *place);

/* Returns how many chunks those queries take, which is at least one. */
const expr *find_chunks(attention_job *job, corner first);
const expr *chunk_of(const attention_job *job, const expr *step);

void begin_block(attention_job *job, corner first, crew workers, const expr *warp);
void attend_to_chunk(attention_job *job, const expr *chunk, const expr *stage);
void finish_block(attention_job *job);

/* The parts of attend_to_chunk. A sum of slopes has those after its scores, in the same array. */
typedef struct score_terms score_terms;
const score_terms *read_terms(const attention_job *job, const expr *chunk, const expr *stage);
void start_chunk(const attention_job *job, const expr *stage, value **scores);

/* These two put new values in the array. `factors` are for the earlier sums of each row. */
void find_exponents(attention_job *job, const expr *chunk, value **scores, const score_terms *terms,
                    value *factors[2]);
void turn_into_shares(const attention_job *job, value **exponents);
void scale_sums(const attention_job *job, value *const factors[2]);
void await_sums(const attention_job *job, const weighted_sums *to);

/* ---- attention_products.c */

/* The shares as the left operand of a product. */
value **round_shares(const attention_job *job, value **shares);

/* Within the chunk, of one of this thread's scores. */
const expr *key_of(const attention_job *job, int64_t score);

/* A warpgroup does these in the background. */
void start_scores(const attention_job *job, const shared_tile *lefts, const shared_tile *rights,
                  const expr *stage, value **scores);
void start_sums(const attention_job *job, const weighted_sums *to, const expr *stage,
                value **rounded);

/* Waits for the product that gives these sums, after which so many others were started. */
void await_product(const attention_job *job, value **sums, int64_t count, int later);

#endif
