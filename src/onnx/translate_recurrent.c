/* RNN, GRU, LSTM and LinearAttention. Each is expanded into a start, which does for all tokens at
 * once what it can, a Scan of one step, and a finish. States are f32 at least. */
#include <math.h>
#include <string.h>

#include "onnx/activations.h"
#include "onnx/operators.h"
#include "ops/indexing.h"
#include "ops/products.h"
#include "ops/quantization.h"

static const node *layer_of(const node *x, int axis, int64_t place) {
  op_check_rank(x, "an input", axis + 1, MAX_RANK);
  return op_squeeze(op_pick(op_widen(x), axis, graph_number(x->graph, place)), AXIS(axis));
}

static onnx_value *input_of(const onnx_step *whole, int index) {
  return index < whole->inputs.count ? whole->inputs.items[index] : NULL;
}

static onnx_values part_of(onnx_values all, int first, int count) {
  return (onnx_values){all.items + first, count, count};
}

/* ---- Cells. A step's `part` is its place among the directions. */

enum { INPUT, INPUT_WEIGHTS, HIDDEN_WEIGHTS, BIASES, LENGTHS, FIRST_STATE, PEEPHOLES = 7 };

typedef struct cell {
  const onnx_call *call;
  const node *hidden, *memory;
  const node *of_input; /* [batch, gates * features], with the biases */
  const node *weights, *biases, *peepholes;
} cell;

typedef struct cell_kind {
  const char *name;
  int gates, states;
  const char *activations[3];
  void (*advance)(cell *state);
} cell_kind;

static const cell_kind *kind_of(const onnx_step *step);

/* The activations of all directions are one list, and take their parameters in turn. */
static const node *activate(const onnx_call *call, int role, const node *x) {
  const cell_kind *kind = kind_of(call->step);
  int roles = kind->activations[2] ? 3 : kind->activations[1] ? 2 : 1;
  int place = call->step->part * roles + role;
  const onnx_attribute *named = call_attribute(call, "activations");
  real_list alphas = call_reals(call, "activation_alpha", NO_INPUT);
  real_list betas = call_reals(call, "activation_beta", NO_INPUT);
  named_activation chosen = {0};
  for (int i = 0, alphas_used = 0, betas_used = 0; i <= place; i++) {
    bool is_named = named && i < named->strings.count;
    chosen = onnx_find_activation(
        call, is_named ? named->strings.items[i] : kind->activations[i % roles]);
    if (!chosen.plain && alphas_used < alphas.count) chosen.alpha = alphas.items[alphas_used++];
    if (chosen.with_both && betas_used < betas.count) chosen.beta = betas.items[betas_used++];
  }
  return onnx_activate(chosen, x);
}

static const node *gate(const cell *state, int role, const node *x) {
  double limit = call_real(state->call, "clip", INFINITY);
  if (isfinite(limit)) x = op_clip(x, op_number(x, -limit), op_number(x, limit));
  return activate(state->call, role, x);
}

/* Gates `first` to `first + count` along an axis. */
static const node *gates_of(const cell *state, const node *x, int axis, int first, int count) {
  const expr *features = node_dim(state->hidden, -1);
  slicing range = {expr_times(features, first), expr_times(features, first + count), 1};
  return op_slice(x, axis, range);
}

static const node *all_gates(const cell *state) {
  return op_add(state->of_input, op_linear(state->hidden, state->weights, NULL));
}

static void advance_rnn(cell *state) {
  state->hidden = gate(state, 0, all_gates(state));
}

