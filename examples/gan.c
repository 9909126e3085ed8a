/* A generative adversarial network (a DCGAN) learns to draw Fashion-MNIST's clothes. */
#include <zlib.h>

#include "vision/training.h"

enum { SIDE = 28, QUARTER = SIDE / 4, NOISE = 64, GRID = 8 };

/* ---- The two players. Their pictures are [batch, 1, SIDE, SIDE], from -1 to 1. */

typedef struct gan {
  tn_module *root, *generator, *critic;
} gan;

static tn_tensor *as_squares(tn_tensor *x) {
  return tn_reshape(x, TN_SHAPE(tn_dim(x, 0), -1, QUARTER, QUARTER));
}

static tn_tensor *as_rows(tn_tensor *x) {
  return tn_flatten(x, 1);
}

static tn_tensor *leaky(tn_tensor *x) {
  return tn_leaky_relu(x, 0.2);
}

static gan build_gan(tn_context *context, const settings *run) {
  int width = choose_by_size(run, 16, 64, 128), features = 2 * width * QUARTER * QUARTER;
  tn_convolution_layer halving = {TN_SHAPE(4, 4), .window = {.stride = 2, .padding = 1}};
  tn_convolution_layer doubling = halving;
  doubling.transposed = true;
  tn_module *root = create_root(context, run);

  tn_module *generator = tn_module_group(root, "generator");
  tn_nn_linear(generator, NULL, NOISE, features, (tn_linear_layer){0});
  tn_nn_apply(generator, NULL, as_squares);
  for (int channels = 2 * width; channels >= width; channels /= 2) {
    tn_nn_batch_norm(generator, NULL, channels, (tn_norm_layer){0});
    tn_nn_apply(generator, NULL, tn_relu);
    tn_nn_convolution(generator, NULL, channels, channels > width ? width : 1, doubling);
  }
  tn_nn_apply(generator, NULL, tn_tanh);

  tn_module *critic = tn_module_group(root, "critic");
  tn_nn_convolution(critic, NULL, 1, width, halving);
  tn_nn_apply(critic, NULL, leaky);
  tn_nn_convolution(critic, NULL, width, 2 * width, halving);
  tn_nn_batch_norm(critic, NULL, 2 * width, (tn_norm_layer){0});
  tn_nn_apply(critic, NULL, leaky);
  tn_nn_apply(critic, NULL, as_rows);
  tn_nn_linear(critic, NULL, features, 1, (tn_linear_layer){0});

  load_own_weights(context, run, root);
  return (gan){root, generator, critic};
}

static tn_tensor *imagine(const gan *my, int64_t count, tn_mode mode) {
  tn_tensor *noise = tn_normal(tn_module_random_state(my->root), TN_F32, TN_SHAPE(count, NOISE));
  return tn_forward(my->generator, noise, mode);
}

/* How far the critic is from calling the pictures real (1) or fake (0). */
static tn_tensor *error_of(const gan *my, tn_tensor *pictures, double verdict) {
  tn_tensor *logits = tn_forward(my->critic, pictures, TN_TRAINING);
  return tn_binary_cross_entropy(logits, tn_full_like(logits, verdict), TN_REDUCE_MEAN);
}

static void generator_loss(void *my, tn_tensor *const *in, tn_tensor **out) {
  out[0] = error_of(my, imagine(my, tn_dim(in[0], 0), TN_TRAINING), 1);
}

static void critic_loss(void *my, tn_tensor *const *in, tn_tensor **out) {
  tn_tensor *real = tn_plus(tn_times(tn_permute(in[0], TN_AXES(0, 3, 1, 2)), 2.0 / 255), -1);
  tn_tensor *fake = imagine(my, tn_dim(real, 0), TN_TRAINING);
  out[0] = tn_add(error_of(my, real, 0.9), error_of(my, fake, 0));
}

static void draw_grid(tn_context *context, const gan *my, const char *path) {
  tn_tensor *x = tn_cast(imagine(my, GRID * GRID, TN_EVALUATING), TN_F32);
  x = tn_transpose(tn_reshape(x, TN_SHAPE(GRID, GRID, SIDE, SIDE)), 1, 2);
  uint8_t pixels[GRID * SIDE * GRID * SIDE];
  x = tn_cast(tn_round(tn_times(tn_plus(x, 1), 255.0 / 2)), TN_U8);
  check(context, tn_read(x, pixels, sizeof pixels));
  write_png(path, pixels, GRID * SIDE, GRID * SIDE, 1);
  printf("wrote %s\n", path);
}

/* ---- The data: an IDX file of pictures, compressed or not. It needs no labels. */

static dataset read_pictures(const char *folder) {
  phrase path = spell("%s/train-images-idx3-ubyte", folder);
  if (access(path.text, F_OK) != 0) path = spell("%s.gz", path.text);
  gzFile file = gzopen(path.text, "rb");
  if (!file) {
    quit(FAILED,
         "%s: %s; install the package dataset-fashion-mnist, name its folder, or give "
         "--synthetic",
         path.text, strerror(errno));
  }
  uint8_t header[16] = {0}; /* a tag and three lengths, big-endian */
  gzread(file, header, sizeof header);
  int count = header[5] << 16 | header[6] << 8 | header[7];
  const uint8_t sides[] = {0, 0, 0, SIDE, 0, 0, 0, SIDE};
  if (memcmp(header, "\0\0\x08\x03", 5) != 0 || memcmp(header + 8, sides, sizeof sides) != 0) {
    quit(FAILED, "%s: this is no IDX file of %dx%d pictures", path.text, SIDE, SIDE);
  }
  dataset data = create_dataset(SIDE, 1, count + 1);
  data.count = (int)gzfread(data.pixels, (size_t)SIDE * SIDE, (size_t)count + 1, file);
  if (gzclose(file) != Z_OK || data.count != count) {
    quit(FAILED, "%s: the file is damaged, or has the wrong length", path.text);
  }
  return data;
}

int main(int argc, char **argv) {
  settings run = {.model = "dcgan", .optimizer = "adam", .batch = 64, .steps = 3000, .seed = 1};
  const char *folder = "/usr/share/datasets/fashion-mnist", *output = "gan.png";
  const flag flags[] = {
      {"data", "the folder of train-images-idx3-ubyte", .text = &folder},
      {"output", "the PNG file to draw in", .text = &output},
      {0},
  };
  tn_context *context = tn_context_create();
  read_settings(context, "usage: gan [--FLAG VALUE]...", &run, flags, argc, argv);
  if (!equals(run.model, "dcgan")) quit(MISUSED, "there is no model \"%s\", only dcgan", run.model);
  dataset data =
      run.is_synthetic ? make_up_dataset(SIDE, 1, 1000, run.seed) : read_pictures(folder);
  gan my = build_gan(context, &run);
  if (!run.count) require_writable(output);

  course plan = {my.root,
                 &my,
                 {{my.generator, generator_loss}, {my.critic, critic_loss}},
                 .sgd_rate = 5e-3,
                 .adam_rate = 1e-4 * choose_by_size(&run, 30, 10, 5),
                 .beta1 = 0.5};
  train(context, &run, data, plan);
  if (!run.count) draw_grid(context, &my, output);

  free_dataset(data);
  tn_context_free(context);
}
