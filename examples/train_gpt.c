/* Trains a GPT to predict the next byte of a text file, and prints a sample of what it learnt. */
#include "support.h"

enum { BYTE_VALUES = 256, FULL_RUN = 1000, WARM_UP = 50, SAVE_PERIOD = 500 };

typedef struct settings {
  int layers, width, heads, context, vocabulary, batch, steps, seed, sample;
  double rate, dropout, temperature;
  const char *data, *size, *checkpoint;
  bool uses_bf16, is_timed, is_sharded;
} settings;

/* ---- The model: GPT-2's, with the norms before each branch and one matrix for both ends */

typedef struct block {
  tn_module *attention, *mlp;
} block;

typedef struct gpt {
  tn_module *root, *tokens, *positions, *head;
  block *blocks;
  int layers;
  tn_optimizer *optimizer;
} gpt;

static block build_block(tn_module *parent, const settings *run) {
  tn_module *root = tn_module_group(parent, NULL);
  block made = {.attention = tn_module_group(root, "attention")};
  tn_nn_layer_norm(made.attention, "norm", run->width, (tn_norm_layer){0});
  tn_nn_attention(made.attention, "heads", run->width, run->heads,
                  (tn_attention_layer){.causal = true});
  tn_nn_dropout(made.attention, "dropout", run->dropout);

  made.mlp = tn_module_group(root, "mlp");
  tn_nn_layer_norm(made.mlp, "norm", run->width, (tn_norm_layer){0});
  tn_nn_linear(made.mlp, "up", run->width, 4 * (int64_t)run->width, (tn_linear_layer){0});
  tn_nn_apply(made.mlp, "gelu", tn_gelu_tanh);
  tn_nn_linear(made.mlp, "down", 4 * (int64_t)run->width, run->width, (tn_linear_layer){0});
  tn_nn_dropout(made.mlp, "dropout", run->dropout);
  return made;
}

static gpt build_gpt(tn_context *context, const settings *run) {
  tn_module_options options = {(uint64_t)run->seed, run->uses_bf16 ? TN_BF16 : TN_F32};
  gpt model = {tn_module_create(context, options), .layers = run->layers};
  tn_embedding_layer faint = {.deviation = 0.02};
  model.tokens = tn_nn_embedding(model.root, "tokens", run->vocabulary, run->width, faint);
  model.positions = tn_nn_embedding(model.root, "positions", run->context, run->width, faint);

  tn_module *blocks = tn_module_group(model.root, "blocks");
  model.blocks = allocate((size_t)run->layers, sizeof(block));
  for (int n = 0; n < run->layers; n++) model.blocks[n] = build_block(blocks, run);

  model.head = tn_module_group(model.root, "head");
  tn_nn_layer_norm(model.head, "norm", run->width, (tn_norm_layer){0});
  tn_linear_layer tied = {.weight = tn_module_find(model.tokens, "weight"), .no_bias = true};
  tn_nn_linear(model.head, "output", run->width, run->vocabulary, tied);
  return model;
}

/* [batch, context] -> [batch, context, width] */
static tn_tensor *transform(const gpt *model, tn_tensor *tokens, tn_mode mode) {
  tn_tensor *x = tn_forward(model->tokens, tokens, mode);
  x = tn_add(x, tn_module_find(model->positions, "weight"));
  for (int n = 0; n < model->layers; n++) {
    x = tn_add(x, tn_forward(model->blocks[n].attention, x, mode));
    x = tn_add(x, tn_forward(model->blocks[n].mlp, x, mode));
  }
  return x;
}

/* (passages, each a byte longer than the context) -> loss */
static void loss(void *user, tn_tensor *const *in, tn_tensor **out) {
  const gpt *model = user;
  tn_tensor *tokens = tn_slice(in[0], 1, 0, -1, 1), *next = tn_slice(in[0], 1, 1, TN_END, 1);
  tn_tensor *logits = tn_forward(model->head, transform(model, tokens, TN_TRAINING), TN_TRAINING);
  out[0] = tn_cross_entropy(logits, next, (tn_cross_entropy_options){0});
}

/* (passages, learning rate) -> loss */
static void train_step(void *user, tn_tensor *const *in, tn_tensor **out) {
  const gpt *model = user;
  tn_minimize(model->optimizer, (tn_function){loss, user, 1, 1}, TN_LIST(in[0]), in[1], out);
}

/* (a passage, the place of its last byte, temperature) -> the next byte. The greatest of the logits
 * plus Gumbel noise is a draw from their softmax. */
