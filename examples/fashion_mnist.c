/* Trains a small convolutional network to tell ten kinds of clothing apart. */
#include <zlib.h>

#include "support.h"

enum { SIDE = 28, CLASSES = 10, FULL_RUN = 2000, WARM_UP = 100, SAVE_PERIOD = 500 };
enum { TEST_BATCH = 250 };

/* ---- The network, and what is done with it */

static tn_tensor *halve(tn_tensor *x) {
  return tn_max_pool(x, (tn_pool_options){.size = 2});
}

static tn_tensor *flatten(tn_tensor *x) {
  return tn_flatten(x, 1);
}

static void add_block(tn_module *net, int inputs, int outputs) {
  tn_convolution_layer options = {.kernel = TN_SHAPE(3, 3), .window.padding = 1, .no_bias = true};
  tn_nn_convolution(net, NULL, inputs, outputs, options);
  tn_nn_batch_norm(net, NULL, outputs, (tn_norm_layer){0});
  tn_nn_apply(net, NULL, tn_relu);
}

static tn_module *build_network(tn_context *context, int seed) {
  tn_module *net = tn_module_create(context, (tn_module_options){.seed = (uint64_t)seed});
  add_block(net, 1, 16);
  tn_nn_apply(net, NULL, halve);
  add_block(net, 16, 32);
  tn_nn_apply(net, NULL, halve);
  add_block(net, 32, 64);
  tn_nn_apply(net, NULL, flatten);
  tn_nn_linear(net, NULL, 64 * (SIDE / 4) * (SIDE / 4), CLASSES, (tn_linear_layer){0});
  return net;
}

static tn_tensor *classify(const tn_module *net, tn_tensor *images, tn_mode mode) {
  tn_tensor *x = tn_times(tn_cast(tn_unsqueeze(images, 1), TN_F32), 1.0 / 255);
  return tn_forward(net, x, mode);
}

typedef struct learner {
  tn_module *net;
  tn_optimizer *optimizer;
} learner;

/* (images, labels) -> loss */
static void loss(void *net, tn_tensor *const *in, tn_tensor **out) {
  out[0] =
      tn_cross_entropy(classify(net, in[0], TN_TRAINING), in[1], (tn_cross_entropy_options){0});
}

/* (images, labels, learning rate) -> loss */
static void train_step(void *user, tn_tensor *const *in, tn_tensor **out) {
  const learner *my = user;
  tn_minimize(my->optimizer, (tn_function){loss, my->net, 2, 1}, TN_LIST(in[0], in[1]), in[2], out);
}

/* (images, labels) -> the sum of their losses, the number that are right */
static void test_step(void *net, tn_tensor *const *in, tn_tensor **out) {
  tn_tensor *logits = classify(net, in[0], TN_EVALUATING);
  out[0] = tn_cross_entropy(logits, in[1], (tn_cross_entropy_options){.reduction = TN_REDUCE_SUM});
  out[1] = tn_sum(tn_equal(tn_argmax(logits, 1), in[1]), TN_ALL_AXES);
}

/* ---- The data */

typedef struct dataset {
  int count;
  uint8_t (*images)[SIDE * SIDE], *labels;
} dataset;

