/* Loads a model, describes it, and runs it on the reference device with made-up inputs. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "fuzz.h"
#include "tenter/tenter.h"

/* A valid model may run for ever. */
enum { LONGEST_RUN_MICROSECONDS = 50000 };

static _Atomic(tn_runner *) running;

static void cancel(int signal_number) {
  (void)signal_number;
  tn_runner_cancel(running);
}

static void run(tn_model *model) {
  tn_runner *runner = tn_runner_create(model);
  if (!runner) return;
  struct timeval tick = {.tv_usec = LONGEST_RUN_MICROSECONDS};
  sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = cancel, .sa_flags = SA_RESTART}, NULL);
  tn_status status = tn_runner_invent_inputs(runner);
  running = runner;
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){tick, tick}, NULL);
  if (status == TN_OK) status = tn_runner_run(runner);
  running = NULL;
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
  checked(status, tn_runner_error_message(runner));
  tn_runner_free(runner);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes) {
  tn_context *context = tn_context_create();
  tn_set_option(context, "device", "reference");
  tn_model *model;
  const char *report;
  tn_status status = tn_model_load_memory(context, bytes, size_bytes, &model);
  if (status == TN_OK) status = tn_model_describe(context, model, &report);
  if (checked(status, tn_error_message(context)) == TN_OK) run(model);
  tn_model_free(model);
  tn_context_free(context);
  return 0;
}