static void advance_gru(cell *state) {
  enum { UPDATE, RESET, CANDIDATE, HIDDEN_CANDIDATE = 5 };
  bool resets_last = call_integer(state->call, "linear_before_reset", 0);
  const node *weights =
      resets_last ? state->weights : gates_of(state, state->weights, 0, UPDATE, 2);
  const node *of_hidden = op_linear(state->hidden, weights, NULL);
  const node *opened[2];
  for (int i = UPDATE; i <= RESET; i++) {
    opened[i] = gate(
        state, 0,
        op_add(gates_of(state, state->of_input, 1, i, 1), gates_of(state, of_hidden, 1, i, 1)));
  }
  const node *recalled = resets_last
                             ? gates_of(state, of_hidden, 1, CANDIDATE, 1)
                             : op_linear(op_multiply(opened[RESET], state->hidden),
                                         gates_of(state, state->weights, 0, CANDIDATE, 1), NULL);
  if (state->biases)
    recalled = op_add(recalled, gates_of(state, state->biases, 0, HIDDEN_CANDIDATE, 1));
  if (resets_last) recalled = op_multiply(opened[RESET], recalled);
  const node *candidate =
      gate(state, 1, op_add(gates_of(state, state->of_input, 1, CANDIDATE, 1), recalled));
  state->hidden =
      op_add(candidate, op_multiply(opened[UPDATE], op_subtract(state->hidden, candidate)));
}

static const node *lstm_gate(const cell *state, const node *sums, int which) {
  const node *x = gates_of(state, sums, 1, which, 1);
  if (state->peepholes)
    x = op_add(x, op_multiply(state->memory, gates_of(state, state->peepholes, 0, which, 1)));
  return gate(state, 0, x);
}

static void advance_lstm(cell *state) {
  enum { ADMIT, SHOW, FORGET, CANDIDATE };
  const node *sums = all_gates(state);
  const node *admitted = lstm_gate(state, sums, ADMIT);
  const node *kept = call_integer(state->call, "input_forget", 0) ? op_plus(op_negate(admitted), 1)
                                                                  : lstm_gate(state, sums, FORGET);
  const node *candidate = gate(state, 1, gates_of(state, sums, 1, CANDIDATE, 1));
  state->memory = op_add(op_multiply(kept, state->memory), op_multiply(admitted, candidate));
  state->hidden =
      op_multiply(lstm_gate(state, sums, SHOW), activate(state->call, 2, state->memory));
}

static const cell_kind *kind_of(const onnx_step *step) {
  static const cell_kind kinds[] = {{"LSTM", 4, 2, {"Sigmoid", "Tanh", "Tanh"}, advance_lstm},
                                    {"GRU", 3, 1, {"Sigmoid", "Tanh"}, advance_gru},
                                    {"RNN", 1, 1, {"Tanh"}, advance_rnn}};
  int place = 0;
  while (place < COUNT_OF(kinds) - 1 && !strstr(step->kind, kinds[place].name)) place++;
  return &kinds[place];
}

static const node *tokens_first(const onnx_call *call) {
  const node *x = call_input(call, INPUT);
  op_check_rank(x, "the input", 3, 3);
  return call_integer(call, "layout", 0) ? op_move_axis(x, 0, 1) : x;
}

/* Both halves added, but for the last of a GRU, which its step needs apart. */
static const node *input_bias(const onnx_call *call) {
  const node *both = call_optional_input(call, BIASES);
  if (!both) return NULL;
  node_list halves = op_split_evenly(layer_of(both, 0, call->step->part), 0, 2);
  const node *second = halves.items[1];
  if (kind_of(call->step)->advance == advance_gru) {
    const expr *length = node_dim(second, 0);
    const node *end = op_size(call->graph, expr_times(expr_over(length, 3), 2));
    second = op_where(op_less(op_count(call->graph, length), end), second, op_number(second, 0));
  }
  return op_add(halves.items[0], second);
}

