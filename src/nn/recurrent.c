/* LSTM and GRU, unrolled over the tokens. A pass is one layer in one direction. Its inputs are
 * projected for all tokens at once, which leaves only the hidden state's product inside the loop.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "nn/distribute.h"

enum { MOST_LAYERS = 256, MOST_TOKENS = 1 << 16 };

/* The next state, from the projections of a token and of the hidden state. */
typedef tn_recurrent_state cell_function(tn_tensor *of_input, tn_tensor *of_hidden,
                                         tn_recurrent_state state);

typedef struct recurrent_settings {
  cell_function *step;
  int gates;
  int64_t inputs, hidden;
  tn_recurrent_layer options;
} recurrent_settings;

static tn_recurrent_state lstm_step(tn_tensor *of_input, tn_tensor *of_hidden,
                                    tn_recurrent_state state) {
  enum { INPUT, FORGET, CANDIDATE, OUTPUT };
  tn_tensor *gates[4];
  tn_split(tn_add(of_input, of_hidden), -1, 4, NULL, gates);
  tn_tensor *cell = tn_add(tn_multiply(tn_sigmoid(gates[FORGET]), state.cell),
                           tn_multiply(tn_sigmoid(gates[INPUT]), tn_tanh(gates[CANDIDATE])));
  return (tn_recurrent_state){tn_multiply(tn_sigmoid(gates[OUTPUT]), tn_tanh(cell)), cell};
}

static tn_recurrent_state gru_step(tn_tensor *of_input, tn_tensor *of_hidden,
                                   tn_recurrent_state state) {
  enum { RESET, UPDATE, CANDIDATE };
  tn_tensor *x[3], *h[3];
  tn_split(of_input, -1, 3, NULL, x);
  tn_split(of_hidden, -1, 3, NULL, h);
  tn_tensor *reset = tn_sigmoid(tn_add(x[RESET], h[RESET]));
  tn_tensor *update = tn_sigmoid(tn_add(x[UPDATE], h[UPDATE]));
  tn_tensor *candidate = tn_tanh(tn_add(x[CANDIDATE], tn_multiply(reset, h[CANDIDATE])));
  tn_tensor *hidden = tn_add(candidate, tn_multiply(update, tn_subtract(state.hidden, candidate)));
  return (tn_recurrent_state){hidden, NULL};
}

static int directions_of(const recurrent_settings *my) {
  return my->options.bidirectional ? 2 : 1;
}

typedef struct member_name {
  char text[48];
} member_name;

/* "weight_ih_l0", "bias_hh_l1_reverse" */
static member_name name_in_pass(const recurrent_settings *my, const char *stem, int pass) {
  member_name name;
  snprintf(name.text, sizeof name.text, "%s_l%d%s", stem, pass / directions_of(my),
           pass % directions_of(my) ? "_reverse" : "");
  return name;
}

static tn_tensor *member_in_pass(const tn_module *layer, const char *stem, int pass) {
  return module_member(layer, name_in_pass(layer->settings, stem, pass).text);
}

/* ---- Running */

static tn_tensor *run_pass(const tn_module *layer, int pass, tn_tensor *x,
                           tn_recurrent_state *state) {
  const recurrent_settings *my = layer->settings;
  tn_tensor *input_weight = module_factor(layer, member_in_pass(layer, "weight_ih", pass));
  tn_tensor *hidden_weight = module_factor(layer, member_in_pass(layer, "weight_hh", pass));
  tn_tensor *hidden_bias = member_in_pass(layer, "bias_hh", pass);
  tn_tensor *of_inputs =
      tn_linear(module_factor(layer, x), input_weight, member_in_pass(layer, "bias_ih", pass));
  if (tn_check(of_inputs) != TN_OK) return of_inputs;
  int tokens = (int)tn_dim(x, 1);
  tn_tensor **outputs = (tn_tensor **)calloc((size_t)tokens, sizeof *outputs);
  if (!outputs) return tensor_failure(layer->tree->context, TN_ERROR_MEMORY, "out of memory");
  for (int n = 0; n < tokens; n++) {
    int token = pass % directions_of(my) ? tokens - 1 - n : n;
    tn_tensor *of_hidden =
        tn_linear(module_factor(layer, state->hidden), hidden_weight, hidden_bias);
    *state = my->step(tn_select(of_inputs, 1, token), of_hidden, *state);
    outputs[token] = state->hidden;
  }
  tn_tensor *y = tn_stack((tn_list){outputs, tokens}, 1);
  free((void *)outputs);
  return y;
}

/* One pass's part of a given state. States stay f32 under mixed precision. */
static tn_tensor *first_state(const tn_module *layer, tn_tensor *given, int pass, int64_t batch) {
  const recurrent_settings *my = layer->settings;
  tn_context *context = layer->tree->context;
  if (!given) return tn_zeros(context, TN_F32, TN_SHAPE(batch, my->hidden));
  int passes = my->options.layers * directions_of(my);
  bool fits = tn_rank(given) == 3 && tn_dim(given, 0) == passes && tn_dim(given, 1) == batch &&
              tn_dim(given, 2) == my->hidden;
  if (fits || tn_check(given) != TN_OK) return tn_select(given, 0, pass);
  return tensor_failure(context, TN_ERROR_ARGUMENT, "a state must be [%d, batch, %" PRId64 "]",
                        passes, my->hidden);
}

