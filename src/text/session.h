/* A decoder's compiled programs, and the text that its caches hold. Everything here raises, and
 * leaves its tensors in the caller's scope. */
#ifndef TENTER_TEXT_SESSION_H
#define TENTER_TEXT_SESSION_H

#include "tenter/jit.h"
#include "text/decoder.h"

typedef struct session {
  tn_context *context;
  decoder model;
  int64_t context_tokens, chunk_tokens, reach_step;
  int32_t *seen; /* the tokens in the caches */
  int64_t seen_count;
  tn_jit *absorb, *step, *score, *weigh;
} session;

/* It lives in the source's memory. Its programs for generating are compiled. */
session *session_create(tn_context *context, const source *from, int64_t context_tokens);

typedef struct prediction {
  tn_tensor *logits, *likeliest;
} prediction;

/* Adds one token to the text, for which there must be room. */
prediction session_step(session *run, int32_t token);

/* Makes the text these tokens, of which there are some and not too many. Sets *computed. */
prediction session_read(session *run, tn_tokens tokens, int64_t *computed);

/* Empties the caches. A NaN in them would outlive its text: attention multiplies it by 0. */
void session_forget(session *run);

/* The probabilities at a temperature, as shares of the greatest. */
tn_tensor *session_weigh(session *run, tn_tensor *logits, double temperature);

/* The sum of the negative log-likelihoods of the tokens after the one at `first`. */
double session_loss(session *run, tn_tokens tokens, int64_t first);

#endif
