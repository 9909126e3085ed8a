/* Trains the network of hlb-CIFAR10, which is built to learn fast: a fixed layer that whitens 2x2
 * patches, three stages that halve the picture, and the strongest answer of each feature. */
#include "vision/training.h"

enum { SIDE = 32, AREA = SIDE * SIDE, CLASSES = 10, PATCH = 3 * 2 * 2, SAMPLE = 500 };

/* ---- The network */

/* Filters that leave patches uncorrelated: the inverse square root of their covariance, which
 * Newton and Schulz's iteration finds with products alone. */
static tn_tensor *whitening_filters(tn_tensor *x) {
  tn_tensor *patches = tn_reshape(x, TN_SHAPE(-1, 3, SIDE / 2, 2, SIDE / 2, 2));
  patches = tn_reshape(tn_permute(patches, TN_AXES(0, 2, 4, 1, 3, 5)), TN_SHAPE(-1, PATCH));
  tn_tensor *unit = tn_eye(tn_context_of(x), TN_F32, PATCH, PATCH);
  tn_tensor *products = tn_matmul(tn_transpose(patches, 0, 1), patches);
  tn_tensor *covariance = tn_add(tn_divide(products, tn_length(patches, 0)), tn_times(unit, 5e-4));
  tn_tensor *scale = tn_norm(covariance, TN_ALL_AXES);
  tn_tensor *root = tn_divide(covariance, scale), *inverse_root = unit;
  for (int n = 0; n < 20; n++) {
    tn_tensor *change =
        tn_subtract(tn_times(unit, 1.5), tn_times(tn_matmul(inverse_root, root), 0.5));
    root = tn_matmul(root, change);
    inverse_root = tn_matmul(change, inverse_root);
  }
  return tn_reshape(tn_multiply(inverse_root, tn_rsqrt(scale)), TN_SHAPE(PATCH, 3, 2, 2));
}

/* Each filter comes with its opposite, so that the activation loses nothing. */
static tn_tensor *whiten(const tn_module *group, tn_tensor *x, tn_mode mode) {
  (void)mode;
  tn_tensor *filters = tn_module_find(group, "filters");
  filters = tn_concat(TN_LIST(filters, tn_negate(filters)), 0);
  return tn_gelu(tn_convolve(x, filters, NULL, (tn_convolution_options){0}));
}

static tn_tensor *halve(tn_tensor *x) {
  return tn_max_pool(x, (tn_pool_options){.size = 2});
}

/* Scaled down, the last layer learns at a pace that suits the others'. */
static tn_tensor *strongest(tn_tensor *x) {
  return tn_times(tn_max(x, TN_AXES(2, 3)), 1.0 / 9);
}

static void add_stage(tn_module *root, int inputs, int outputs) {
  tn_module *stage = tn_module_group(root, NULL);
  tn_convolution_layer layer = {TN_SHAPE(3, 3), .window.padding = 1, .no_bias = true};
  tn_nn_convolution(stage, "conv", inputs, outputs, layer);
  tn_nn_apply(stage, "pool", halve);
  tn_nn_batch_norm(stage, "norm", outputs, (tn_norm_layer){.no_weight = true});
  tn_nn_apply(stage, "activation", tn_gelu);
  add_unit(tn_nn_custom(stage, "residual", run_residual), "branch",
           (unit){outputs, outputs, 3, .activation = tn_gelu});
}

