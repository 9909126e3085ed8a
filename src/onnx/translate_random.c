/* Random operators. Each is expanded into a step in which the host makes a new state, and a
 * compiled one that has the state as its last input. */
#include <math.h>
#include <string.h>

#include "onnx/operators.h"
#include "ops/indexing.h"
#include "ops/random.h"

typedef const node *draw(const node **state, tn_dtype dtype, const shape *dims);

static const node *drawn(const onnx_call *call, draw *from, tn_dtype dtype, const shape *dims) {
  const node *state = LAST(call->inputs);
  return from(&state, dtype, dims);
}

/* Shaped as the input, if there is one. */
static const node *spread_draws(const onnx_call *call, draw *from, double scale, double offset) {
  const node *model = call->inputs.count > 1 ? call_input(call, 0) : NULL;
  tn_dtype dtype = call_dtype_or(call, "dtype", model ? model->dtype : TN_F32);
  shape dims = model ? *model->shape : call_lengths(call, "shape", 1);
  return op_cast(op_plus(op_times(op_widen(drawn(call, from, dtype, &dims)), scale), offset),
                 dtype);
}

static const node *uniform(onnx_call *call) {
  double low = call_real(call, "low", 0);
  return spread_draws(call, op_uniform, call_real(call, "high", 1) - low, low);
}

static const node *normal(onnx_call *call) {
  return spread_draws(call, op_normal, call_real(call, "scale", 1), call_real(call, "mean", 0));
}

static const node *bernoulli(onnx_call *call) {
  const node *x = call_input(call, 0), *chances = op_widen(x);
  return op_cast(op_less(drawn(call, op_uniform, chances->dtype, x->shape), chances),
                 call_dtype_or(call, "dtype", x->dtype));
}

/* A class is the number of running totals that a draw reaches. */
static const node *multinomial(onnx_call *call) {
  const node *logits = op_widen(call_input(call, 0));
  op_check_rank(logits, "the input", 2, 2);
  const node *totals = op_accumulate(op_softmax(logits, AXIS(1)), 1, (accumulation){.by = ALU_ADD});
  int64_t count = larger(call_integer(call, "sample_size", 1), 0);
  shape dims = {
      3, {node_dim(logits, 0), graph_number(call->graph, count), graph_number(call->graph, 1)}};
  totals = op_unsqueeze(totals, AXIS(1));
  const node *draws =
      op_multiply(drawn(call, op_uniform, logits->dtype, &dims), op_max(totals, AXIS(2)));
  const node *passed = op_cast(op_less_equal(totals, draws), call_dtype_or(call, "dtype", TN_I32));
  return op_squeeze(op_sum(passed, AXIS(2)), AXIS(2));
}

static const node *dropout(onnx_call *call) {
  const node *x = call_input(call, 0), *given = call_optional_input(call, 1);
  const node *wide = op_widen(x);
  const node *rate =
      given ? op_cast(op_single(given, "the ratio"), wide->dtype) : op_number(wide, 0.5);
  rate = op_where(op_single(call_input(call, 2), "the training mode"), rate, op_number(wide, 0));
  const node *is_kept = op_less_equal(rate, drawn(call, op_uniform, wide->dtype, x->shape));
  call_set_output(call, 1, is_kept);
  const node *scaled = op_divide(wide, op_subtract(op_number(wide, 1), rate));
  return op_cast(op_where(is_kept, scaled, op_number(wide, 0)), x->dtype);
}

onnx_values onnx_expand_random(linker *job, const onnx_step *whole) {
  static const onnx_operator state = {"random state", .translate = onnx_between_stages};
  static const onnx_operator draws[] = {
      {"RandomUniform", .translate = uniform}, {"RandomNormal", .translate = normal},
      {"Bernoulli", .translate = bernoulli},   {"Multinomial", .translate = multinomial},
      {"Dropout", .translate = dropout},
  };
  const onnx_operator *entry = draws;
  while (strncmp(entry->name, whole->kind, strlen(entry->name)) != 0) entry++;
  onnx_values inputs = {0};
  FOR_EACH (input, whole->inputs) PUSH(link_memory(job), inputs, *input);
  PUSH(link_memory(job), inputs, link_step(job, whole, &state, (onnx_values){0}, 1).items[0]);
  return link_step(job, whole, entry, inputs, whole->outputs.count);
}

/* ---- Dropout, which is mostly switched off */

static const node *idle_dropout(onnx_call *call) {
  const node *x = call_input(call, 0);
  call_set_output(call, 1, op_cast(node_like(x, 1), call->opset < 10 ? x->dtype : TN_BOOL));
  return x;
}

static bool is_plainly_false(const onnx_value *flag) {
  const onnx_tensor *tensor = flag->tensor;
  if (flag->maker && flag->maker->entry->translate == onnx_constant) {
    const onnx_attribute *value = find_attribute(flag->maker->attributes, "value");
    tensor = value ? value->tensor : NULL;
  }
  return tensor && tensor->data.size_bytes == 1 && !*(const char *)tensor->data.bytes;
}

onnx_values onnx_expand_dropout(linker *job, const onnx_step *whole) {
  static const onnx_operator idle = {"idle dropout", .translate = idle_dropout};
  const onnx_value *trains = whole->inputs.count > 2 ? whole->inputs.items[2] : NULL;
  if (trains && !is_plainly_false(trains)) return onnx_expand_random(job, whole);
  return link_step(job, whole, &idle, whole->inputs, whole->outputs.count);
}
