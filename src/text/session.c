/* Each program is traced once, with the length of the text as a symbolic size. A single token looks
 * at the caches up to a rounded length, so that many steps in a row replay one bound program. */
#include "text/session.h"

#include <math.h>
#include <string.h>

#include "base/pages.h"

enum {
  CHUNK_TOKENS = 512,     /* of a prompt, at once */
  CPU_CHUNK_TOKENS = 256, /* enough to keep its arithmetic busy, in less memory */
  CHUNK_LOGITS = 1 << 23, /* of a text that is scored */
  CPU_REACH_STEP = 32,    /* hidden keys cost as much as the others */
  GPU_REACH_STEP = 256,   /* they cost little, and a new size means a new graph */
};

/* ---- The programs. They take i32 [tokens, COLUMNS], and an empty tensor [reach, 0]. */

enum { TOKEN, POSITION, TARGET, COLUMNS };

static tn_tensor *run_decoder(const session *run, tn_tensor *const *inputs) {
  return decoder_run(&run->model, tn_select(inputs[0], 1, TOKEN), tn_select(inputs[0], 1, POSITION),
                     tn_dim(inputs[1], 0));
}

static void absorb(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)outputs;
  run_decoder(user, inputs);
}

static void step(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  const session *run = user;
  outputs[0] = decoder_logits(&run->model, run_decoder(run, inputs));
  outputs[1] = tn_argmax(outputs[0], 1);
}

static void score(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  const session *run = user;
  outputs[0] = tn_cross_entropy(decoder_logits(&run->model, run_decoder(run, inputs)),
                                tn_select(inputs[0], 1, TARGET),
                                (tn_cross_entropy_options){.reduction = TN_REDUCE_SUM});
}

/* The greatest logit goes first, so that no temperature is too low. */
static void weigh(void *user, tn_tensor *const *inputs, tn_tensor **outputs) {
  (void)user;
  tn_tensor *gaps = tn_subtract(inputs[0], tn_max(inputs[0], TN_KEEP_AXES(1)));
  outputs[0] = tn_exp(tn_multiply(gaps, inputs[1]));
}

/* ---- Running */

/* Adds some tokens to the text. `targets` may be NULL. */
static void feed(session *run, tn_jit *program, tn_tokens tokens, const int32_t *targets,
                 tn_tensor **outputs) {
  int32_t rows[CHUNK_TOKENS][COLUMNS];
  for (int64_t n = 0; n < tokens.count; n++) {
    rows[n][TOKEN] = run->seen[run->seen_count + n] = tokens.ids[n];
    rows[n][POSITION] = (int32_t)(run->seen_count + n);
    rows[n][TARGET] = targets ? targets[n] : 0;
  }
  int64_t reach = run->seen_count + tokens.count;
  if (program == run->step) reach = smaller(round_up(reach, run->reach_step), run->context_tokens);
  tn_context *context = run->context;
  tn_tensor *given =
      tn_from_array(context, &(tn_array){TN_I32, 2, (int64_t[]){tokens.count, COLUMNS}, rows});
  tn_tensor *extent = tn_from_array(context, &(tn_array){TN_U8, 2, (int64_t[]){reach, 0}, NULL});
  require_success(context, tn_jit_call(program, TN_LIST(given, extent), outputs));
  run->seen_count += tokens.count;
}

prediction session_step(session *run, int32_t token) {
  tn_tensor *outputs[2];
  feed(run, run->step, (tn_tokens){&token, 1}, NULL, outputs);
  return (prediction){outputs[0], outputs[1]};
}

/* The next of the even chunks that bring the text to that length. */
static tn_tokens next_chunk(const session *run, const int32_t *ids, int64_t length, int64_t most) {
  int64_t left = length - run->seen_count;
  return (tn_tokens){ids + run->seen_count, ceil_divide(left, ceil_divide(left, most))};
}

/* Makes the text the first `length` of the ids, and returns how many of them it held already. */
static int64_t absorb_up_to(session *run, const int32_t *ids, int64_t length) {
  int64_t known = 0;
  while (known < smaller(length, run->seen_count) && ids[known] == run->seen[known]) known++;
  for (run->seen_count = known; run->seen_count < length;) {
    tn_tokens chunk = next_chunk(run, ids, length, run->chunk_tokens);
    if (chunk.count == 1) {
      session_step(run, *chunk.ids);
    } else {
      feed(run, run->absorb, chunk, NULL, NULL);
    }
  }
  return known;
}

