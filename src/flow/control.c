/* If, Loop, Scan and SequenceMap. */
#include <inttypes.h>
#include <string.h>

#include "flow/host.h"

static datum **places(const host_call *call, int64_t count) {
  return datum_sequence(call->pool, count)->items;
}

void host_if(host_call *call) {
  bool holds = host_real(call, host_input(call, 0), "the condition") != 0;
  const onnx_block *branch = call_block(&call->node, holds ? "then_branch" : "else_branch", 0);
  datum **results = places(call, branch->outputs.count);
  flow_call(call->state, branch, NULL, results);
  for (int i = 0; i < branch->outputs.count; i++) host_set_output(call, i, results[i]);
}

/* ---- A body that is run again and again. Its first outputs are states, which are its inputs in
 * the next round. The others are results, which are collected. */

typedef struct rounds {
  host_call *call;
  const onnx_block *body;
  int first_state; /* among the inputs */
  int state_count, result_count;
  datum **inputs, **outputs, **collected;
} rounds;

static rounds begin_rounds(host_call *call, int input_count, int first_state, int state_count) {
  const onnx_block *body = call_block(&call->node, "body", input_count);
  int result_count = body->outputs.count - state_count;
  if (result_count < 0) {
    raise_error(TN_ERROR_FILE, "the body gives %d outputs, but carries %d values",
                body->outputs.count, state_count);
  }
  rounds loop = {call,
                 body,
                 first_state,
                 state_count,
                 result_count,
                 places(call, input_count),
                 places(call, body->outputs.count),
                 places(call, result_count)};
  for (int i = 0; i < result_count; i++) {
    datum_assign(call->pool, &loop.collected[i], datum_sequence(call->pool, 0));
  }
  return loop;
}

static void give(const rounds *loop, int index, datum *input) {
  datum_assign(loop->call->pool, &loop->inputs[index], input);
}

static void run_round(const rounds *loop) {
  datum_pool *pool = loop->call->pool;
  host_stop_if_cancelled(loop->call);
  flow_call(loop->call->state, loop->body, loop->inputs, loop->outputs);
  for (int i = 0; i < loop->state_count; i++) give(loop, loop->first_state + i, loop->outputs[i]);
  for (int i = 0; i < loop->result_count; i++) {
    datum *result = loop->outputs[loop->state_count + i];
    if (result->kind != DATUM_TENSOR) raise_error(TN_ERROR_ARGUMENT, "a result must be a tensor");
    datum_assign(pool, &loop->collected[i], datum_appended(pool, loop->collected[i], result));
  }
}

/* With no round to go by, a result has the shape that the file declares. */
static datum *stacked(const rounds *loop, int result, joining how) {
  datum_pool *pool = loop->call->pool;
  how.is_new_axis = true;
  if (loop->collected[result]->count > 0) return datum_join(pool, loop->collected[result], how);
  const onnx_ports *declared = &loop->body->declared;
  onnx_port port = declared->count ? declared->items[loop->state_count + result] : (onnx_port){0};
  extent dims = {0};
  while (dims.rank < port.rank) {
    extent_insert(&dims, dims.rank, larger(port.axes[dims.rank].length, 0), NULL);
  }
  extent_insert(&dims, (int)clamp(how.axis < 0 ? how.axis + dims.rank + 1 : how.axis, 0, dims.rank),
                0, NULL);
  bool is_typed = port.type_name && strcmp(port.type_name, tn_dtype_name(port.dtype)) == 0;
  return datum_tensor(pool, is_typed ? port.dtype : TN_F32, &dims);
}

void host_loop(host_call *call) {
  enum { ROUND, CONDITION, FIRST_CARRIED };
  datum_pool *pool = call->pool;
  int carried = (int)larger(call->input_count - FIRST_CARRIED, 0);
  rounds loop = begin_rounds(call, FIRST_CARRIED + carried, CONDITION, 1 + carried);
  const datum *limit = host_optional_input(call, ROUND);
  datum *condition = host_optional_input(call, CONDITION);
  int64_t most = limit ? host_integer(call, limit, "the trip count") : INT64_MAX;
  give(&loop, CONDITION, condition ? condition : datum_scalar(pool, TN_BOOL, 1));
  for (int i = FIRST_CARRIED; i < call->input_count; i++) give(&loop, i, host_input(call, i));
  for (int64_t round = 0; round < most; round++) {
    if (host_real(call, loop.inputs[CONDITION], "the condition") == 0) break;
    int mark = pool->young.count;
    give(&loop, ROUND, datum_scalar(pool, TN_I64, round));
    run_round(&loop);
    pool_release(pool, mark);
  }
  for (int i = 0; i < carried; i++) host_set_output(call, i, loop.inputs[FIRST_CARRIED + i]);
  for (int i = 0; i < loop.result_count; i++) {
    host_set_output(call, carried + i, stacked(&loop, i, (joining){.symbol = call->node.step}));
  }
}

void host_extend_state(host_call *call) {
  const datum *state = host_tensor(call, 0), *more = host_tensor(call, 1);
  host_set_output(call, 0, datum_extended(call->pool, state, more, call->node.step));
}

/* ---- Scan */

typedef struct scanned {
  datum *whole;
  int axis;
  bool is_reversed;
} scanned;