/* Gives the first states, the projected tokens, and with lengths, where each sequence goes on. */
static const node *start_cells(onnx_call *call) {
  const cell_kind *kind = kind_of(call->step);
  call_choice(call, "direction", "forward|reverse|bidirectional");
  const node *x = op_widen(tokens_first(call));
  const node *projected = op_linear(
      x, layer_of(call_input(call, INPUT_WEIGHTS), 0, call->step->part), input_bias(call));
  shape dims = {2,
                {node_dim(x, 1),
                 node_dim(op_split_axis(projected, 2, graph_number(call->graph, kind->gates)), 3)}};
  node_list results = {0};
  for (int i = 0; i < kind->states; i++) {
    const node *given = call_optional_input(call, FIRST_STATE + i);
    const node *first =
        given ? layer_of(given, call_integer(call, "layout", 0) != 0, call->step->part)
              : op_number(x, 0);
    PUSH(call->graph->memory, results, op_broadcast_to(first, &dims));
  }
  PUSH(call->graph->memory, results, projected);
  const node *lengths = call_optional_input(call, LENGTHS);
  if (lengths) {
    op_check_rank(lengths, "the vector of lengths", 1, 1);
    PUSH(call->graph->memory, results,
         op_less(op_along(op_count(call->graph, node_dim(x, 0)), 0, 3),
                 op_along(op_cast(lengths, TN_I64), 1, 3)));
  }
  return call_set_outputs(call, results);
}

/* Takes the states, what the start gave for a token, and then weights, biases and peepholes. */
static const node *step_cells(onnx_call *call) {
  const cell_kind *kind = kind_of(call->step);
  int fixed = call->inputs.count - 3;
  const node *parameters[3];
  for (int i = 0; i < 3; i++) {
    const node *given = i == 0 ? call_input(call, fixed) : call_optional_input(call, fixed + i);
    parameters[i] = given ? layer_of(given, 0, call->step->part) : NULL;
  }
  cell state = {call,
                call_input(call, 0),
                call_input(call, kind->states - 1),
                call_input(call, kind->states),
                parameters[0],
                parameters[1],
                parameters[2]};
  kind->advance(&state);
  const node *results[] = {state.hidden, kind->states == 2 ? state.memory : state.hidden,
                           state.hidden};
  for (int i = 0; fixed > kind->states + 1 && i <= kind->states; i++) {
    const node *otherwise = i < kind->states ? call_input(call, i) : op_number(state.hidden, 0);
    results[i] = op_where(call_input(call, fixed - 1), results[i], otherwise);
  }
  return call_set_outputs(call, (node_list){results, kind->states + 1, 0});
}

/* Takes the node's input, and then what the Scan of each direction gave. */
static const node *finish_cells(onnx_call *call) {
  int states = kind_of(call->step)->states, directions = call->inputs.count > states + 2 ? 2 : 1;
  const node *x = tokens_first(call);
  bool is_batch_first = call_integer(call, "layout", 0);
  node_list results = {0};
  for (int output = 0; output <= states; output++) {
    const node *parts[2] = {0};
    for (int i = 0; i < directions; i++) {
      parts[i] = call_input(call, 1 + i * (states + 1) + (output ? output - 1 : states));
      if (output) continue;
      shape dims = {3, {node_dim(x, 0), node_dim(x, 1), node_dim(call_input(call, 1), 1)}};
      parts[i] = op_reshape(op_cast(parts[i], x->dtype),
                            &dims); /* it has no shape if there are no tokens */
    }
    const node *joined = op_stack(parts, directions, -3);
    PUSH(call->graph->memory, results,
         op_cast(is_batch_first ? op_move_axis(joined, -2, 0) : joined, x->dtype));
  }
  return call_set_outputs(call, results);
}

onnx_values onnx_expand_recurrent(linker *job, const onnx_step *whole) {
  static const onnx_operator start = {"start", .translate = start_cells};
  static const onnx_operator step = {"step", .translate = step_cells};
  static const onnx_operator finish = {"finish", .translate = finish_cells};
  const onnx_attribute *named = find_attribute(whole->attributes, "direction");
  const char *direction = named && named->string ? named->string : "";
  int directions = strcmp(direction, "bidirectional") == 0 ? 2 : 1;
  int states = kind_of(whole)->states, sequences = input_of(whole, LENGTHS) ? 2 : 1;
  onnx_value *fixed[] = {input_of(whole, HIDDEN_WEIGHTS), input_of(whole, BIASES),
                         input_of(whole, PEEPHOLES)};
  onnx_step one = *whole;
  onnx_values started[2], ended = {0};
  for (one.part = 0; one.part < directions; one.part++) {
    started[one.part] = link_step(job, &one, &start, whole->inputs, states + sequences);
  }
  PUSH(link_memory(job), ended, input_of(whole, INPUT));
  for (one.part = 0; one.part < directions; one.part++) {
    scan_outline outline = {&step,
                            part_of(started[one.part], 0, states),
                            part_of(started[one.part], states, sequences),
                            {fixed, 3, 3},
                            1,
                            one.part == 1 || strcmp(direction, "reverse") == 0};
    onnx_values results = link_scan(job, &one, outline);
    FOR_EACH (result, results) PUSH(link_memory(job), ended, *result);
  }
  return link_step(job, whole, &finish, ended, 1 + states);
}