static void draw_byte(void *user, tn_tensor *const *in, tn_tensor **out) {
  const gpt *model = user;
  tn_tensor *last = tn_take(transform(model, in[0], TN_EVALUATING), 1, in[1]);
  tn_tensor *logits = tn_slice(tn_forward(model->head, last, TN_EVALUATING), 1, 0, BYTE_VALUES, 1);
  tn_tensor *uniform = tn_uniform(tn_module_random_state(model->root), TN_F32, tn_shape_of(logits));
  tn_tensor *noise = tn_negate(tn_log(tn_negate(tn_log(uniform))));
  out[0] = tn_argmax(tn_add(logits, tn_multiply(noise, in[2])), 1);
}

/* ---- The text */

typedef struct corpus {
  uint8_t *bytes;
  size_t length;
} corpus;

static corpus read_text(const char *path, int context) {
  FILE *file = fopen(path, "rb");
  corpus text = {0};
  for (size_t room = 1 << 16; file && !feof(file) && !ferror(file); room *= 2) {
    uint8_t *larger = realloc(text.bytes, room);
    if (!larger) quit(FAILED, "%s: the text does not fit in memory", path);
    text.bytes = larger;
    text.length += fread(text.bytes + text.length, 1, room - text.length, file);
  }
  if (!file || ferror(file)) quit(FAILED, "%s: %s; name any text file", path, strerror(errno));
  fclose(file);
  if (!text.bytes || text.length <= (size_t)context) {
    quit(FAILED, "%s: it has %zu bytes, and needs more than --context, %d", path, text.length,
         context);
  }
  return text;
}

/* They depend on the step alone, so that a resumed run meets the same ones. */
static tn_tensor *passages(tn_context *context, corpus text, const settings *run, rows own,
                           int64_t step) {
  const int64_t shape[] = {own.count, run->context + 1};
  uint8_t *bytes = allocate((size_t)shape[0], (size_t)shape[1]);
  for (int n = 0; n < own.count; n++) {
    size_t start =
        scramble((uint64_t)(step * run->batch + own.first + n)) % (text.length - run->context);
    memcpy(bytes + n * shape[1], text.bytes + start, (size_t)shape[1]);
  }
  tn_tensor *batch = tn_from_array(context, &(tn_array){TN_U8, 2, shape, bytes});
  free(bytes);
  return batch;
}

/* ---- Training and sampling */

static bool is_matrix(const char *name, const tn_tensor *parameter) {
  (void)name;
  return tn_rank(parameter) == 2;
}

/* A short run is the start of a full one, so that it can be resumed with more steps. */
static double learning_rate(const settings *run, int64_t step) {
  int steps = run->steps > FULL_RUN ? run->steps : FULL_RUN;
  return run->rate * tn_schedule_warmup(step, WARM_UP) * tn_schedule_cosine(step, steps, 0.1);
}

static progress train(tn_context *context, gpt *model, corpus text, const settings *run) {
  rows own = distribute(context, model->root, run->batch, run->is_sharded);
  tn_optimizer_options options = {
      .beta2 = 0.95, .weight_decay = 0.1, .decays = is_matrix, .max_gradient_norm = 1};
  model->optimizer = tn_optimizer_create(model->root, TN_ADAMW, options);
  if (!model->optimizer) quit(FAILED, "%s", tn_error_message(context));
  tn_jit *jit = tn_jit_create(context, (tn_function){train_step, model, 2, 1}, (tn_jit_options){0});

  int64_t step = 0;
  tn_checkpoint_counter counter = {"step", &step};
  tn_checkpoint state = {model->root, model->optimizer, &counter, .counter_count = 1};
  resume(context, run->checkpoint, state);

  progress bar = start_progress(run->steps);
  while (step < run->steps) {
    tn_scope_begin(context);
    tn_tensor *rate = tn_scalar(context, TN_F32, learning_rate(run, step)), *batch_loss;
    check(context,
          tn_jit_call(jit, TN_LIST(passages(context, text, run, own, step), rate), &batch_loss));
    show_progress(&bar, (int)++step, tn_item(batch_loss));
    tn_scope_end(context);
    if (step % SAVE_PERIOD == 0 && step < run->steps) save(context, run->checkpoint, state);
  }
  save(context, run->checkpoint, state);
  if (run->is_timed && is_first_rank())
    printf("median_step_ms=%.3f\n", 1e3 * median_step_seconds(bar));
  tn_jit_free(jit);
  return bar;
}

