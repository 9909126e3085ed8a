/* A model: an ONNX file, its weights and its compiled code. Any number of threads may use one at
 * once. Where a function takes a context too, that only receives the error or the report. */
#ifndef TENTER_MODEL_H
#define TENTER_MODEL_H

#include "tenter/context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_model tn_model;

/* Reads a model without compiling it. The caller frees *model, which is NULL after a failure.
 * Its files are mapped and must not be overwritten meanwhile, unless option `weights` is "copy". */
TN_API tn_status tn_model_load(tn_context *context, const char *path, tn_model **model);

/* The same from the bytes of a file, which are copied. They cannot refer to external data. */
TN_API tn_status tn_model_load_memory(tn_context *context, const void *bytes, size_t size_bytes,
                                      tn_model **model);

/* The model lasts until its last runner is freed too. */
TN_API void tn_model_free(tn_model *model);

/* Compiles the model for all its sizes and prepares its weights, unless that is done already.
 * Without this call, the first run does it. */
TN_API tn_status tn_model_compile(tn_context *context, tn_model *model);

/* ---- Inputs and outputs, as the file declares them and option `dim` narrows them */

/* Its layout is fixed for good. */
typedef struct tn_axis {
  const char *name; /* of a dynamic axis, else NULL; inputs' axes of one name have one length */
  int64_t min, max; /* the lengths that it may have, inclusive */
} tn_axis;

/* The model owns these, and later releases may add fields. */
typedef struct tn_port {
  const char *name;
  tn_dtype dtype;
  int rank; /* -1 if the file does not say */
  const tn_axis *axes;
  int is_sequence, is_optional; /* either makes it a container of such tensors; see runner.h */
} tn_port;

TN_API int tn_model_input_count(const tn_model *model);
TN_API int tn_model_output_count(const tn_model *model);

/* NULL past the last. */
TN_API const tn_port *tn_model_input(const tn_model *model, int index);
TN_API const tn_port *tn_model_output(const tn_model *model, int index);

/* ---- Reports, as in context.h */

/* Inputs, outputs, operators, and all that is unsupported. Nothing is compiled. */
TN_API tn_status tn_model_describe(tn_context *context, const tn_model *model, const char **report);

/* Values are fixed for good. */
typedef enum tn_depth {
  TN_DEPTH_GRAPH = 0,    /* what to compute, once simplified */
  TN_DEPTH_SCHEDULE = 1, /* which kernels, in which order and memory */
  TN_DEPTH_LOWERED = 2,  /* each kernel as typed instructions */
  TN_DEPTH_SOURCE = 3,   /* C or CUDA */
  TN_DEPTH_BINARY = 4,   /* what the compiler made of it, which goes into the cache */
} tn_depth;

/* Compiles as far as `depth` and prints that stage. With option `arch`, no device is needed. */
TN_API tn_status tn_model_list(tn_context *context, const tn_model *model, tn_depth depth,
                               const char **report);

#ifdef __cplusplus
}
#endif

#endif
