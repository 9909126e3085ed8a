/* Loading a language model, and the questions that it answers without generating. */
#include "text/language.h"

#include <inttypes.h>
#include <math.h>

#include "eval/store.h"

enum { USUAL_CONTEXT_TOKENS = 8192 };

/* ---- Life */

typedef struct loading {
  tn_context *context;
  const char *path;
  tn_language_options options;
  tn_language_model **made;
  arena *memory, *tokenizer_memory;
  tn_language_model *model;
  location where;
} loading;

static void load_tokenizer(void *state) {
  loading *job = state;
  job->where.json_name = NULL;
  job->model->tokenizer = tokenizer_read(job->context, job->tokenizer_memory, &job->where);
}

static void drop_results(void *model) {
  arena_destroy(((tn_language_model *)model)->results);
}

static int64_t choose_context(const architecture *design, int64_t asked) {
  if (asked == 0) return smaller(design->context_tokens, USUAL_CONTEXT_TOKENS);
  if (asked > 0 && asked <= design->context_tokens) return asked;
  raise_error(TN_ERROR_ARGUMENT,
              "a context of %" PRId64 " tokens is asked for, but the model takes 1 to %" PRId64,
              asked, design->context_tokens);
}

static void load(arena *scratch, void *state) {
  (void)scratch;
  loading *job = state;
  require_argument(job->path, "path");
  require_argument(job->made, "model");
  arena *memory = job->memory = context_create_arena(job->context);
  tn_language_model *model = job->model = NEW(memory, tn_language_model);
  model->context = job->context;
  arena_defer(memory, drop_results, model);
  source *from = &model->from;
  *from = (source){memory,
                   .tensors = {.memory = memory},
                   .unusable = {.memory = memory},
                   .start_token = NO_TOKEN,
                   .is_mapped = job->context->settings.weights == WEIGHTS_MAPPED,
                   .is_seeded = job->options.has_seeded_weights};
  job->where = locate_model(memory, job->path, from->is_mapped);
  if (job->where.folder) {
    read_folder(from, &job->where);
  } else {
    read_gguf(from, job->where.gguf_content);
  }
  if (from->start_token == NO_TOKEN && from->end_tokens.count)
    from->start_token = from->end_tokens.items[0];
  int64_t context_tokens = choose_context(&from->design, job->options.context_tokens);
  job->tokenizer_memory = arena_create_child(memory);
  if (attempt(load_tokenizer, job, &model->without_tokenizer) != TN_OK)
    arena_destroy(job->tokenizer_memory);
  model->scores = NEW_ARRAY(memory, float, from->design.vocabulary_size);
  model->run = session_create(job->context, from, context_tokens);
  *job->made = model;
}

/* A failure may leave any number of scopes open. */
static tn_status enter_in_scope(tn_context *context, const char *subject, entry_body *body,
                                void *state) {
  if (!context) return TN_ERROR_ARGUMENT;
  int depth = context->tensors->scope_depth;
  tn_scope_begin(context);
  tn_status status = context_enter(context, subject, body, state);
  end_scopes(context->tensors, depth);
  return status;
}

tn_status tn_language_load(tn_context *context, const char *path, tn_language_options options,
                           tn_language_model **model) {
  loading job = {context, path, options, .made = model};
  if (model) *model = NULL;
  tn_status status = enter_in_scope(context, path, load, &job);
  if (status != TN_OK) arena_destroy(job.memory);
  return status;
}

void tn_language_free(tn_language_model *model) {
  if (model) arena_destroy(model->from.memory);
}

static void refuse_reentry(arena *scratch, void *state) {
  (void)scratch;
  (void)state;
  raise_error(TN_ERROR_ARGUMENT, "a callback must not use the model that is generating");
}

tn_status language_enter(tn_language_model *model, entry_body *body, void *state) {
  if (!model) return TN_ERROR_ARGUMENT;
  bool was_busy = model->is_busy;
  model->is_busy = true;
  tn_status status = enter_in_scope(model->context, NULL, was_busy ? refuse_reentry : body, state);
  model->is_busy = was_busy;
  return status;
}

/* ---- Questions */

typedef struct question {
  tn_language_model *model;
  tn_tokens tokens;
  int64_t window_tokens;
  void *answer;
} question;

