/* Trains a ResNet, an EfficientNet or a ViT on a folder of pictures, from scratch or pretrained. */
#include <sys/stat.h>

#include "vision/training.h"

enum { SYNTHETIC_TRAINING = 500, SYNTHETIC_TESTING = 100 };

int main(int argc, char **argv) {
  settings run = {.optimizer = "adamw", .batch = 16, .steps = 500, .seed = 1};
  const char *folder = NULL, *output = NULL;
  const flag flags[] = {
      {"data", "a folder with a folder of pictures for each class", .text = &folder},
      {"save", "a folder for the trained network, which classify takes as --weights",
       .text = &output},
      {"side", "of the square that the network sees; 0 is its own", .count = &run.side},
      {0},
  };
  tn_context *context = tn_context_create();
  read_settings(context, "usage: train_classifier FOLDER [--FLAG VALUE]...", &run, flags, argc,
                argv);
  if (!folder && run.count) run.is_synthetic = true;
  if (!folder && !run.is_synthetic) quit(MISUSED, "name a folder of pictures, or give --synthetic");
  if (!run.model && !run.size) run.size = "18";

  listing found =
      run.is_synthetic ? (listing){.class_count = SYNTHETIC_CLASSES} : list_folder(folder);
  network net = open_network(context, &run, found.class_count, found.classes);
  if (output) {
    mkdir(output, 0777);
    require_writable(spell("%s/config.json", output).text);
  }
  dataset training, testing;
  if (run.is_synthetic) {
    training =
        make_up_dataset(net.frame.side, 3, run.count ? run.batch : SYNTHETIC_TRAINING, run.seed);
    testing = make_up_dataset(net.frame.side, 3, SYNTHETIC_TESTING, run.seed + 1);
  } else {
    training = read_listed(&found, net.frame, false);
    testing = read_listed(&found, net.frame, true);
    fprintf(stderr, "%d classes, %d pictures to train on and %d to test on; passed over %d files\n",
            found.class_count, training.count, testing.count,
            found.strays + found.count - training.count - testing.count);
  }

  /* Pretrained weights want gentler steps, and so does a transformer. */
  double care = (run.weights ? 0.5 : 1) * (net.family == &vits ? 0.1 : 1);
  course plan = {.sgd_rate = 0.05 * care, .adam_rate = 3e-3 * care, .sgd_decay = 1e-4};
  train_classifier(context, &run, &net, training, testing, plan);
  if (output && !run.count) save_network(context, &net, output);

  free_dataset(training);
  free_dataset(testing);
  free_listing(found);
  free_network(net);
  tn_context_free(context);
}
