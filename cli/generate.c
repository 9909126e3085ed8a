/* tenter generate: text, or else the perplexity or the speed of a language model. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

enum {
  USUAL_MAX_TOKENS = 256,
  USUAL_RUNS = 5,
  MOST_COUNT = 1 << 24,
  LONGEST_PROMPT_BYTES = 1 << 28
};

typedef struct writer {
  invocation *call;
  tn_language_options loading;
  tn_generation_options options;
  int64_t window_tokens, measured[2]; /* of a prompt, and new */
  tn_text prompt;
  char *file_content;
  tn_language_model *model;
} writer;

static outcome check(const writer *job, tn_status status) {
  erase_progress();
  return status == TN_OK ? DONE : complain(FAILED, "%s", tn_error_message(job->call->context));
}

/* ---- Flags. One that was not given leaves its place as it is. */

static bool read_count(const invocation *call, flag which, int64_t least, int64_t *count) {
  const char *value = call->values[which];
  char *end, wanted[64];
  if (!value) return true;
  errno = 0;
  *count = strtoll(value, &end, 10);
  snprintf(wanted, sizeof wanted, "a whole number from %" PRId64 " up", least);
  return (end > value && !*end && !errno && *count >= least) ||
         refuse_value(which, value, wanted) == DONE;
}

static bool read_real(const invocation *call, flag which, bool is_share, double *real) {
  const char *value = call->values[which];
  char *end;
  if (!value) return true;
  *real = strtod(value, &end);
  bool is_within = is_share ? *real > 0 && *real <= 1 : *real >= 0 && isfinite(*real);
  return (end > value && !*end && is_within) ||
         refuse_value(which, value,
                      is_share ? "a number above 0, up to 1" : "a number from 0 up") == DONE;
}

static bool read_measured(writer *job) {
  const char *value = job->call->values[FLAG_MEASURE], *next = value;
  for (int n = 0; value && n < 2; n++) {
    char *end;
    job->measured[n] = strtoll(next, &end, 10);
    if (end == next || *end != ",\0"[n] || job->measured[n] < 0 || job->measured[n] > MOST_COUNT) {
      return refuse_value(FLAG_MEASURE, value, "two counts of tokens, such as 512,128") == DONE;
    }
    next = end + 1;
  }
  return true;
}

static outcome read_flags(writer *job) {
  const invocation *call = job->call;
  const char *const *values = call->values;
  if (!values[FLAG_MODEL] == !call->operand)
    return complain(MISUSED, "generate needs one model: --model DIR|FILE.gguf");
  if (values[FLAG_PROMPT] && values[FLAG_PROMPT_FILE])
    return complain(MISUSED, "--prompt does not go with --prompt-file");
  if (values[FLAG_MEASURE] && values[FLAG_PERPLEXITY])
    return complain(MISUSED, "--measure does not go with --perplexity");
  tn_generation_options *options = &job->options;
  options->max_tokens = USUAL_MAX_TOKENS;
  options->temperature = values[FLAG_TOP_K] || values[FLAG_TOP_P];
  options->ignores_end = values[FLAG_IGNORE_END];
  job->loading.has_seeded_weights = values[FLAG_SEEDED_WEIGHTS];
  int64_t seed = 0;
  bool are_good = read_count(call, FLAG_MAX_TOKENS, 1, &options->max_tokens) &&
                  read_count(call, FLAG_TOP_K, 0, &options->top_k) &&
                  read_count(call, FLAG_SEED, 0, &seed) &&
                  read_count(call, FLAG_CONTEXT, 1, &job->loading.context_tokens) &&
                  read_count(call, FLAG_PERPLEXITY, 3, &job->window_tokens) &&
                  read_real(call, FLAG_TEMPERATURE, false, &options->temperature) &&
                  read_real(call, FLAG_TOP_P, true, &options->top_p) && read_measured(job);
  options->seed = (uint64_t)seed;
  return are_good ? DONE : MISUSED;
}

