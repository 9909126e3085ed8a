#include "eval/ops_support.h"

tn_tensor *operate_with_optional(const char *name, tn_list operands, int required,
                                 operation_body *body, const void *arguments) {
  tn_tensor *result;
  operation_request request = {.name = name,
                               .operands = operands,
                               .optional = UINT32_MAX << required,
                               .body = body,
                               .arguments = arguments};
  operate_many(&request, &result, 1);
  return result;
}

/* The range that tn_dim takes its handles from. No offset into a real tensor lies there. */
static bool is_size_handle(int64_t offset) {
  return offset <= -(INT64_C(1) << 39) && offset > -(INT64_C(1) << 62);
}

const expr *operation_offset(const operation *call, int64_t offset) {
  return is_size_handle(offset) ? operation_size(call, offset) : graph_number(call->graph, offset);
}

const node *operation_integer(const operation *call, int64_t offset) {
  if (is_size_handle(offset)) return op_size(call->graph, operation_size(call, offset));
  return operation_scalar(call, TN_I64, (scalar){.integer = offset});
}

const node *operation_number(const operation *call, const node *model, double value) {
  return operation_scalar(call, model->dtype, scalar_of_real(model->dtype, value));
}

number_list listed_axes(const tn_axes *axes, int64_t storage[TN_MAX_RANK]) {
  if (axes->count < 0 || axes->count > TN_MAX_RANK) {
    raise_error(TN_ERROR_ARGUMENT, "a list cannot have %d axes", axes->count);
  }
  for (int i = 0; i < axes->count; i++) storage[i] = axes->axes[i];
  return (number_list){storage, axes->count, TN_MAX_RANK};
}

void require_same_dtype(const node *a, const node *b) {
  if (a->dtype == b->dtype) return;
  raise_error(TN_ERROR_ARGUMENT, "the operands are %s and %s; cast them to one dtype",
              op_describe(a), op_describe(b));
}

void require_choice(int value, int last, const char *role) {
  if (value < 0 || value > last) raise_error(TN_ERROR_ARGUMENT, "%d is no %s", value, role);
}
