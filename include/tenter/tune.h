/* The tuner, which times other plans than the defaults. See docs/tuning.md. What it finds is kept
 * for the device, and used by every later compilation. Reports are for people. */
#ifndef TENTER_TUNE_H
#define TENTER_TUNE_H

#include "tenter/runner.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tunes the model on the runner's inputs, after tn_runner_invent_inputs. Code that the model has
 * already compiled stays as it is. `report` may be NULL; its text lasts as long as the runner. */
TN_API tn_status tn_runner_tune(tn_runner *runner, const char **report);

/* Tunes "gemm:M,N,K", "conv:IMAGES,CHANNELS,HEIGHT,WIDTH,OUTPUTS,TAPS,STRIDE" or
 * "reduce:ROWS,LENGTH". The context owns this report and the next. */
TN_API tn_status tn_tune_operation(tn_context *context, const char *operation, const char **report);

/* What is stored for the context's device. */
TN_API tn_status tn_describe_tuning(tn_context *context, const char **report);

#ifdef __cplusplus
}
#endif

#endif
