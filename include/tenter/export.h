/* Compiling ahead of time, into files that need neither Tenter nor a compiler to run.
 *
 * The options device, arch, threads, precision, dim, prefix and inline_parameters say what is made.
 * An export writes all its files or none, and replaces only files that an export wrote. */
#ifndef TENTER_EXPORT_H
#define TENTER_EXPORT_H

#include "tenter/jit.h"
#include "tenter/model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Values are fixed for good; later releases only add to them. */
typedef enum tn_emit {
  TN_EMIT_C = 0,         /* a folder of sources, with a sample program and a Makefile */
  TN_EMIT_SO = 1,        /* a shared library, with its header; tn_model_load opens it */
  TN_EMIT_STABLEHLO = 2, /* the optimised graph, as text */
} tn_emit;

/* Uses the options that the model was loaded with. */
TN_API tn_status tn_model_export(tn_context *context, const tn_model *model, tn_emit emit,
                                 const char *path);

/* Traces the function for inputs like these, and exports it under the context's present options.
 * Nothing runs, and no variable changes. A variable that the function assigns stays a variable in
 * the export, as do those in `variables`, which are numbered first; any other becomes a weight. */
TN_API tn_status tn_jit_export(tn_jit *jit, tn_list inputs, tn_list variables, tn_emit emit,
                               const char *path);

/* Exports a graph in the text form of aten.h, under the context's options; `dim` replaces the
 * bounds of its sizes. `values` are those of its last inputs, which become variables, and then of
 * all its weights. Each input that it updates must be among them. */
TN_API tn_status tn_aten_export(tn_context *context, const char *graph, const tn_array *values,
                                int value_count, tn_emit emit, const char *path);

#ifdef __cplusplus
}
#endif

#endif
