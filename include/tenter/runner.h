/* A runner: one thread's inputs, working memory, outputs and last error, for one model.
 * It belongs to one thread at a time; only tn_runner_cancel may come from another. */
#ifndef TENTER_RUNNER_H
#define TENTER_RUNNER_H

#include "tenter/array.h"
#include "tenter/model.h"
#include "tenter/report.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_runner tn_runner;

/* NULL if memory ran out. */
TN_API tn_runner *tn_runner_create(tn_model *model);
TN_API void tn_runner_free(tn_runner *runner);

/* Why the runner's last call failed, or "". Valid until its next call. It stays usable. */
TN_API const char *tn_runner_error_message(const tn_runner *runner);

/* ---- Inputs. Each stays set until it is set again. A failure changes nothing. */

/* Borrows the elements, which have the input's dtype: every later run reads them in place. The
 * shape is copied, and so are elements that this runner owns, such as its outputs. */
TN_API tn_status tn_runner_set_input(tn_runner *runner, const char *name, const tn_array *array);

/* Copies the elements, converting them to the input's dtype. Floats may be rounded; any other
 * change of value is an error. */
TN_API tn_status tn_runner_copy_input(tn_runner *runner, const char *name, const tn_array *array);

/* As tn_runner_copy_input, from a .npy, .npz or safetensors file: the array of that name, or the
 * only one. */
TN_API tn_status tn_runner_load_input(tn_runner *runner, const char *name, const char *path);

/* Sets each input for which such a file has an array of the same name. If one fails, those before
 * it stay set. A lone array of any name will do for a lone input. */
TN_API tn_status tn_runner_load_inputs(tn_runner *runner, const char *path);

/* Leaves every input unset, so that what was borrowed may be freed. The outputs stay. */
TN_API void tn_runner_clear_inputs(tn_runner *runner);

/* Gives seeded random values to the inputs that are not set: floats in [-1, 1), integers 0 or 1.
 * A dynamic axis that no input binds is 1 long if it comes first, and else 128. */
TN_API tn_status tn_runner_invent_inputs(tn_runner *runner);

/* The input as it is set, or NULL. Valid until it is set again. */
TN_API const tn_array *tn_runner_input(const tn_runner *runner, int index);

/* ---- Running */

/* Takes the lengths of dynamic axes from the inputs, and returns when the outputs are ready. */
TN_API tn_status tn_runner_run(tn_runner *runner);

/* Its layout is fixed for good. The shape is in host memory, and the elements in the GPU's. */
typedef struct tn_gpu_input {
  const char *name;
  tn_array array;
} tn_gpu_input;

/* Runs with these inputs beside those that are set, and leaves them unset. It first waits for all
 * work that the process has queued on the GPU. */
TN_API tn_status tn_runner_run_from_gpu(tn_runner *runner, const tn_gpu_input *inputs, int count);

/* Makes the run in progress return TN_ERROR_CANCELLED soon, or if it is compiling, after that.
 * If there is none, it does nothing. Safe from any thread, and from a signal handler. */
TN_API void tn_runner_cancel(tn_runner *runner);

/* An output of the last run, in host memory that the runner owns until its next run.
 * NULL past the last output, or if that run failed. */
TN_API const tn_array *tn_runner_output(const tn_runner *runner, int index);

/* Writes an output as a .npy file, whole or not at all. NumPy has no bf16, so that becomes f32. */
TN_API tn_status tn_runner_save_output(tn_runner *runner, int index, const char *path);

/* ---- Inspecting */

/* Makes the studies, which are tn_study bits, on the runner's inputs. Studies that run code first
 * call tn_runner_invent_inputs. What they find wrong is in the report, and is no failure of this
 * call. The caller frees *report, which is NULL after a failure. */
TN_API tn_status tn_runner_inspect(tn_runner *runner, unsigned studies, tn_report **report);

/* ---- Containers: ports that are sequences or optionals. tn_runner_input and tn_runner_output give
 * the number of their items, as an i64 scalar: -1 for an empty optional, and 1 for an optional
 * tensor that is there. */

/* Copies the items as tn_runner_copy_input does. An optional that is not set is empty. */
TN_API tn_status tn_runner_copy_items(tn_runner *runner, const char *name, const tn_array *items,
                                      int64_t count);

/* As tn_runner_output. NULL past the last item. */
TN_API const tn_array *tn_runner_output_item(const tn_runner *runner, int index, int64_t item);

/* ---- Measuring. These speak of the last run, which succeeded; no input has been set since. */

/* Repeats its kernels, on inputs and outputs that stay on the device, and times them. */
TN_API tn_status tn_runner_time(tn_runner *runner, double *seconds);

/* The runner owns these, and later releases may add fields. */
typedef struct tn_launch {
  const char *kernel;
  int64_t blocks; /* pieces of work that may run side by side */
  double seconds;
  double flops, bytes;     /* its arithmetic, and what it reads and writes */
  double roofline_seconds; /* the least that those would take at the device's peaks */
  double estimated_seconds;
} tn_launch;

/* As tn_runner_time, launch by launch. tn_runner_launch then gives each in order, and NULL past the
 * last; they are valid until the next run or profile. */
TN_API tn_status tn_runner_profile(tn_runner *runner);
TN_API const tn_launch *tn_runner_launch(const tn_runner *runner, int index);

/* Values are fixed for good; later releases only add to them. */
typedef enum tn_counter {
  TN_COUNT_LAUNCHES = 0,
  TN_COUNT_ACTIVATION_BYTES = 1, /* the planned arena and the outputs */
  TN_COUNT_WEIGHT_BYTES = 2,     /* as the kernels read them: folded and packed */
  TN_COUNT_TRANSFER_BYTES = 3,   /* between the host and a device with memory of its own */
  TN_COUNT_COMPILATIONS = 4,     /* of the model so far, for any runner */
  TN_COUNT_SOURCES_BUILT = 5,    /* by those compilations, for want of a cached binary */
} tn_counter;

TN_API int64_t tn_runner_count(const tn_runner *runner, tn_counter counter);

#ifdef __cplusplus
}
#endif

#endif
