/* The commands, and what they have in common. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

/* Takes the report by its address, since it is made by a call among the same arguments. */
static outcome print_report(const invocation *call, tn_status status, const char *const *report) {
  erase_progress();
  if (status != TN_OK) return complain(FAILED, "%s", tn_error_message(call->context));
  print_lines(stdout, *report);
  return DONE;
}

#define TAKES(id) (1U << FLAG_##id)

static outcome export_model(const invocation *call) {
  if (!(call->given_flags & TAKES(EMIT)))
    return complain(MISUSED, "-o needs --emit c|so|stablehlo");
  if (!call->output) return complain(MISUSED, "--emit needs -o PATH");
  if (call->given_flags & TAKES(DEPTH)) return complain(MISUSED, "--emit does not go with --depth");
  const char *nothing = "";
  tn_status status = tn_model_export(call->context, call->model, call->emit, call->output);
  return print_report(call, status, &nothing);
}

static outcome command_compile(invocation *call) {
  if (call->given_flags & (TAKES(EMIT) | TAKES(OUTPUT))) return export_model(call);
  int depth = depth_of_option(call);
  if (depth > TN_DEPTH_BINARY) {
    bool executes = depth > TN_DEPTH_BINARY + 1;
    return make_studies(call, executes ? TN_STUDY_EXECUTE_OP_BY_OP : TN_STUDY_COMPILE_OP_BY_OP);
  }
  if (call->wants_json || call->wants_csv) {
    return complain(MISUSED, "--json and --csv go with the depths that take each operation alone");
  }
  const char *report;
  tn_depth stage = depth < 0 ? TN_DEPTH_BINARY : (tn_depth)depth;
  return print_report(call, tn_model_list(call->context, call->model, stage, &report), &report);
}

static outcome run_to_depth(invocation *call) {
  return depth_of_option(call) < 0 ? command_run(call) : command_compile(call);
}

static outcome command_devices(invocation *call) {
  const char *report;
  return print_report(call, tn_describe_devices(call->context, &report), &report);
}

static outcome command_cache(invocation *call) {
  const char *report;
  if (!call->operand) return print_report(call, tn_describe_cache(call->context, &report), &report);
  if (strcmp(call->operand, "clear") != 0) {
    return complain(MISUSED, "cache takes \"clear\" or nothing, not \"%s\"", call->operand);
  }
  return print_report(call, tn_clear_cache(call->context, &report), &report);
}

static outcome load_model(invocation *call);

/* A word with a colon that names no file is one operation. */
static outcome command_tune(invocation *call) {
  const char *report = "";
  if (!call->operand)
    return print_report(call, tn_describe_tuning(call->context, &report), &report);
  if (strchr(call->operand, ':') && access(call->operand, F_OK) != 0) {
    watch_progress(call->context);
    watch_signals(call->context);
    return print_report(call, tn_tune_operation(call->context, call->operand, &report), &report);
  }
  outcome result = load_model(call);
  if (result == DONE) result = start_runner(call);
  if (result == DONE) result = check_runner(call, tn_runner_tune(call->runner, &report));
  return result == DONE ? print_report(call, TN_OK, &report) : result;
}

static const char model_operand[] = "MODEL";

static const command commands[] = {
    {"run", run_to_depth, model_operand, TAKES(INPUT) | TAKES(OUTPUT_DIR), "run a model once"},
    {"bench", command_bench, model_operand,
     TAKES(INPUT) | TAKES(RUNS) | TAKES(PROFILE) | TAKES(JSON),
     "time a model; inputs that are not given are random"},
    {"inspect", command_inspect, model_operand,
     TAKES(INPUT) | TAKES(PROFILE) | TAKES(MODE) | TAKES(JSON) | TAKES(CSV) | TAKES(HTML) |
         TAKES(TRACE),
     "describe a model, its kernels, their costs and its memory"},
    {"verify", command_verify, model_operand, TAKES(INPUT) | TAKES(MODE) | TAKES(JSON) | TAKES(CSV),
     "check each operation and each kernel against the oracle"},
    {"compile", command_compile, model_operand,
     TAKES(INPUT) | TAKES(DEPTH) | TAKES(JSON) | TAKES(CSV) | TAKES(EMIT) | TAKES(OUTPUT),
     "print one stage of compilation, or export a model"},
    {"tune", command_tune, "[MODEL|OP]", TAKES(INPUT),
     "search for faster plans, or list those that are stored"},
    {"generate", command_generate, "[MODEL]",
     TAKES(RUNS) | TAKES(JSON) | (2 * TAKES(SEEDED_WEIGHTS) - TAKES(MODEL)),
     "write text with a language model"},
    {"devices", command_devices, NULL, 0, "list what models can run on"},
    {"options", command_options, NULL, 0, "list the options with their variables and defaults"},
    {"cache", command_cache, "[clear]", 0, "describe or empty the cache of compiled kernels"},
};

static outcome load_model(invocation *call) {
  if (!call->operand) return complain(MISUSED, "%s needs a model file", call->command->name);
  watch_progress(call->context);
  watch_signals(call->context);
  double start = seconds_now();
  tn_status status = tn_model_load(call->context, call->operand, &call->model);
  call->load_seconds = seconds_now() - start;
  return status == TN_OK ? DONE : complain(FAILED, "%s", tn_error_message(call->context));
}

static outcome carry_out(invocation *call, int count, char **words) {
  call->context = tn_context_create();
  call->inputs = calloc((size_t)count + 1, sizeof *call->inputs);
  if (!call->context || !call->inputs) return complain(FAILED, "out of memory");
  tn_set_log(call->context, print_log, NULL);
  if (*tn_error_message(call->context)) {
    return complain(MISUSED, "%s", tn_error_message(call->context));
  }
  outcome result = read_arguments(call, count, words);
  if (result == DONE && call->wants_help) {
    print_help(stdout, commands, COUNT_OF(commands));
    return DONE;
  }
  if (result == DONE && tn_read_short_names(call->context) != TN_OK) {
    result = complain(FAILED, "%s", tn_error_message(call->context));
  }
  if (result == DONE && call->command->operand == model_operand) result = load_model(call);
  return result == DONE ? call->command->carry_out(call) : result;
}

static outcome dispatch(const char *name, int count, char **words) {
  if (strcmp(name, "--version") == 0) {
    printf("tenter %s\n", tn_version());
    return DONE;
  }
  if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
    print_help(stdout, commands, COUNT_OF(commands));
    return DONE;
  }
  invocation call = {.mode = -1};
  for (int n = 0; n < COUNT_OF(commands); n++) {
    if (strcmp(name, commands[n].name) == 0) call.command = &commands[n];
  }
  if (!call.command) return complain(MISUSED, "there is no command \"%s\"", name);
  outcome result = carry_out(&call, count, words);
  tn_runner_free(call.runner);
  tn_model_free(call.model);
  tn_context_free(call.context);
  free(call.inputs);
  return result;
}

int main(int argc, char **argv) {
  setvbuf(stderr, NULL, _IOLBF, BUFSIZ); /* so that a message is one write */
  if (argc < 2) {
    print_help(stderr, commands, COUNT_OF(commands));
    return MISUSED;
  }
  outcome result = dispatch(argv[1], argc - 2, argv + 2);
  end_if_signalled();
  if (fflush(stdout) != 0 || ferror(stdout)) {
    return complain(FAILED, "cannot write the results: %s", strerror(errno));
  }
  return result;
}
