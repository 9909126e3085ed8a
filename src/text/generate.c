/* The loop that chooses tokens, and hands them out as they come. */
#include <math.h>

#include "text/language.h"
#include "text/sampler.h"

typedef struct generator {
  tn_language_model *model;
  tn_tokens prompt;
  tn_generation_options options;
  const tn_generation **result;
  arena *memory; /* of the result */
  sampler drawing;
  detokenizer reader;
  token_list tokens;
  tn_generation made;
} generator;

static void require_sound_options(const tn_generation_options *options) {
  if (options->max_tokens < 0) raise_error(TN_ERROR_ARGUMENT, "max_tokens is negative");
  if (options->top_k < 0) raise_error(TN_ERROR_ARGUMENT, "top_k is negative");
  if (!(options->temperature >= 0) || isinf(options->temperature)) {
    raise_error(TN_ERROR_ARGUMENT, "the temperature must be a finite number from 0 up");
  }
  if (!(options->top_p >= 0 && options->top_p <= 1))
    raise_error(TN_ERROR_ARGUMENT, "top_p must be from 0 to 1");
}

/* The logits mostly stay on the device. A bad row of the last layer shows at the first token, and a
 * NaN before that layer spoils every logit, so that token 0 wins. */
static int32_t find_likeliest(const generator *job, prediction next) {
  tn_language_model *model = job->model;
  int64_t likeliest;
  require_success(model->context, tn_read(next.likeliest, &likeliest, sizeof likeliest));
  if (likeliest != 0 && job->tokens.count > 0) return (int32_t)likeliest;
  read_scores(model, next.logits);
  return has_sound_scores(model) ? (int32_t)likeliest : NO_TOKEN;
}

static int32_t draw(generator *job, prediction next) {
  tn_language_model *model = job->model;
  read_scores(model, session_weigh(model->run, next.logits, job->options.temperature));
  return sample(&job->drawing, model->scores, model->from.design.vocabulary_size);
}

static int32_t choose(generator *job, prediction next) {
  int32_t token = job->options.temperature == 0 ? find_likeliest(job, next) : draw(job, next);
  if (token >= 0) return token;
  session *run = job->model->run;
  session_forget(run);
  raise_error(TN_ERROR_ARGUMENT, "the model's logits are not finite; %s",
              run->model.dtype == TN_F16 ? "its values may be too large for f16, so try bf16"
                                         : "its weights may be damaged");
}

static bool ends_text(const tn_language_model *model, int32_t token) {
  FOR_EACH (end, model->from.end_tokens) {
    if (*end == token) return true;
  }
  return model->tokenizer && ends_turn(model->tokenizer, token);
}

/* Returns whether the generation goes on. */
static bool hand_out(generator *job, int32_t token) {
  const tn_language_model *model = job->model;
  PUSH(job->memory, job->tokens, token);
  bool is_end = !job->options.ignores_end && ends_text(model, token);
  job->made.ending = is_end                                                 ? TN_END_TOKEN
                     : job->tokens.count == job->options.max_tokens         ? TN_END_MAX_TOKENS
                     : model->run->seen_count == model->run->context_tokens ? TN_END_CONTEXT
                                                                            : TN_END_CALLBACK;
  bool goes_on = job->made.ending == TN_END_CALLBACK;
  size_t start = job->reader.out.length;
  if (model->tokenizer && !is_end) detokenize(&job->reader, token);
  if (!goes_on) detokenize_end(&job->reader);
  tn_text added = text_between(text_content(&job->reader.out), start, job->reader.out.length);
  bool is_stopped = job->options.callback && job->options.callback(job->options.user, token, added);
  return goes_on && !is_stopped;
}

static void prepare(generator *job, arena *scratch) {
  tn_language_model *model = job->model;
  const tn_generation_options *options = &job->options;
  require_sound_options(options);
  job->prompt = usable_prompt(model, job->prompt);
  job->memory = arena_create();
  int64_t count = model->from.design.vocabulary_size;
  job->drawing =
      (sampler){options->top_k ? options->top_k : count, options->top_p ? options->top_p : 1,
                options->seed, NEW_ARRAY(scratch, contender, options->temperature ? count : 0)};
  const tn_tokenizer *words = model->tokenizer;
  int32_t last = job->prompt.ids[job->prompt.count - 1];
  job->reader = (detokenizer){words,
                              {.memory = job->memory},
                              .is_at_start = words && last < words->token_count &&
                                             words->tokens[last].kind == TOKEN_SPECIAL};
  if (options->temperature > 0) { /* compiles, before the clock starts */
    session_weigh(
        model->run,
        tn_from_array(model->context, &(tn_array){TN_F32, 2, (int64_t[]){1, count}, model->scores}),
        1);
  }
}

static void generate(arena *scratch, void *state) {
  generator *job = state;
  tn_language_model *model = job->model;
  prepare(job, scratch);
  for (bool goes_on = true; goes_on;) {
    double start = clock_seconds();
    bool is_first = job->tokens.count == 0;
    tn_scope_begin(model->context);
    int32_t token =
        choose(job, is_first ? session_read(model->run, job->prompt, &job->made.prompt_tokens)
                             : session_step(model->run, LAST(job->tokens)));
    tn_scope_end(model->context);
    *(is_first ? &job->made.prompt_seconds : &job->made.decode_seconds) += clock_seconds() - start;
    goes_on = hand_out(job, token);
  }
  job->made.tokens = (tn_tokens){job->tokens.items, job->tokens.count};
  job->made.text = text_content(&job->reader.out);
  if (job->result) *job->result = arena_copy(job->memory, &job->made, sizeof job->made);
  arena *earlier = model->results; /* which the prompt may have been part of */
  model->results = job->memory;
  job->memory = earlier;
}

tn_status tn_language_generate(tn_language_model *model, tn_tokens prompt,
                               tn_generation_options options, const tn_generation **result) {
  generator job = {model, prompt, options, .result = result};
  if (result) *result = NULL;
  tn_status status = language_enter(model, generate, &job);
  arena_destroy(job.memory);
  return status;
}
