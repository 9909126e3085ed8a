/* Programs made from PyTorch's graphs of ATen operators: what torch.compile's back end is built on.
 * A program runs on the caller's own memory, which is on the device that option `device` names.
 *
 * A graph is text, with one statement on each line and spaces between its words:
 *
 *   aten 1                                       the version of this format
 *   size $n 2 512 16                             a size: its least, its greatest and a usual value
 *   input x f32[$n 8]
 *   weight w f32[8 8]                            after the inputs; its elements never change
 *   call y mm [f32[$n 8]] self %x mat2 %w        name, operator, result types, then the arguments
 *   call z sort [f32[$n 8] i64[$n 8]] self %y dim -1 descending false
 *   output %z.1 [1 0]                            with its axes, from the outermost in memory
 *   saved %y [0 1]                               an output whose order the program may choose
 *   update %z x                                  written over an input, when all else is done
 *
 * Arguments have the names of the operator's schema, and those that are None are left out. One is a
 * %value, a size, a number, true, false, a word, or a [list] of those and of none. A size is an
 * integer, a $name, or add, mul, div, mod, min or max [of sizes]. Random operators draw from an
 * input named random_state, which is i64[2]. */
#ifndef TENTER_ATEN_H
#define TENTER_ATEN_H

#include "tenter/array.h"
#include "tenter/report.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It belongs to its context, which must outlive it and holds its messages. */
typedef struct tn_aten tn_aten;

/* A view of elements. It owns nothing, and its layout is fixed for good. */
typedef struct tn_strided {
  tn_dtype dtype;
  int rank;
  const int64_t *shape;
  const int64_t *strides; /* in elements; none is negative */
  void *data;
} tn_strided;

/* The operators that can be compiled, such as "add.Tensor add.Scalar"; NULL past the last. */
TN_API const char *tn_aten_operators(int index);

/* Reads and checks a graph. It is compiled when it is first prepared. */
TN_API tn_status tn_aten_load(tn_context *context, const char *graph, tn_aten **program);
TN_API void tn_aten_free(tn_aten *program);

/* The name of a call that cannot be compiled, and the reason; NULL past the last. A program that
 * has one cannot be prepared. */
TN_API const char *tn_aten_refusal(const tn_aten *program, int index, const char **reason);

/* Takes the values of the sizes, and the inputs and weights, in the graph's order, and compiles for
 * them if need be. Inputs may have any strides, and must stay until the run; one that is updated is
 * dense and overlaps no other. Weights are dense, in host memory, and must stay for good. */
TN_API tn_status tn_aten_prepare(tn_aten *program, const int64_t *sizes, int size_count,
                                 const tn_strided *inputs, int input_count);

/* What an output or saved value of the prepared run looks like, without data; NULL past the last.
 */
TN_API const tn_strided *tn_aten_output(const tn_aten *program, int index);

/* Makes the prepared run, once. Each output has memory of its own, which on a GPU starts on a
 * boundary of 128 bytes. There the work is queued on `stream`, a CUstream, and may outlast the
 * call.
 */
TN_API tn_status tn_aten_run(tn_aten *program, void *const *outputs, void *stream);

/* Computes the named call as PyTorch does, for verification. `inputs` are the tensors among its
 * arguments, in order, and it writes the elements of each of `outputs` whose rank is not -1. All
 * are row-major in host memory. If `is_wide`, it should compute floats in f64, as those outputs
 * are. TN_ERROR_UNSUPPORTED leaves the call to the reference interpreter, as does having no oracle.
 */
typedef tn_status tn_aten_oracle(void *user, const char *call, int is_wide, const tn_array *inputs,
                                 int input_count, const tn_array *outputs, int output_count);
TN_API void tn_aten_set_oracle(tn_aten *program, tn_aten_oracle *oracle, void *user);

/* As tn_runner_inspect, on the inputs of the prepared run, which stays prepared. */
TN_API tn_status tn_aten_inspect(tn_aten *program, unsigned studies, tn_report **report);

/* How often the program has been compiled. */
TN_API int64_t tn_aten_compilations(const tn_aten *program);

#ifdef __cplusplus
}
#endif

#endif
