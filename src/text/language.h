/* The inside of a language model. */
#ifndef TENTER_TEXT_LANGUAGE_H
#define TENTER_TEXT_LANGUAGE_H

#include "tenter/language.h"
#include "text/session.h"

struct tn_language_model {
  tn_context *context;
  source from; /* whose memory is the model's */
  session *run;
  tn_tokenizer *tokenizer; /* or NULL, and then this says why: */
  failure without_tokenizer;
  float *scores;  /* one for each token */
  arena *results; /* of the latest generation */
  bool is_busy;
};

/* The way in: the body runs in a scope of its own. */
tn_status language_enter(tn_language_model *model, entry_body *body, void *state);

/* The prompt, once checked; or the start token, for an empty one. */
tn_tokens usable_prompt(const tn_language_model *model, tn_tokens prompt);

/* Copies f32 [1, vocabulary] to the model's scores. */
void read_scores(tn_language_model *model, tn_tensor *scores);

/* Whether the model's scores have no NaN and no positive infinity. */
bool has_sound_scores(const tn_language_model *model);

#endif
