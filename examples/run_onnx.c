/* Loads, compiles and runs a classifier:  run_onnx MODEL.onnx INPUT_NAME INPUT.npy */
#include <stdio.h>
#include <stdlib.h>
#include <tenter/tenter.h>

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

int main(int argc, char **argv) {
  if (argc != 4) fail("usage: run_onnx MODEL.onnx INPUT_NAME INPUT.npy");
  tn_context *context = tn_context_create();
  if (tn_read_short_names(context) != TN_OK) fail(tn_error_message(context)); /* DEBUG=2... */
  tn_model *model;
  if (tn_model_load(context, argv[1], &model) != TN_OK) fail(tn_error_message(context));
  if (tn_model_compile(context, model) != TN_OK) fail(tn_error_message(context));

  tn_runner *runner = tn_runner_create(model); /* one for each thread that runs the model */
  if (tn_runner_load_input(runner, argv[2], argv[3]) != TN_OK || tn_runner_run(runner) != TN_OK) {
    fail(tn_runner_error_message(runner));
  }
  const tn_array *scores = tn_runner_output(runner, 0);
  int64_t best = 0;
  for (int64_t n = 1; n < tn_array_count(scores); n++) {
    if (tn_array_element(scores, n) > tn_array_element(scores, best)) best = n;
  }
  printf("class %d, with a score of %.3f\n", (int)best, tn_array_element(scores, best));

  tn_runner_free(runner);
  tn_model_free(model);
  tn_context_free(context);
}