/* Takes codes [directions, inputs, outputs], and scales and zeros for each direction or output. */
static const node *dequantize_cell_weights(onnx_call *call) {
  const node *parts[3];
  for (int i = 0; i < COUNT_OF(parts); i++) {
    parts[i] = call_input(call, i);
    op_check_rank(parts[i], i ? "a scale or a zero" : "the weight", i ? 1 : 3, i ? 2 : 3);
    parts[i] = i ? op_unsqueeze(parts[i], op_axes_from(node_rank(parts[i]), 3))
                 : op_move_axis(parts[i], 1, 2);
  }
  return op_dequantize((quantized){parts[0], parts[1], parts[2]});
}

/* The weights alone are quantised. What multiplies them is not rounded to 8 bits. */
onnx_values onnx_expand_quantized_lstm(linker *job, const onnx_step *whole) {
  static const onnx_operator dequantize = {"dequantize", .translate = dequantize_cell_weights};
  onnx_value *inputs[PEEPHOLES + 1];
  for (int i = 0; i < COUNT_OF(inputs); i++) inputs[i] = input_of(whole, i);
  for (int i = INPUT_WEIGHTS, scale = PEEPHOLES + 1; i <= HIDDEN_WEIGHTS; i++, scale += 2) {
    onnx_value *parts[] = {inputs[i], input_of(whole, scale), input_of(whole, scale + 1)};
    inputs[i] = link_step(job, whole, &dequantize, (onnx_values){parts, 3, 3}, 1).items[0];
  }
  onnx_step plain = *whole;
  plain.inputs = (onnx_values){inputs, COUNT_OF(inputs), COUNT_OF(inputs)};
  return onnx_expand_recurrent(job, &plain);
}

/* ---- Linear attention. A state is [batch, heads, key features, value features]. */

enum { QUERY, KEY, VALUE, PAST, DECAY, RATE };

/* [tokens, batch, heads, the rest] */
static const node *by_heads(const onnx_call *call, int index, int64_t heads) {
  const node *x = op_cast(call_input(call, index), TN_F32);
  op_check_rank(x, "an input", 3, 3);
  return op_move_axis(op_split_axis(x, 2, graph_number(call->graph, heads)), 1, 0);
}

static const node *repeat_heads(const node *x, int64_t times) {
  return op_merge_axes(op_tile(op_unsqueeze(x, AXIS(3)), 3, graph_number(x->graph, times)), 2, 2);
}

