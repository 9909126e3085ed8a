/* The command line. It knows Tenter through the public API alone. */
#ifndef TENTER_CLI_CLI_H
#define TENTER_CLI_CLI_H

#include <stdbool.h>
#include <stdio.h>

#include "tenter/tenter.h"

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef enum outcome { DONE = 0, FAILED = 1, MISUSED = 2 } outcome;

/* The flags that belong to commands; the library's options are flags too.
 * X(id, name, value or NULL, help) */
#define FLAGS(X)                                                                                  \
  X(INPUT, "input", "[NAME=]FILE", "from .npy, .npz or safetensors; repeat it for each")          \
  X(OUTPUT_DIR, "output-dir", "DIR", "write DIR/output_0.npy, ... instead of printing a summary") \
  X(RUNS, "runs", "N", "timed runs; the default is 5, or in bench a second's worth")              \
  X(PROFILE, "profile", NULL, "also time each kernel")                                            \
  X(JSON, "json", NULL, "print one JSON object")                                                  \
  X(CSV, "csv", NULL, "print the table as CSV")                                                   \
  X(HTML, "html", "[FILE]", "write a page with the graph, a profile and a verification")          \
  X(TRACE, "trace", "FILE", "write a profile as a Chrome trace, which Perfetto opens")            \
  X(MODE, "mode", "op-by-op|intermediates|both|none", "what to verify")                           \
  X(DEPTH, "depth", "graph|schedule|lowered|source|binary|compile_op_by_op|execute_op_by_op",     \
    "where to stop; the default is binary")                                                       \
  X(EMIT, "emit", "c|so|stablehlo",                                                               \
    "export the model instead: as C, a shared library or StableHLO")                              \
  X(OUTPUT, "output", "PATH", "or -o: where the export goes; for C, a folder")                    \
  X(MODEL, "model", "DIR|FILE.gguf", "a Hugging Face folder or a GGUF file")                      \
  X(PROMPT, "prompt", "TEXT", "the text to go on from; the default is empty")                     \
  X(PROMPT_FILE, "prompt-file", "FILE", "the same from a file, or with - from stdin")             \
  X(CHAT, "chat", NULL, "take the prompt as a user's message, and answer it")                     \
  X(SYSTEM, "system", "TEXT", "the system's message in a chat")                                   \
  X(MAX_TOKENS, "max-tokens", "N", "the most new tokens; the default is 256")                     \
  X(TEMPERATURE, "temperature", "T",                                                              \
    "0 takes the likeliest token; the default, without --top-k or -p")                            \
  X(TOP_K, "top-k", "N", "draw from the N likeliest tokens; 0 is all")                            \
  X(TOP_P, "top-p", "P", "draw from the likeliest tokens that make up this share")                \
  X(SEED, "seed", "N", "of the draws; the default is 0")                                          \
  X(CONTEXT, "context", "N", "the longest text; the default is the model's, up to 8192")          \
  X(IGNORE_END, "ignore-end", NULL, "go on past the tokens that end a text")                      \
  X(PERPLEXITY, "perplexity", "N", "score the prompt instead, in windows of N tokens")            \
  X(MEASURE, "measure", "P,G", "time a prompt of P random tokens, and apart from it G new ones")  \
  X(SEEDED_WEIGHTS, "seeded-weights", NULL,                                                       \
    "make the weights up from config.json, to measure speed")

typedef enum flag {
#define X(id, name, value, help) FLAG_##id,
  FLAGS(X)
#undef X
      FLAG_COUNT
} flag;

typedef struct invocation invocation;

typedef struct command {
  const char *name;
  outcome (*carry_out)(invocation *call);
  const char *operand; /* "MODEL", which is then loaded for it; "[word]"; or NULL */
  unsigned flags;      /* bit n stands for flag n */
  const char *help;
} command;

struct invocation {
  const command *command;
  const char *operand;
  const char **inputs; /* each "NAME=FILE" */
  int input_count;
  const char *output_dir;
  int runs; /* 0 if not given */
  bool wants_profile, wants_json, wants_csv, wants_help;
  const char *page_path; /* "" for stdout */
  const char *trace_path;
  int mode; /* the place among the flag's values, or -1 */
  tn_emit emit;
  const char *output;
  const char *values[FLAG_COUNT]; /* as they were last given, or NULL */
  unsigned given_flags;           /* bit n stands for flag n */

  tn_context *context;
  tn_model *model;
  tn_runner *runner;
  double load_seconds;
};

static inline bool is_floating(tn_dtype dtype) {
  return dtype == TN_F16 || dtype == TN_BF16 || dtype == TN_F32 || dtype == TN_F64;
}

/* ---- arguments.c */

/* Reads the words after the command's name, into the invocation and its context. */
outcome read_arguments(invocation *call, int count, char **words);
outcome refuse_value(flag which, const char *value, const char *wanted); /* `wanted` may be NULL */
void print_help(FILE *out, const command *commands, int count);
outcome command_options(invocation *call);

/* The place of option compile_depth among the values of --depth, which start as tn_depth's do; -1
 * if it is execute. */
int depth_of_option(const invocation *call);

/* ---- run.c, bench.c */

/* Makes the invocation's runner, and sets the inputs that were given. */
outcome start_runner(invocation *call);
outcome command_run(invocation *call);
outcome command_bench(invocation *call);

/* ---- inspect.c */

outcome command_inspect(invocation *call);
outcome command_verify(invocation *call);

/* Prints the report of these tn_study bits, and fails if they find a fault. */
outcome make_studies(invocation *call, unsigned studies);

/* ---- generate.c */

outcome command_generate(invocation *call);

/* ---- summary.c */

/* "logits: f32 [1, 1000]" */
void print_heading(FILE *out, const char *name, const tn_array *array);
void print_summary(FILE *out, const tn_array *array);

/* ---- terminal.c */

/* Prints one message on stderr and returns `result`. */
outcome complain(outcome result, const char *format, ...) PRINTF_LIKE(2);

void print_log(void *user, tn_log_level level, const char *message);

/* DONE, or FAILED once the runner's message is printed. */
outcome check_runner(const invocation *call, tn_status status);

/* Prints what may hold users' text, escaping whatever a terminal would obey. A name stays on one
 * line. */
void print_lines(FILE *out, const char *lines);
void print_name(FILE *out, const char *name);
void print_json_string(FILE *out, const char *string);
void print_text(FILE *out, tn_text text); /* as it is, unless `out` is a terminal */
void print_json_text(FILE *out, tn_text text);

/* Shows the context's compilations on stderr once they prove long, if that is a terminal. */
void watch_progress(tn_context *context);
void erase_progress(void);

/* Makes Ctrl-C and the like wait for a compilation to clear up. They then act at the second call.
 */
void watch_signals(tn_context *context);
void end_if_signalled(void);

double seconds_now(void);

#endif
