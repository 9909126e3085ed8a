/* Lazy tensors. An operation only records what to compute; reading a tensor compiles and runs it.
 *
 *     tn_scope_begin(context);
 *     tn_tensor *y = tn_relu(tn_add(tn_matmul(x, w), b));
 *     if (tn_read(y, out, sizeof out) != TN_OK) puts(tn_error_message(context));
 *     tn_scope_end(context);
 *
 * An operation that fails returns a failed tensor, and so does any operation on that one, so an
 * expression is checked once. NULL counts as a failed tensor, and is only ever returned by a call
 * that was given no context and no tensor. A context's tensors are used by one thread at a time,
 * and go with it: after tn_context_free they must not be touched, not even to release them. */
#ifndef TENTER_TENSOR_H
#define TENTER_TENSOR_H

#include "tenter/array.h"
#include "tenter/context.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_tensor tn_tensor;

enum { TN_MAX_RANK = 10 };

/* A few sizes or axes, passed by value: TN_SHAPE(2, 3). A zeroed one has rank 0. */
typedef struct tn_shape {
  int rank;
  int64_t dims[TN_MAX_RANK];
} tn_shape;

/* A view of some tensors, which owns nothing: TN_LIST(x, y). A zeroed one is empty. */
typedef struct tn_list {
  tn_tensor *const *items;
  int count;
} tn_list;

#define TN_COUNT_OF(type, ...) ((int)(sizeof((type[]){__VA_ARGS__}) / sizeof(type)))
#define TN_SHAPE(...) ((tn_shape){TN_COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define TN_SCALAR_SHAPE ((tn_shape){0, {0}})
#define TN_LIST(...) \
  ((tn_list){(tn_tensor *const[]){__VA_ARGS__}, TN_COUNT_OF(tn_tensor *, __VA_ARGS__)})
#define TN_EMPTY_LIST ((tn_list){NULL, 0})

/* ---- Lifetimes. Every tensor that is returned belongs to the innermost scope, or, where none is
 * open, to the context. */

TN_API void tn_scope_begin(tn_context *context);
TN_API void tn_scope_end(tn_context *context);

/* Ends the innermost scope, and hands `result` to the one around it. Returns `result`. */
TN_API tn_tensor *tn_scope_return(tn_context *context, tn_tensor *result);

/* Makes a tensor outlive its scope, until one tn_release for each tn_keep. Returns `tensor`. */
TN_API tn_tensor *tn_keep(tn_tensor *tensor);
TN_API void tn_release(tn_tensor *tensor);

/* ---- Sources. Their results are on the device that the context's `device` option names. */

/* Copies the elements. */
TN_API tn_tensor *tn_from_array(tn_context *context, const tn_array *array);

/* Uses the caller's memory as it is, and never writes to it. The tensor is on the CPU (or on the
 * reference device, if that is the context's). The memory must stay valid and unchanged until
 * release(user) is called, which happens once: when no tensor needs it any more, or at once if this
 * call fails. `release` may be NULL, and must not call Tenter. */
typedef void tn_release_callback(void *user);
TN_API tn_tensor *tn_wrap(tn_context *context, const tn_array *array, tn_release_callback *release,
                          void *user);

/* The same for memory of the named device, or with NULL of the host. On "cuda" this first waits for
 * all work that the process has queued on the GPU, and elements that do not start on a multiple of
 * 16 bytes are copied. */
TN_API tn_tensor *tn_wrap_on(tn_context *context, const char *device, const tn_array *array,
                             tn_release_callback *release, void *user);

/* Values are fixed for good. */
typedef enum tn_constant_memory {
  TN_PLAIN_MEMORY = 0,
  TN_MAPPED_FILE = 1, /* read-only: Tenter may drop its pages, which come back if they are read */
} tn_constant_memory;

/* As tn_wrap, for frozen weights in host memory, which are at home on any device. What a jitted
 * function computes from constants alone, and the layout that its products want them in, is made
 * once, and is shared by all of the context's programs that need the same. */
