/* Options from the environment: TENTER_<OPTION>, and the short names that tinygrad's users type.
 * A short name counts with the prefix always, and without it only where the host asks for that. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/options.h"

static const char PREFIX[] = "TENTER_";

typedef struct short_name {
  const char *name;
  const char *option;
  const char *value; /* what it sets when it is on; NULL hands its own value over */
} short_name;

static const short_name short_names[] = {
    {"DEBUG", .option = "debug"},
    {"TORCH", .option = "device", "reference"},
    {"CUDA", .option = "device", "cuda"},
    {"GPU", .option = "device", "opencl"},
    {"METAL", .option = "device", "metal"},
    {"MPS", .option = "device", "metal"},
    {"LLVM", .option = "device", "llvm"},
    {"CLANG", .option = "device", "cpu"},
    {"CPU", .option = "device", "cpu"},
    {"OPT", .option = "opt"},
    {"LAZY", .option = "lazy"},
    {"JIT", .option = "jit"},
    {"CLCACHE", .option = "jit"},
    {"GRAPH", .option = "graph"},
    {"GRAPHPATH", .option = "graph_path"},
    {"PRUNEGRAPH", .option = "prune_graph"},
    {"PRINT_PRG", .option = "print_source"},
    {"PRINT_KERNEL", .option = "print_kernel"},
    {"DEBUGCL", .option = "trace_driver"},
    {"FLOAT16", .option = "precision", "f16"},
    {"NATIVE_EXPLOG", .option = "native_exp_log"},
    {"ENABLE_METHOD_CACHE", .option = "kernel_cache"},
    {"DISALLOW_ASSIGN", .option = "in_place", "off"},
    {"EARLY_STOPPING", .option = "early_stopping"},
    {"ONNXLIMIT", .option = "onnx_limit"},
    {"DEBUGONNX", .option = "trace_import"},
    {"CONSTEVAL", .option = "enable_consteval"}, /* tt-torch's */
    {"LLVMOPT", .option = "llvm_opt"},
    {"KOPT", .option = "tune", "plans"},
    {"OPTLOCAL", .option = "tune", "launches"},
    {"KCACHE", .option = "tuning_cache"},
};

static const char *const option_names[] = {
#define X(name, kind, type, choices, fallback, help) #name,
    OPTIONS(X)
#undef X
};

static const char *variable_for(arena *memory, const char *name) {
  char *variable = format_string(memory, "%s%s", PREFIX, name);
  for (char *at = variable; *at; at++) {
    if (*at >= 'a' && *at <= 'z') *at = (char)(*at - 'a' + 'A');
  }
  return variable;
}

typedef struct inheritance {
  options *settings;
  arena *memory;
  const char *variable, *value;
  const short_name *meaning;
} inheritance;

static void apply(void *state) {
  const inheritance *job = state;
  const short_name *meaning = job->meaning;
  bool hands_over = !meaning->value;
  if (!hands_over && !read_on_or_off(job->memory, meaning->name, job->value)) return;
  if (!option_is_given(job->settings, meaning->option)) {
    options_set(job->settings, job->memory, meaning->option,
                hands_over ? job->value : meaning->value);
  }
}

/* A variable that is empty counts as not set. Without the prefix, a value that makes no sense is
 * meant for another program: DEBUG=express:*, CUDA=/usr/local/cuda, OPT=-O2. */
static void inherit(inheritance job, const char *variable, const short_name *meaning) {
  job.variable = variable;
  job.value = getenv(variable);
  job.meaning = meaning;
  failure caught;
  if (!job.value || !*job.value || attempt(apply, &job, &caught) == TN_OK) return;
  bool is_foreign = variable == meaning->name && caught.status == TN_ERROR_ARGUMENT;
  if (!is_foreign) raise_within(&caught, "%s", variable);
}

static void warn_of_unknown_variable(arena *memory, const char *entry, text *warnings) {
  const char *variable = format_string(memory, "%.*s", (int)strcspn(entry, "="), entry);
  const char *name = variable + strlen(PREFIX);
  bool is_known = strcmp(name, "BUILD") == 0; /* the tests' and the benchmarks' */
  for (int n = 0; n < COUNT_OF(option_names); n++) {
    is_known |= strcmp(variable, variable_for(memory, option_names[n])) == 0;
  }
  for (int n = 0; n < COUNT_OF(short_names); n++) is_known |= !strcmp(name, short_names[n].name);
  if (is_known) return;
  const char *nearest = option_resembling(name);
  text_print(warnings, "the variable %s means nothing to Tenter", quoted_string(memory, variable));
  if (nearest) text_print(warnings, "; did you mean %s?", variable_for(memory, nearest));
  text_append(warnings, "\n");
}

options options_create(arena *memory) {
  options settings = options_default(memory);
  text warnings = {.memory = memory};
  inheritance job = {&settings, .memory = memory};
  for (int n = 0; n < COUNT_OF(option_names); n++) {
    inherit(job, variable_for(memory, option_names[n]), &(short_name){.option = option_names[n]});
  }
  for (int n = 0; n < COUNT_OF(short_names); n++) {
    inherit(job, variable_for(memory, short_names[n].name), &short_names[n]);
  }
  for (char **entry = environ; entry && *entry; entry++) {
    if (strncmp(*entry, PREFIX, strlen(PREFIX)) != 0) continue;
    warn_of_unknown_variable(memory, *entry, &warnings);
  }
  settings.warnings = text_string(&warnings);
  return settings;
}

void options_read_short_names(options *settings, arena *memory) {
  inheritance job = {settings, .memory = memory};
  for (int n = 0; n < COUNT_OF(short_names); n++)
    inherit(job, short_names[n].name, &short_names[n]);
}

void options_give_warnings(options *settings) {
  for (const char *line = settings->warnings; *line; line += strcspn(line, "\n") + 1) {
    log_line(settings->log, TN_LOG_WARNING, "%.*s", (int)strcspn(line, "\n"), line);
  }
  settings->warnings = "";
}