static network build_network(tn_context *context, const settings *run, dataset data) {
  network net = {create_root(context, run), .frame.side = SIDE, .mean = {0.491F, 0.482F, 0.447F},
                 .deviation = {0.247F, 0.243F, 0.262F}};
  tn_tensor *sample[2];
  upload(context, data, 0, data.count < SAMPLE ? data.count : SAMPLE, sample);
  tn_tensor *filters =
      whitening_filters(predict(&net, sample[0], TN_EVALUATING)); /* no layers yet */
  tn_module_buffer(tn_nn_custom(net.root, "whitening", whiten), "filters", filters);

  int width = choose_by_size(run, 8, 64, 128);
  add_stage(net.root, 2 * PATCH, width);
  add_stage(net.root, width, 4 * width);
  add_stage(net.root, 4 * width, 8 * width);
  tn_nn_apply(net.root, "strongest", strongest);
  tn_nn_linear(net.root, "head", 8 * width, CLASSES, (tn_linear_layer){.no_bias = true});
  load_own_weights(context, run, net.root);
  return net;
}

/* ---- The data: records of a label, and then a red, a green and a blue plane */

static void read_batch(dataset *data, int room, const char *folder, const char *name) {
  phrase path = spell("%s/cifar-10-batches-bin/%s", folder, name);
  if (access(path.text, F_OK) != 0) path = spell("%s/%s", folder, name);
  FILE *file = fopen(path.text, "rb");
  if (!file) {
    quit(FAILED, "%s: %s; unpack cifar-10-binary.tar.gz and name its folder, or give --synthetic",
         path.text, strerror(errno));
  }
  uint8_t record[1 + 3 * AREA];
  size_t length;
  for (int n = 0; (length = fread(record, 1, sizeof record, file)) == sizeof record; n++) {
    if (record[0] >= CLASSES)
      quit(FAILED, "%s: picture %d has the label %d", path.text, n, record[0]);
    if (n == room) quit(FAILED, "%s: it has over %d pictures", path.text, room);
    uint8_t *pixels = picture_at(*data, data->count);
    for (int place = 0; place < 3 * AREA; place++)
      pixels[place] = record[1 + place % 3 * AREA + place / 3];
    data->labels[data->count++] = record[0];
  }
  if (length || ferror(file) || ftell(file) == 0) {
    quit(FAILED, "%s: it is cut short, or is no batch of CIFAR-10's binary version", path.text);
  }
  fclose(file);
}

static dataset read_dataset(const settings *run, const char *folder, bool is_for_testing) {
  enum { MOST_IN_A_FILE = 10000, TRAINING_FILES = 5 };
  if (run->is_synthetic) {
    return make_up_dataset(SIDE, 3, is_for_testing ? 1000 : 5000, run->seed + is_for_testing);
  }
  dataset data = create_dataset(SIDE, 3, TRAINING_FILES * MOST_IN_A_FILE);
  if (is_for_testing) read_batch(&data, MOST_IN_A_FILE, folder, "test_batch.bin");
  for (int n = 1; !is_for_testing && n <= TRAINING_FILES; n++) {
    read_batch(&data, MOST_IN_A_FILE, folder, spell("data_batch_%d.bin", n).text);
  }
  return data;
}

int main(int argc, char **argv) {
  settings run = {.model = "hlb", .optimizer = "sgd", .batch = 512, .steps = 2000, .seed = 1};
  const char *folder = ".";
  const flag flags[] = {{"data", "the folder of CIFAR-10's .bin files", .text = &folder}, {0}};
  tn_context *context = tn_context_create();
  read_settings(context, "usage: cifar10 FOLDER [--FLAG VALUE]...", &run, flags, argc, argv);
  dataset training = read_dataset(&run, folder, false), testing = read_dataset(&run, folder, true);

  bool is_hlb = equals(run.model, "hlb");
  if (!run.weights) run.side = SIDE;
  network net =
      is_hlb ? build_network(context, &run, training) : open_network(context, &run, CLASSES, NULL);
  double care = is_hlb ? 1 : net.family == &vits ? 0.02 : 0.2;
  course plan = {.sgd_rate = 0.5 * care, .adam_rate = 1e-2 * care, .sgd_decay = 5e-4};
  train_classifier(context, &run, &net, training, testing, plan);

  free_dataset(training);
  free_dataset(testing);
  free_network(net);
  tn_context_free(context);
}