/* Gives the first state, and matrices for each token: queries, key, value, decay and rate. */
static const node *start_linear_attention(onnx_call *call) {
  enum { GATED_DELTA, DELTA, GATED, LINEAR };
  int rule = call_choice(call, "update_rule", "gated_delta|delta|gated|linear");
  int64_t key_heads = call_required_integer(call, "kv_num_heads");
  int64_t heads =
      call_integer(call, "v_num_heads", 0) ? call_integer(call, "v_num_heads", 0) : key_heads;
  const node *keys = by_heads(call, KEY, key_heads);
  const node *values = op_unsqueeze(by_heads(call, VALUE, heads), AXIS(3));
  keys = op_unsqueeze(repeat_heads(keys, heads / key_heads), AXIS(3));
  const node *queries = repeat_heads(
      by_heads(call, QUERY, call_required_integer(call, "q_num_heads")), heads / key_heads);
  const node *past = call_optional_input(call, PAST);
  shape dims = {4, {node_dim(keys, 1), node_dim(keys, 2), node_dim(keys, 4), node_dim(values, 4)}};
  shape each = {5, {node_dim(keys, 0), graph_number(call->graph, 1)}};
  for (int axis = 2; axis < each.rank; axis++) each.dims[axis] = each.dims[1];
  const node *ones = op_broadcast_to(op_number(keys, 1), &each);
  const node *results[] = {
      op_broadcast_to(past ? op_cast(past, TN_F32) : op_number(keys, 0), &dims),
      op_split_axis(queries, 2, node_dim(keys, 2)),
      keys,
      values,
      rule == GATED_DELTA || rule == GATED
          ? op_unsqueeze(op_exp(by_heads(call, DECAY, heads)), AXIS(4))
          : ones,
      rule == GATED_DELTA || rule == DELTA ? op_unsqueeze(by_heads(call, RATE, 1), AXIS(4)) : ones,
  };
  results[RATE] = op_move_axis(results[RATE], 3, 2);
  return call_set_outputs(call, (node_list){results, COUNT_OF(results), 0});
}

static const node *step_linear_attention(onnx_call *call) {
  const node *key = call_input(call, 1 + KEY), *update = call_input(call, 1 + VALUE);
  const node *state = op_multiply(call_input(call, 0), call_input(call, DECAY));
  if (call_choice(call, "update_rule", "gated_delta|delta|gated|linear") < 2) {
    update = op_multiply(call_input(call, RATE), op_subtract(update, op_matmul(key, state)));
  }
  state = op_add(state, op_multiply(op_move_axis(key, 2, 3), update));
  call_set_output(call, 1, op_matmul(call_input(call, 1 + QUERY), state));
  call_set_output(call, 2, state);
  return state;
}

/* Takes the queries, the past, and then what the Scan gave. */
static const node *finish_linear_attention(onnx_call *call) {
  const node *queries = call_input(call, 0), *past = call_optional_input(call, 1);
  const node *last = call_input(call, 2), *history = call_optional_input(call, 4);
  tn_dtype state_dtype = past ? past->dtype : queries->dtype;
  shape dims = {2, {node_dim(queries, 1), node_dim(queries, 0)}};
  shape_extend(&dims, last->shape, 1, 3);
  call_set_output(call, 1, op_cast(last, state_dtype));
  if (history)
    call_set_output(call, 2, op_cast(op_move_axis(op_reshape(history, &dims), 1, 0), state_dtype));
  int64_t heads =
      larger(call_required_integer(call, "q_num_heads"), call_integer(call, "v_num_heads", 0));
  dims = (shape){3, {dims.dims[0], dims.dims[1], expr_times(node_dim(last, 3), heads)}};
  const node *y = op_move_axis(op_reshape(call_input(call, 3), &dims), 1, 0);
  double scale = call_real(call, "scale", 0);
  const node *features = op_cast(op_size(call->graph, node_dim(last, 2)), TN_F32);
  return op_cast(scale != 0 ? op_times(y, scale) : op_divide(y, op_sqrt(features)), queries->dtype);
}

onnx_values onnx_expand_linear_attention(linker *job, const onnx_step *whole) {
  static const onnx_operator start = {"start", .translate = start_linear_attention};
  static const onnx_operator step = {"step", .translate = step_linear_attention};
  static const onnx_operator finish = {"finish", .translate = finish_linear_attention};
  onnx_values started = link_step(job, whole, &start, whole->inputs, 1 + RATE);
  scan_outline outline = {&step, part_of(started, 0, 1), part_of(started, 1, RATE),
                          .results = whole->outputs.count > 2 ? 2 : 1};
  onnx_values results = link_scan(job, whole, outline), ended = {0};
  PUSH(link_memory(job), ended, input_of(whole, QUERY));
  PUSH(link_memory(job), ended, input_of(whole, PAST));
  FOR_EACH (result, results) PUSH(link_memory(job), ended, *result);
  return link_step(job, whole, &finish, ended, results.count);
}