TN_API tn_tensor *tn_wrap_constant(tn_context *context, const tn_array *array,
                                   tn_constant_memory memory, tn_release_callback *release,
                                   void *user);

/* A tensor of rank 0, at home on any device. A new value needs no new compilation. */
TN_API tn_tensor *tn_scalar(tn_context *context, tn_dtype dtype, double value);

/* ---- Questions. None evaluates. A failed tensor has rank 0, no elements and dtype TN_F32. */

/* TN_OK, or why the tensor failed, which tn_error_message then puts in words. */
TN_API tn_status tn_check(const tn_tensor *tensor);

TN_API tn_context *tn_context_of(const tn_tensor *tensor);
TN_API tn_dtype tn_dtype_of(const tn_tensor *tensor);
TN_API int tn_rank(const tn_tensor *tensor);

/* Negative axes count from the end; an axis that is not there has length 0. In a function traced
 * with symbolic sizes, the result may be a handle, below -1, which can stand for the size in any
 * tn_shape but allows no arithmetic. */
TN_API int64_t tn_dim(const tn_tensor *tensor, int axis);
TN_API tn_shape tn_shape_of(const tn_tensor *tensor);
TN_API int64_t tn_element_count(const tn_tensor *tensor); /* perhaps a handle too */

/* ---- Devices: "cpu", "cuda" or "reference". An operation's tensors must be on one device. Those
 * made from no array (zeros, ranges, scalars) join whichever device they meet. */

TN_API const char *tn_device_of(const tn_tensor *tensor);

/* Evaluates the tensor and copies it, unless it is there already. */
TN_API tn_tensor *tn_to_device(tn_tensor *tensor, const char *device);

/* Evaluates the tensor and copies it on its device, for when wrapped memory is about to change or
 * lent memory is to be written. No derivative flows through it. */
TN_API tn_tensor *tn_copy(tn_tensor *tensor);

/* ---- Evaluation. Each of these also evaluates the assignments that are pending. */

/* Computes the tensors together, in one program for each device, and lets their history go. */
TN_API tn_status tn_evaluate(tn_context *context, tn_list tensors);

/* Copies out the elements in row-major order. `size_bytes` must be exactly their size. */
TN_API tn_status tn_read(tn_tensor *tensor, void *elements, size_t size_bytes);

/* Points *elements at them where they lie, in row-major order in the memory of the tensor's device.
 * They stay there, unchanged, as long as the result does: a tensor of the same value, through which
 * no derivative flows. Work that is queued on a GPU by then may go on reading them. */
TN_API tn_tensor *tn_lend(tn_tensor *tensor, const void **elements);

/* The only element of a tensor; NaN, and a message in the context, on failure. */
TN_API double tn_item(tn_tensor *tensor);

/* The dtype, the shape and the elements (of long axes, the ends) for people to read, or else the
 * error. The context owns the text, until the next report that it is asked for. */
TN_API const char *tn_format(tn_tensor *tensor);

/* Writes that text and a newline to standard output. */
TN_API tn_status tn_print(tn_tensor *tensor);

/* How many programs the context has built for tensors, from the disk cache or not. */
TN_API int64_t tn_compilation_count(const tn_context *context);

/* ---- Variables: tensors whose value can be replaced. Operations made earlier keep the old one. */

TN_API tn_tensor *tn_variable(tn_tensor *initial);

/* A variable of zeros that is filled part by part, as the keys of a language model are. On a CPU it
 * takes memory only where it has been written. A jitted function that assigns it a tn_scatter of
 * itself writes just the updates, and at once: they may stay even if that call then fails. */
TN_API tn_tensor *tn_cache_variable(tn_context *context, tn_dtype dtype, tn_shape shape);

/* The value must have the variable's dtype, shape and device. A failure changes nothing. */
TN_API tn_status tn_assign(tn_tensor *variable, tn_tensor *value);

/* A tensor that keeps the present value, whatever is assigned later. It copies nothing. */
TN_API tn_tensor *tn_snapshot(tn_tensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