static void give_tokenizer(arena *scratch, void *state) {
  (void)scratch;
  const question *job = state;
  require_argument(job->answer, "tokenizer");
  *(tn_tokenizer **)job->answer = job->model->tokenizer;
  if (!job->model->tokenizer) raise_again(&job->model->without_tokenizer);
}

tn_status tn_language_tokenizer(tn_language_model *model, tn_tokenizer **tokenizer) {
  return language_enter(model, give_tokenizer, &(question){model, .answer = (void *)tokenizer});
}

int64_t tn_language_vocabulary_size(const tn_language_model *model) {
  return model ? model->from.design.vocabulary_size : 0;
}

int64_t tn_language_context_tokens(const tn_language_model *model) {
  return model ? model->run->context_tokens : 0;
}

static void require_room(const tn_language_model *model, int64_t count, const char *what) {
  int64_t room = model->run->context_tokens, most = model->from.design.context_tokens;
  if (count <= room) return;
  raise_error(TN_ERROR_ARGUMENT, "%s has %" PRId64 " tokens, but the context holds %" PRId64 "%s",
              what, count, room, count <= most ? "; the model allows a longer context" : "");
}

tn_tokens usable_prompt(const tn_language_model *model, tn_tokens prompt) {
  require_room(model, prompt.count, "the prompt");
  require_tokens(prompt, model->from.design.vocabulary_size);
  if (prompt.count > 0) return prompt;
  if (model->from.start_token != NO_TOKEN) return (tn_tokens){&model->from.start_token, 1};
  raise_error(TN_ERROR_ARGUMENT, "the prompt is empty, and the model names no token to start from");
}

void read_scores(tn_language_model *model, tn_tensor *scores) {
  size_t size_bytes = sizeof(float) * (size_t)model->from.design.vocabulary_size;
  require_success(model->context, tn_read(scores, model->scores, size_bytes));
}

bool has_sound_scores(const tn_language_model *model) {
  for (int64_t n = 0; n < model->from.design.vocabulary_size; n++) {
    if (!(model->scores[n] < INFINITY)) return false;
  }
  return true;
}

static void predict(arena *scratch, void *state) {
  (void)scratch;
  const question *job = state;
  require_argument(job->answer, "logits");
  int64_t computed;
  read_scores(
      job->model,
      session_read(job->model->run, usable_prompt(job->model, job->tokens), &computed).logits);
  if (!has_sound_scores(job->model)) session_forget(job->model->run);
  *(const float **)job->answer = job->model->scores;
}

tn_status tn_language_predict(tn_language_model *model, tn_tokens prompt, const float **logits) {
  return language_enter(model, predict, &(question){model, prompt, .answer = (void *)logits});
}

/* Each window starts with the start token, if documents do. */
static void find_perplexity(arena *scratch, void *state) {
  const question *job = state;
  tn_language_model *model = job->model;
  int64_t window = job->window_tokens, first = window / 2;
  require_argument(job->answer, "perplexity");
  require_room(model, window, "a window");
  require_tokens(job->tokens, model->from.design.vocabulary_size);
  if (window < 3 || job->tokens.count < window) {
    raise_error(TN_ERROR_ARGUMENT,
                "a window must have at least 3 tokens, and no more than the text; it has %" PRId64
                ", and the text %" PRId64,
                window, job->tokens.count);
  }
  int32_t *ids = NEW_ARRAY(scratch, int32_t, window);
  double loss = 0;
  int64_t scored = 0;
  for (int64_t start = 0; start + window <= job->tokens.count; start += window) {
    for (int64_t n = 0; n < window; n++) ids[n] = job->tokens.ids[start + n];
    if (model->tokenizer && model->tokenizer->before.count)
      ids[0] = model->tokenizer->before.items[0];
    tn_scope_begin(model->context);
    loss += session_loss(model->run, (tn_tokens){ids, window}, first);
    tn_scope_end(model->context);
    scored += window - 1 - first;
  }
  *(double *)job->answer = exp(loss / (double)scored);
}

tn_status tn_language_perplexity(tn_language_model *model, tn_tokens tokens, int64_t window_tokens,
                                 double *perplexity) {
  return language_enter(model, find_perplexity,
                        &(question){model, tokens, window_tokens, perplexity});
}