prediction session_read(session *run, tn_tokens tokens, int64_t *computed) {
  *computed = tokens.count - absorb_up_to(run, tokens.ids, tokens.count - 1);
  return session_step(run, tokens.ids[tokens.count - 1]);
}

void session_forget(session *run) {
  run->seen_count = 0;
  for (int64_t n = 0; n < run->model.design.layers; n++) {
    tn_tensor *cache = run->model.caches[n];
    tn_tensor *empty = tn_cache_variable(run->context, tn_dtype_of(cache), tn_shape_of(cache));
    require_success(run->context, tn_assign(cache, empty));
  }
}

tn_tensor *session_weigh(session *run, tn_tensor *logits, double temperature) {
  tn_tensor *shares, *factor = tn_scalar(run->context, TN_F32, 1 / (temperature + 1e-30));
  require_success(run->context, tn_jit_call(run->weigh, TN_LIST(logits, factor), &shares));
  return shares;
}

double session_loss(session *run, tn_tokens tokens, int64_t first) {
  absorb_up_to(run, tokens.ids, first);
  int64_t most = clamp(CHUNK_LOGITS / run->model.design.vocabulary_size, 2, CHUNK_TOKENS);
  double total = 0;
  while (run->seen_count < tokens.count - 1) {
    tn_tokens chunk = next_chunk(run, tokens.ids, tokens.count - 1, most);
    tn_tensor *loss;
    float part;
    feed(run, run->score, chunk, chunk.ids + 1, &loss);
    require_success(run->context, tn_read(loss, &part, sizeof part));
    total += part;
  }
  if (isnan(total)) session_forget(run);
  return total;
}

/* ---- Starting */

static void free_program(void *program) {
  tn_jit_free(program);
}

static tn_jit *create_program(const source *from, tn_function function, const char *const *axes) {
  const session *run = function.user;
  tn_jit *made = tn_jit_create(run->context, function, (tn_jit_options){axes});
  if (!made) require_success(run->context, TN_ERROR_MEMORY);
  arena_defer(from->memory, free_program, made);
  return made;
}

/* Like llama.cpp, a GGUF file that is not in f32 keeps its keys and values in f16. */
static tn_dtype cache_dtype(const decoder *model, const source *from) {
  bool is_narrow =
      from->names == NAMED_AS_GGUF && model->weights.blocks[0].up.weight.kind != ENCODING_F32;
  return model->dtype == TN_F32 && is_narrow ? TN_F16 : model->dtype;
}

session *session_create(tn_context *context, const source *from, int64_t context_tokens) {
  bool is_gpu = context->settings.device == DEVICE_CUDA;
  precision asked = context->settings.precision;
  tn_dtype dtype = asked == PRECISION_BF16 ? TN_BF16 : asked == PRECISION_F16 ? TN_F16 : TN_F32;
  session *run = NEW(from->memory, session);
  *run = (session){context,
                   {from->design, take_weights(context, from), dtype, NULL},
                   context_tokens,
                   .chunk_tokens = is_gpu ? CHUNK_TOKENS : CPU_CHUNK_TOKENS,
                   .reach_step = is_gpu ? GPU_REACH_STEP : CPU_REACH_STEP};
  run->seen = NEW_ARRAY(from->memory, int32_t, context_tokens);
  run->model.caches = NEW_ARRAY(from->memory, tn_tensor *, from->design.layers);
  for (int64_t n = 0; n < from->design.layers; n++) {
    run->model.caches[n] =
        keep_in(from->memory, tn_cache_variable(context, cache_dtype(&run->model, from),
                                                cache_shape(&from->design, context_tokens)));
  }
  const char *const many[] = {"tokens", "reach"}, *const one[] = {NULL, "reach"};
  run->absorb = create_program(from, (tn_function){absorb, run, 2, 0}, many);
  run->step = create_program(from, (tn_function){step, run, 2, 2}, one);
  run->score = create_program(from, (tn_function){score, run, 2, 1}, many);
  run->weigh = create_program(from, (tn_function){weigh, run, 2, 1}, NULL);

  session_step(run, 0);
  if (context_tokens > 2) feed(run, run->absorb, (tn_tokens){(int32_t[]){0, 0}, 2}, NULL, NULL);
  run->seen_count = 0;
  trim_heap();
  return run;
}
