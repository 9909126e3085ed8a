/* Tensors as text for people. */
#include <stdio.h>

#include "eval/store.h"

enum { MOST_WHOLE_ELEMENTS = 256, EDGE_ELEMENTS = 3 };

typedef struct listing {
  text *out;
  tn_array array;
  bool is_abridged;
} listing;

static void print_part(const listing *to, int axis, int64_t part) {
  const tn_array *array = &to->array;
  if (axis == array->rank) {
    scalar_print(to->out, array->dtype, scalar_load(array->dtype, array->data, part));
    return;
  }
  int64_t length = array->shape[axis];
  text_append(to->out, "[");
  for (int64_t i = 0; i < length; i++) {
    if (i > 0 && axis == array->rank - 1) text_append(to->out, ", ");
    if (i > 0 && axis < array->rank - 1) text_print(to->out, ",\n%*s", axis + 1, "");
    if (to->is_abridged && i == EDGE_ELEMENTS && length > 2 * EDGE_ELEMENTS + 1) {
      text_append(to->out, "...");
      i = length - EDGE_ELEMENTS - 1;
    } else {
      print_part(to, axis + 1, part * length + i);
    }
  }
  text_append(to->out, "]");
}

static void write_tensor(text *out, const void *state) {
  tn_tensor *tensor = (tn_tensor *)state;
  listing to = {out, tensor_elements(tensor->context->tensors, tensor, out->memory), false};
  int64_t count = node_size_bytes(tensor->value) / dtype_bytes(to.array.dtype);
  to.is_abridged = count > MOST_WHOLE_ELEMENTS;
  text_append(out, tn_dtype_name(to.array.dtype));
  shape_print(out, tensor->value->shape);
  text_append(out, to.array.rank > 1 && count > 0 ? "\n" : " ");
  if (count == 0) {
    text_append(out, "[]");
  } else {
    print_part(&to, 0, 0);
  }
}

static tn_status format_tensor(tn_tensor *tensor, const char **report) {
  *report = "the tensor is NULL";
  if (!tensor) return TN_ERROR_ARGUMENT;
  tn_status status = tn_evaluate(tensor->context, TN_LIST(tensor));
  if (status == TN_OK) status = context_report(tensor->context, NULL, write_tensor, tensor, report);
  if (status != TN_OK) *report = tn_error_message(tensor->context);
  return status;
}

const char *tn_format(tn_tensor *tensor) {
  const char *report;
  format_tensor(tensor, &report);
  return report;
}

tn_status tn_print(tn_tensor *tensor) {
  const char *report;
  tn_status status = format_tensor(tensor, &report);
  puts(report);
  return status;
}
