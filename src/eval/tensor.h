/* How a public function works on tensors: it unwraps them to nodes, builds more nodes inside an
 * attempt, and wraps the result or the failure.
 *
 *     static const node *build_reshape(const operation *call) {
 *       const tn_shape *dims = call->arguments;
 *       return op_reshape(call->operands[0], ...operation_size(call, dims->dims[i])...);
 *     }
 *     tn_tensor *tn_reshape(tn_tensor *x, tn_shape dims) {
 *       return operate("reshape", TN_LIST(x), build_reshape, &dims);
 *     }
 *
 * A context's graph is replaced from time to time, so no node or expression may be held from one
 * public call to the next. */
#ifndef TENTER_EVAL_TENSOR_H
#define TENTER_EVAL_TENSOR_H

#include "eval/context.h"
#include "graph/graph.h"
#include "tenter/tensor.h"

typedef struct operation operation;

/* Returns the first result, and sets call->results[1...] if there are more. It may raise, and the
 * message is then headed by the operation's name. It calls no public function. */
typedef const node *operation_body(const operation *call);

typedef struct operation_request {
  const char *name;    /* "matmul"; a literal */
  tn_context *context; /* may be NULL if there is an operand */
  tn_list operands;
  uint32_t optional; /* bit n: operand n may be NULL, and its node is then NULL */
  operation_body *body;
  const void *arguments;
} operation_request;

struct operation {
  tn_context *context;
  graph *graph;
  arena *scratch; /* goes when the operation ends */
  const node *const *operands;
  int operand_count;
  const void *arguments;
  const node **results;
  int result_count;
  tn_tensor *const *tensors; /* the operands as they were given */
};

/* Sets every result: to a new tensor of the innermost scope, or to a failed one. The body is not
 * run if an operand has failed, or if the operands differ in context or device. */
tn_status operate_many(const operation_request *request, tn_tensor **results, int result_count);

/* The usual cases: one result, from operands or from none. */
tn_tensor *operate(const char *name, tn_list operands, operation_body *body, const void *arguments);
tn_tensor *operate_in(tn_context *context, const char *name, operation_body *body,
                      const void *arguments);

/* ---- For bodies. These raise. */

/* A user's size: a number from 0 up, or a handle from tn_dim. */
const expr *operation_size(const operation *call, int64_t size);
shape operation_shape(const operation *call, const tn_shape *dims);

/* Checks a user's dtype, and returns it. */
tn_dtype require_dtype(tn_dtype dtype);

/* A value of rank 0 that is no part of any program's key: an input, or in a trace a literal. */
const node *operation_scalar(const operation *call, tn_dtype dtype, scalar value);

/* Assigns to operand `number`, which must be a variable, if the operation succeeds. */
void operation_assign(const operation *call, int number, const node *value);

/* ---- For layers above the operations */

/* A failed tensor of the innermost scope. The context takes the message too. */
tn_tensor *tensor_failure(tn_context *context, tn_status status, const char *format, ...)
    PRINTF_LIKE(3);

bool tensor_is_variable(const tn_tensor *tensor);

#endif