static tn_tensor *run_layers(const tn_module *layer, tn_tensor *x, tn_recurrent_state *state,
                             tn_mode mode) {
  const recurrent_settings *my = layer->settings;
  if (tn_rank(x) != 3 || tn_dim(x, 1) < 1 || tn_dim(x, 1) > MOST_TOKENS) {
    return tensor_failure(layer->tree->context, TN_ERROR_ARGUMENT,
                          "it takes [batch, tokens, inputs], with 1 to %d tokens, not symbolic",
                          MOST_TOKENS);
  }
  int64_t batch = tn_dim(x, 0);
  int passes = 0;
  tn_tensor *hiddens[2 * MOST_LAYERS], *cells[2 * MOST_LAYERS];
  for (int level = 0; level < my->options.layers; level++) {
    if (level > 0 && mode == TN_TRAINING && my->options.dropout > 0) {
      x = module_dropout(layer, x, my->options.dropout);
    }
    tn_tensor *outputs[2];
    for (int direction = 0; direction < directions_of(my); direction++, passes++) {
      tn_recurrent_state own = {first_state(layer, state->hidden, passes, batch),
                                first_state(layer, state->cell, passes, batch)};
      outputs[direction] = run_pass(layer, passes, x, &own);
      hiddens[passes] = own.hidden;
      cells[passes] = own.cell;
    }
    x = tn_concat((tn_list){outputs, directions_of(my)}, -1);
  }
  state->hidden = tn_stack((tn_list){hiddens, passes}, 0);
  state->cell = my->step == lstm_step ? tn_stack((tn_list){cells, passes}, 0) : NULL;
  return x;
}

static tn_tensor *run_recurrent(const tn_module *layer, tn_tensor *x, tn_mode mode) {
  return run_layers(layer, x, &(tn_recurrent_state){0}, mode);
}

tn_tensor *tn_forward_recurrent(const tn_module *layer, tn_tensor *x, tn_recurrent_state *state,
                                tn_mode mode) {
  tn_recurrent_state unused = {0};
  if (!state) state = &unused;
  tn_tensor *y = module_refusal(layer, x, mode, run_recurrent, "an LSTM or a GRU");
  if (!y && layer) y = module_blame(layer, run_layers(layer, x, state, mode));
  if (tn_check(y) != TN_OK) *state = (tn_recurrent_state){y, y};
  return y;
}

/* ---- Building */

static tn_module *add_recurrent(tn_module *parent, const char *name, recurrent_settings my) {
  tn_recurrent_layer *options = &my.options;
  if (options->layers == 0) options->layers = 1;
  tn_module *layer = module_add_layer(parent, name, (layer_recipe){run_recurrent, &my, sizeof my});
  module_require_size(layer, "inputs", my.inputs);
  module_require_size(layer, "hidden features", my.hidden);
  module_require(layer, options->dropout >= 0 && options->dropout <= 1,
                 "the dropout is %g, and must be from 0 to 1", options->dropout);
  module_summarize(layer, "a dropout of %g", options->dropout);
  if (!module_require(layer, options->layers > 0 && options->layers <= MOST_LAYERS,
                      "it has %d layers, and may have 1 to %d", options->layers, MOST_LAYERS)) {
    return layer;
  }
  int directions = directions_of(&my);
  int64_t rows = my.gates * my.hidden;
  double bound = 1 / sqrt((double)my.hidden);
  for (int pass = 0; pass < options->layers * directions; pass++) {
    const struct {
      const char *stem;
      tn_shape shape;
    } members[] = {
        {"weight_ih", TN_SHAPE(rows, pass < directions ? my.inputs : directions * my.hidden)},
        {"weight_hh", TN_SHAPE(rows, my.hidden)},
        {"bias_ih", TN_SHAPE(rows)},
        {"bias_hh", TN_SHAPE(rows)},
    };
    for (int n = 0; n < (options->no_bias ? 2 : 4); n++) {
      module_add_uniform(layer, name_in_pass(&my, members[n].stem, pass).text, members[n].shape,
                         bound);
    }
  }
  return layer;
}

tn_module *tn_nn_lstm(tn_module *parent, const char *name, int64_t inputs, int64_t hidden,
                      tn_recurrent_layer options) {
  return add_recurrent(parent, name, (recurrent_settings){lstm_step, 4, inputs, hidden, options});
}

tn_module *tn_nn_gru(tn_module *parent, const char *name, int64_t inputs, int64_t hidden,
                     tn_recurrent_layer options) {
  return add_recurrent(parent, name, (recurrent_settings){gru_step, 3, inputs, hidden, options});
}