static void scan_tensors(host_call *call, int sequence_count, const char *directions) {
  datum_pool *pool = call->pool;
  const onnx_call *node = &call->node;
  int states = call->input_count - sequence_count;
  rounds loop = begin_rounds(call, call->input_count, 0, states);
  for (int i = 0; i < states; i++) give(&loop, i, host_input(call, i));
  scanned *sequences = pool_scratch(pool, sequence_count, sizeof(scanned));
  int64_t length = 0;
  for (int i = 0; i < sequence_count; i++) {
    datum *whole = host_tensor(call, states + i);
    int axis = op_axis(call_integer_at(node, "scan_input_axes", i, 0), whole->dims.rank);
    sequences[i] = (scanned){whole, axis, call_integer_at(node, directions, i, 0)};
    if (i > 0 && whole->dims.lengths[axis] != length) {
      raise_error(TN_ERROR_ARGUMENT, "the scanned axes have lengths %" PRId64 " and %" PRId64,
                  length, whole->dims.lengths[axis]);
    }
    length = whole->dims.lengths[axis];
  }
  for (int64_t round = 0; round < length; round++) {
    int mark = pool->young.count;
    for (int i = 0; i < sequence_count; i++) {
      const scanned *from = &sequences[i];
      int64_t place = from->is_reversed ? length - 1 - round : round;
      give(&loop, states + i, datum_layer(pool, from->whole, from->axis, place));
    }
    run_round(&loop);
    pool_release(pool, mark);
  }
  for (int i = 0; i < states; i++) host_set_output(call, i, loop.inputs[i]);
  for (int i = 0; i < loop.result_count; i++) {
    joining how = {call_integer_at(node, "scan_output_axes", i, 0),
                   .is_reversed = call_integer_at(node, "scan_output_directions", i, 0),
                   .symbol = sequences[0].whole->dims.symbols[sequences[0].axis]};
    host_set_output(call, states + i, stacked(&loop, i, how));
  }
}

/* A result of a shorter sequence, filled up with zeros. */
static datum *lengthened(datum_pool *pool, datum *result, int64_t length) {
  extent dims = result->dims;
  dims.lengths[0] = length;
  datum *longer = datum_tensor(pool, result->dtype, &dims);
  memset(longer->bytes, 0, (size_t)datum_size_bytes(longer));
  memcpy(longer->bytes, result->bytes, (size_t)datum_size_bytes(result));
  return longer;
}

static datum *example_of(const host_call *call, int index, int64_t batch, int64_t example) {
  datum *x = host_tensor(call, index);
  if (x->dims.rank == 0 || x->dims.lengths[0] != batch) {
    raise_error(TN_ERROR_ARGUMENT, "input %d is not a batch of %" PRId64, index, batch);
  }
  return datum_layer(call->pool, x, 0, example);
}

/* In opset 8 every input is a batch, and the first has the lengths of its sequences. */
static void scan_batch(host_call *call, int sequence_count) {
  datum_pool *pool = call->pool;
  const extent *dims = &host_tensor(call, call->input_count - 1)->dims;
  if (dims->rank < 2 || dims->lengths[0] == 0) {
    raise_error(TN_ERROR_ARGUMENT, "a scanned input must be a batch of sequences");
  }
  int64_t batch = dims->lengths[0], longest = dims->lengths[1];
  int count = call->input_count - 1, states = count - sequence_count;
  datum **parts = places(call, call->output_count);
  for (int i = 0; i < call->output_count; i++)
    datum_assign(pool, &parts[i], datum_sequence(pool, batch));
  for (int64_t example = 0; example < batch; example++) {
    int64_t length = longest;
    if (call->inputs[0])
      length = host_integer(call, example_of(call, 0, batch, example), "a length");
    datum **inputs = pool_scratch(pool, count, sizeof(datum *));
    for (int i = 0; i < count; i++) {
      inputs[i] = example_of(call, 1 + i, batch, example);
      if (i < states || inputs[i]->dims.rank == 0) continue;
      inputs[i] = datum_part(pool, inputs[i], 0, 0,
                             clamp(length, 0, smaller(longest, inputs[i]->dims.lengths[0])));
    }
    host_call one = *call;
    one.inputs = inputs;
    one.input_count = count;
    one.outputs = places(call, call->output_count);
    scan_tensors(&one, sequence_count, "directions");
    for (int i = 0; i < call->output_count; i++) {
      datum *result = one.outputs[i];
      if (!result) raise_error(TN_ERROR_FILE, "the body does not give output %d", i);
      bool is_short = i >= states && result->dims.lengths[0] < longest;
      datum_assign(pool, &parts[i]->items[example],
                   is_short ? lengthened(pool, result, longest) : result);
    }
  }
  for (int i = 0; i < call->output_count; i++) {
    host_set_output(call, i, datum_join(pool, parts[i], (joining){.is_new_axis = true}));
  }
}

void host_scan(host_call *call) {
  bool is_batched = call->node.opset < 9;
  int64_t sequence_count = call_required_integer(&call->node, "num_scan_inputs");
  if (sequence_count < 1 || sequence_count > call->input_count - is_batched) {
    raise_error(TN_ERROR_FILE, "it cannot scan %" PRId64 " of its inputs", sequence_count);
  }
  if (is_batched) {
    scan_batch(call, (int)sequence_count);
  } else {
    scan_tensors(call, (int)sequence_count, "scan_input_directions");
  }
}

void host_sequence_map(host_call *call) {
  int64_t length = host_sequence(call, 0)->count;
  rounds loop = begin_rounds(call, call->input_count, 0, 0);
  for (int64_t round = 0; round < length; round++) {
    for (int i = 0; i < call->input_count; i++) {
      datum *input = host_input(call, i);
      if (input->kind == DATUM_SEQUENCE && input->count != length) {
        raise_error(TN_ERROR_ARGUMENT, "the sequences have %" PRId64 " and %" PRId64 " items",
                    length, input->count);
      }
      give(&loop, i, input->kind == DATUM_SEQUENCE ? input->items[round] : input);
    }
    run_round(&loop);
  }
  for (int i = 0; i < loop.result_count; i++) host_set_output(call, i, loop.collected[i]);
}