/* Continues the text's first byte. Control characters are kept from the terminal. */
static void print_sample(tn_context *context, gpt *model, corpus text, const settings *run) {
  tn_jit *jit = tn_jit_create(context, (tn_function){draw_byte, model, 3, 1}, (tn_jit_options){0});
  uint8_t *window = allocate((size_t)run->context + 1, 1);
  const tn_array passage = {TN_U8, 2, (const int64_t[]){1, run->context}, window};
  window[0] = text.bytes[0];
  for (int n = 0, last = 0; n < run->sample; n++) {
    tn_scope_begin(context);
    tn_tensor *place = tn_scalar(context, TN_I64, last), *drawn;
    tn_tensor *temperature = tn_scalar(context, TN_F32, run->temperature);
    check(context,
          tn_jit_call(jit, TN_LIST(tn_from_array(context, &passage), place, temperature), &drawn));
    int byte = window[++last] = (uint8_t)tn_item(drawn);
    tn_scope_end(context);
    if (last == run->context) memmove(window, window + 1, (size_t)last--);
    putchar(iscntrl(byte) && byte != '\n' && byte != '\t' ? ' ' : byte);
    fflush(stdout);
  }
  if (run->sample) putchar('\n');
  free(window);
}

/* The size is read first, since it gives the other flags their defaults. */
static settings read_settings(tn_context *context, int argc, char **argv) {
  const char *usage = "usage: train_gpt FILE [--FLAG VALUE]...";
  settings run = {.layers = 4,
                  .width = 128,
                  .heads = 4,
                  .context = 128,
                  .vocabulary = BYTE_VALUES,
                  .batch = 16,
                  .steps = FULL_RUN,
                  .seed = 1,
                  .sample = 400,
                  .rate = 3e-3,
                  .temperature = 0.8,
                  .size = "small"};
  const flag flags[] = {
      {"data", "the text, as another way to give FILE", .text = &run.data},
      {"size", "small, or gpt2 for the shape of GPT-2 124M", .text = &run.size},
      {"layers", "transformer blocks", .count = &run.layers},
      {"width", "features of a token", .count = &run.width, .least = 1},
      {"heads", "attention heads", .count = &run.heads, .least = 1},
      {"context", "bytes in a passage", .count = &run.context, .least = 1},
      {"vocabulary", "rows of the embedding", .count = &run.vocabulary, .least = BYTE_VALUES},
      {"batch", "passages in a step", .count = &run.batch, .least = 1},
      {"steps", "the step to stop at", .count = &run.steps},
      {"rate", "the highest learning rate", .real = &run.rate},
      {"dropout", "after each branch", .real = &run.dropout},
      {"seed", "of the weights, dropout and the sample", .count = &run.seed},
      {"bf16", "multiply in bfloat16, and keep float32 weights", .is_on = &run.uses_bf16},
      {"sample", "bytes to print at the end", .count = &run.sample},
      {"temperature", "of the sample", .real = &run.temperature},
      {"checkpoint", "a file to resume from, if it exists, and to save to",
       .text = &run.checkpoint},
      {"shard", "under mpirun, give each rank a part of the optimiser", .is_on = &run.is_sharded},
      {"time", "print the median time of a step", .is_on = &run.is_timed},
      {0},
  };
  read_flags(context, usage, flags, argc, argv);
  if (strcmp(run.size, "gpt2") == 0) {
    run.layers = run.heads = 12;
    run.width = 768;
    run.context = 1024;
    run.vocabulary = 50257;
    run.batch = 4;
    run.rate = 6e-4;
    read_flags(context, usage, flags, argc, argv);
  } else if (strcmp(run.size, "small") != 0) {
    quit(MISUSED, "--size is small or gpt2, not \"%s\"", run.size);
  }
  if (!run.data) quit(MISUSED, "name a text file, such as /usr/share/common-licenses/GPL-3");
  return run;
}

int main(int argc, char **argv) {
  tn_context *context = tn_context_create();
  settings run = read_settings(context, argc, argv);
  check(context, tn_world_join(context));
  corpus text = read_text(run.data, run.context);

  gpt model = build_gpt(context, &run);
  progress bar = train(context, &model, text, &run);
  if (is_first_rank()) print_sample(context, &model, text, &run);
  if (is_first_rank() && bar.taken) printf("loss=%.6f\n", bar.loss);

  free(model.blocks);
  free(text.bytes);
  tn_context_free(context);
}