/* ---- The prompt */

static tn_text as_text(const char *string) {
  return (tn_text){string ? string : "", string ? strlen(string) : 0};
}

/* Returns NULL, or what went wrong. */
static const char *read_whole(writer *job, FILE *in) {
  size_t length = 0;
  for (size_t room = BUFSIZ; !feof(in); room *= 2) {
    if (length > LONGEST_PROMPT_BYTES) return "a prompt may have 256 MB";
    char *grown = realloc(job->file_content, room);
    if (!grown) return "out of memory";
    job->file_content = grown;
    length += fread(grown + length, 1, room - length, in);
    if (ferror(in)) return strerror(errno);
  }
  size_t mark_bytes = length >= 3 && memcmp(job->file_content, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  job->prompt = (tn_text){job->file_content + mark_bytes, length - mark_bytes};
  return NULL;
}

static outcome read_prompt(writer *job) {
  const char *path = job->call->values[FLAG_PROMPT_FILE];
  job->prompt = as_text(job->call->values[FLAG_PROMPT]);
  if (!path) return DONE;
  FILE *in = strcmp(path, "-") == 0 ? stdin : fopen(path, "rb");
  const char *fault = in ? read_whole(job, in) : strerror(errno);
  if (in && in != stdin) fclose(in);
  return fault ? complain(FAILED, "%s: %s", path, fault) : DONE;
}

static tn_status encode_prompt(const writer *job, tn_tokens *tokens) {
  const char *system = job->call->values[FLAG_SYSTEM];
  tn_tokenizer *tokenizer;
  tn_status status = tn_language_tokenizer(job->model, &tokenizer);
  if (status != TN_OK) return status;
  if (!system && !job->call->values[FLAG_CHAT])
    return tn_tokenizer_encode(tokenizer, job->prompt, tokens);
  tn_message messages[] = {{"system", as_text(system)}, {"user", job->prompt}};
  return tn_tokenizer_encode_chat(tokenizer, messages + !system, system ? 2 : 1, tokens);
}

/* ---- Text */

static int print_token(void *user, int32_t token, tn_text text) {
  (void)user;
  (void)token;
  erase_progress();
  print_text(stdout, text);
  return fflush(stdout);
}

static double rate(int64_t count, double seconds) {
  return seconds > 0 ? (double)count / seconds : 0;
}

static void print_ids(const char *key, tn_tokens tokens) {
  printf(", \"%s\": [", key);
  for (int64_t n = 0; n < tokens.count; n++) printf("%s%d", n ? ", " : "", tokens.ids[n]);
  printf("]");
}

static outcome write_text(writer *job, tn_tokens prompt) {
  static const char *const endings[] = {"end-token", "max-tokens", "context", "stopped"};
  static const char *const remarks[] = {"", "; stopped by --max-tokens", "; the context is full",
                                        ""};
  if (!job->call->wants_json) job->options.callback = print_token;
  const tn_generation *made;
  if (check(job, tn_language_generate(job->model, prompt, job->options, &made)) != DONE)
    return FAILED;
  double prefill = rate(made->prompt_tokens, made->prompt_seconds);
  double decode = rate(made->tokens.count - 1, made->decode_seconds);
  if (job->call->wants_json) {
    printf("{\"text\": ");
    print_json_text(stdout, made->text);
    print_ids("prompt_tokens", prompt);
    print_ids("tokens", made->tokens);
    printf(", \"ending\": \"%s\", \"prefill_tokens_per_s\": %.6g, \"decode_tokens_per_s\": %.6g}\n",
           endings[made->ending], prefill, decode);
    return DONE;
  }
  printf("\n");
  fflush(stdout);
  fprintf(stderr,
          "prompt: %" PRId64 " tokens, %.1f tokens/s; new: %" PRId64 " tokens, %.1f tokens/s%s\n",
          made->prompt_tokens, prefill, made->tokens.count, decode, remarks[made->ending]);
  return DONE;
}

static outcome score_text(const writer *job, tn_tokens tokens) {
  double perplexity;
  if (check(job, tn_language_perplexity(job->model, tokens, job->window_tokens, &perplexity)) !=
      DONE)
    return FAILED;
  if (!isfinite(perplexity)) return complain(FAILED, "the perplexity is not finite");
  printf(job->call->wants_json ? "{\"perplexity\": %.6g, \"windows\": %" PRId64 "}\n"
                               : "perplexity: %.6g, over %" PRId64 " windows\n",
         perplexity, tokens.count / job->window_tokens);
  return DONE;
}

/* ---- Speed */

/* Tokens a second from an empty context, on average over the runs after a first. Each starts with a
 * token of its own, so none finds anything computed. */
static outcome measure(const writer *job, int64_t prompt_tokens, int64_t new_tokens,
                       double *speed) {
  int32_t *ids = calloc((size_t)prompt_tokens, sizeof *ids);
  if (!ids) return complain(FAILED, "out of memory");
  tn_generation_options options = job->options;
  options.max_tokens = new_tokens;
  options.ignores_end = true;
  int runs = job->call->runs ? job->call->runs : USUAL_RUNS;
  uint64_t vocabulary_size = (uint64_t)tn_language_vocabulary_size(job->model);
  outcome result = DONE;
  for (int run = 0; run <= runs && result == DONE; run++) {
    for (int64_t n = 0; n < prompt_tokens; n++) {
      ids[n] = (int32_t)(((uint64_t)n * 2654435761U + (uint64_t)run) % vocabulary_size);
    }
    const tn_generation *made;
    result = check(
        job, tn_language_generate(job->model, (tn_tokens){ids, prompt_tokens}, options, &made));
    if (result == DONE && made->tokens.count < new_tokens) {
      result = complain(FAILED, "%" PRId64 " steps are asked for, but the context holds %" PRId64,
                        new_tokens, tn_language_context_tokens(job->model));
    }
    if (result != DONE || run == 0) continue;
    *speed += rate(made->prompt_tokens + made->tokens.count - 1,
                   made->prompt_seconds + made->decode_seconds) /
              runs;
  }
  free(ids);
  return result;
}

static outcome measure_speed(const writer *job) {
  double prefill = 0, decode = 0;
  if (job->measured[0] > 0 && measure(job, job->measured[0], 1, &prefill) != DONE) return FAILED;
  if (job->measured[1] > 0 && measure(job, 1, job->measured[1], &decode) != DONE) return FAILED;
  printf(job->call->wants_json
             ? "{\"load_s\": %.6g, \"prefill_tokens_per_s\": %.6g, \"decode_tokens_per_s\": %.6g}\n"
             : "load: %.2f s\nprefill: %.1f tokens/s\ndecode: %.1f tokens/s\n",
         job->call->load_seconds, prefill, decode);
  return DONE;
}

/* ---- The command */

static outcome load_and_run(writer *job) {
  invocation *call = job->call;
  const char *path = call->operand ? call->operand : call->values[FLAG_MODEL];
  watch_progress(call->context);
  watch_signals(call->context);
  double start = seconds_now();
  if (check(job, tn_language_load(call->context, path, job->loading, &job->model)) != DONE)
    return FAILED;
  call->load_seconds = seconds_now() - start;
  if (call->values[FLAG_MEASURE]) return measure_speed(job);
  tn_tokens prompt = {0};
  if (check(job, encode_prompt(job, &prompt)) != DONE) return FAILED;
  return job->window_tokens ? score_text(job, prompt) : write_text(job, prompt);
}

outcome command_generate(invocation *call) {
  writer job = {.call = call};
  outcome result = read_flags(&job);
  if (result == DONE) result = read_prompt(&job);
  if (result == DONE) result = load_and_run(&job);
  tn_language_free(job.model);
  free(job.file_content);
  return result;
}
