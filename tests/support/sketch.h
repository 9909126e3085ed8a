/* ONNX models from a few lines of text, for tests of the public API. Words are split at spaces:
 *
 *   input x f32 rows 3            a dtype, then lengths or names
 *   weight w 3 = 0.5 1 2          f32; lengths, then values
 *   external v weights.bin 3      f32, in a file beside the model
 *   y = Add x w                   an operator without attributes
 *   output y f32 rows 3
 *
 * Everything made here goes with the arena. */
#ifndef TENTER_TESTS_SKETCH_H
#define TENTER_TESTS_SKETCH_H

#include "support/harness.h"
#include "tenter/tenter.h"

typedef LIST(unsigned char) byte_list;

byte_list sketch_bytes(arena *memory, const char *sketch);

/* A context whose cache is new, with options given as "name value name value...". */
tn_context *sketch_context(arena *memory, const char *settings);

tn_model *sketch_model(arena *memory, tn_context *context, const char *sketch);
tn_model *sketch_load(arena *memory, tn_context *context, const char *path);
tn_runner *sketch_runner(arena *memory, tn_model *model);

/* A new folder, and a file in one. */
const char *sketch_folder(arena *memory);
const char *sketch_file(arena *memory, const char *folder, const char *name, const void *bytes,
                        size_t size_bytes);

/* FLOATS(values, 2, 3) points at a tn_array of that shape. */
#define FLOATS(values, ...) \
  (&(tn_array){TN_F32, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__}, values})

/* These assert that a call on the runner gave TN_OK, or `expected` with `part` in its message. */
void assert_runner_ok(const tn_runner *runner, tn_status status);
void assert_runner_error(const tn_runner *runner, tn_status status, tn_status expected,
                         const char *part);

/* Runs, and asserts that the first output is exactly these `count` values. */
void assert_run_gives(tn_runner *runner, const float *expected, int count);

#endif