static int64_t read_number(gzFile file) {
  uint8_t bytes[4];
  if (gzread(file, bytes, 4) != 4) return -1;
  return (int64_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

/* An IDX file, compressed or not, is a tag, the length of each axis and then a byte an element. */
static void *read_idx(const char *folder, const char *set, const char *kind, int rank, int *count) {
  enum { BYTES_TAG = 0x800, MOST_ITEMS = 1000000 };
  char path[4096];
  gzFile file = NULL;
  for (int is_packed = 0; !file && is_packed < 2; is_packed++) {
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte%s", folder, set, kind, rank,
             is_packed ? ".gz" : "");
    file = gzopen(path, "rb");
  }
  if (!file) {
    quit(FAILED, "%s: %s; install the package dataset-fashion-mnist, or give its folder as --data",
         path, strerror(errno));
  }
  bool is_valid = read_number(file) == BYTES_TAG + rank;
  int64_t items = read_number(file), size_bytes = items;
  for (int axis = 1; axis < rank; axis++, size_bytes *= SIDE) is_valid &= read_number(file) == SIDE;
  if (!is_valid || items < 1 || items > MOST_ITEMS) {
    quit(FAILED, "%s: this is no IDX file of 1 to %d %s like MNIST's", path, MOST_ITEMS, kind);
  }
  void *bytes = allocate((size_t)size_bytes + 1, 1);
  if (gzread(file, bytes, (unsigned)size_bytes + 1) != size_bytes || gzclose(file) != Z_OK) {
    quit(FAILED, "%s: the file is damaged, or has the wrong length", path);
  }
  *count = (int)items;
  return bytes;
}

static dataset read_dataset(const char *folder, const char *set) {
  dataset data = {0};
  int labels = 0;
  data.images = read_idx(folder, set, "images", 3, &data.count);
  data.labels = read_idx(folder, set, "labels", 1, &labels);
  if (labels != data.count) quit(FAILED, "%s: %d images, %d labels", folder, data.count, labels);
  for (int n = 0; n < labels; n++) {
    if (data.labels[n] >= CLASSES) quit(FAILED, "%s: a label is %d", folder, data.labels[n]);
  }
  return data;
}

static void free_dataset(dataset data) {
  free(data.images);
  free(data.labels);
}

/* Puts images and labels in inputs[0] and inputs[1]. */
static void upload(tn_context *context, dataset data, int first, int count, tn_tensor **inputs) {
  const int64_t shape[] = {count, SIDE, SIDE};
  inputs[0] = tn_from_array(context, &(tn_array){TN_U8, 3, shape, data.images + first});
  inputs[1] = tn_from_array(context, &(tn_array){TN_U8, 1, shape, data.labels + first});
}

/* The data, epoch after epoch, each in an order that depends on its number alone. */
typedef struct stream {
  dataset data;
  int64_t epoch;
  int *order;
} stream;

static int example_at(stream *from, int64_t position) {
  if (from->epoch != position / from->data.count) {
    from->epoch = position / from->data.count;
    for (int n = 0; n < from->data.count; n++) {
      int other = (int)(scramble((uint64_t)from->epoch << 32 | (uint64_t)n) % (uint64_t)(n + 1));
      from->order[n] = from->order[other];
      from->order[other] = n;
    }
  }
  return from->order[position % from->data.count];
}

static void fill_batch(dataset batch, stream *from, int64_t position) {
  for (int n = 0; n < batch.count; n++) {
    int example = example_at(from, position + n);
    memcpy(batch.images[n], from->data.images[example], sizeof *batch.images);
    batch.labels[n] = from->data.labels[example];
  }
}

/* ---- Training and testing */

typedef struct settings {
  int steps, batch, seed;
  double rate;
  const char *data, *checkpoint;
  bool is_timed, is_sharded;
} settings;

/* A short run is the start of a full one, so that it can be resumed with more steps. */
static double learning_rate(const settings *run, int64_t step) {
  int steps = run->steps > FULL_RUN ? run->steps : FULL_RUN;
  return run->rate * tn_schedule_warmup(step, WARM_UP) * tn_schedule_cosine(step, steps, 0);
}

static void train(tn_context *context, tn_module *net, dataset data, const settings *run) {
  rows own = distribute(context, net, run->batch, run->is_sharded);
  learner my = {net,
                tn_optimizer_create(net, TN_ADAMW, (tn_optimizer_options){.weight_decay = 0.1})};
  if (!my.optimizer) quit(FAILED, "%s", tn_error_message(context));
  tn_jit *jit = tn_jit_create(context, (tn_function){train_step, &my, 3, 1}, (tn_jit_options){0});

  int64_t step = 0;
  tn_checkpoint state = {net, my.optimizer, &(tn_checkpoint_counter){"step", &step},
                         .counter_count = 1};
  resume(context, run->checkpoint, state);

  stream examples = {data, -1, allocate((size_t)data.count, sizeof(int))};
  dataset batch = {(int)own.count, allocate((size_t)own.count, sizeof *batch.images),
                   allocate((size_t)own.count, 1)};
  progress bar = start_progress(run->steps);
  while (step < run->steps) {
    tn_scope_begin(context);
    tn_tensor *inputs[3], *batch_loss;
    fill_batch(batch, &examples, step * run->batch + own.first);
    upload(context, batch, 0, batch.count, inputs);
    inputs[2] = tn_scalar(context, TN_F32, learning_rate(run, step));
    check(context, tn_jit_call(jit, (tn_list){inputs, 3}, &batch_loss));
    show_progress(&bar, (int)++step, tn_item(batch_loss));
    tn_scope_end(context);
    if (step % SAVE_PERIOD == 0 && step < run->steps) save(context, run->checkpoint, state);
  }
  save(context, run->checkpoint, state);
  if (run->is_timed && is_first_rank())
    printf("median_step_ms=%.3f\n", 1e3 * median_step_seconds(bar));
  free_dataset(batch);
  free(examples.order);
  tn_jit_free(jit);
}

static void test(tn_context *context, tn_module *net, dataset data) {
  tn_jit *jit = tn_jit_create(context, (tn_function){test_step, net, 2, 2}, (tn_jit_options){0});
  double total_loss = 0, right = 0;
  for (int first = 0; first < data.count; first += TEST_BATCH) {
    tn_scope_begin(context);
    tn_tensor *inputs[2], *sums[2];
    upload(context, data, first, (int)fmin(TEST_BATCH, data.count - first), inputs);
    check(context, tn_jit_call(jit, (tn_list){inputs, 2}, sums));
    total_loss += tn_item(sums[0]);
    right += tn_item(sums[1]);
    tn_scope_end(context);
  }
  printf("loss=%.6f accuracy=%.4f\n", total_loss / data.count, right / data.count);
}

int main(int argc, char **argv) {
  settings run = {FULL_RUN, 128, 1, 5e-3, .data = "/usr/share/datasets/fashion-mnist"};
  const flag flags[] = {
      {"steps", "the step to stop at", .count = &run.steps},
      {"batch", "images in a step", .count = &run.batch, .least = 1},
      {"rate", "the highest learning rate", .real = &run.rate},
      {"seed", "of the initial weights", .count = &run.seed},
      {"data", "the folder of the four IDX files", .text = &run.data},
      {"checkpoint", "a file to resume from, if it exists, and to save to",
       .text = &run.checkpoint},
      {"shard", "under mpirun, give each rank a part of the optimiser", .is_on = &run.is_sharded},
      {"time", "print the median time of a step", .is_on = &run.is_timed},
      {0},
  };
  tn_context *context = tn_context_create();
  read_flags(context, "usage: fashion_mnist [--FLAG VALUE]...", flags, argc, argv);
  check(context, tn_world_join(context));
  dataset training = read_dataset(run.data, "train"), testing = read_dataset(run.data, "t10k");

  tn_module *net = build_network(context, run.seed);
  train(context, net, training, &run);
  if (is_first_rank()) test(context, net, testing);

  free_dataset(training);
  free_dataset(testing);
  tn_context_free(context);
}
