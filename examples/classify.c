/* Says what pictures show, by a pretrained ResNet, ViT or EfficientNet. */
#include "vision/training.h"

typedef struct classifier {
  network net;
  int top;
  bool shows_logits;
} classifier;

/* (pictures) -> something to wait for, logits, the best probabilities, their classes */
static void classify(void *user, tn_tensor *const *in, tn_tensor **out) {
  const classifier *my = user;
  out[1] = predict(&my->net, in[0], TN_EVALUATING);
  out[2] = tn_top_k(tn_softmax(out[1], 1), 1, my->top, &out[3]);
  out[0] = tn_sum(out[2], TN_ALL_AXES);
}

static void *read_all(tn_tensor *tensor, size_t element_bytes) {
  size_t count = (size_t)tn_element_count(tensor);
  void *elements = allocate(count, element_bytes);
  check(tn_context_of(tensor), tn_read(tensor, elements, count * element_bytes));
  return elements;
}

/* A picture's label is the place of its name. */
static void print_answers(const classifier *my, dataset batch, const char **names,
                          tn_tensor **out) {
  float *logits = read_all(out[1], sizeof(float)), *probabilities = read_all(out[2], sizeof(float));
  int64_t *classes = read_all(out[3], sizeof(int64_t));
  for (int picture = 0; picture < batch.count; picture++) {
    puts(names[batch.labels[picture]]);
    for (int n = picture * my->top; n < (picture + 1) * my->top; n++) {
      const char *label = json_string_value(json_array_get(my->net.labels, (size_t)classes[n]));
      printf("%6.2f%% %5d  %s\n", 100 * probabilities[n], (int)classes[n], label ? label : "");
    }
    for (int n = 0; my->shows_logits && n < my->net.classes; n++) {
      printf("%.7g%c", logits[picture * my->net.classes + n], n + 1 < my->net.classes ? ' ' : '\n');
    }
  }
  free(logits);
  free(probabilities);
  free(classes);
}

int main(int argc, char **argv) {
  settings run = {.weights = "pretrained", .batch = 1, .seed = 1};
  classifier my = {.top = 5};
  const char **names = allocate((size_t)argc, sizeof *names), *labels = NULL;
  int count = 0, answered = 0;
  const flag flags[] = {
      {"data", "a picture; any word that is no flag is one", .text = names, .repeats = &count},
      {"top", "classes to list", .count = &my.top, .least = 1},
      {"labels", "the classes' names: one on each line, or a config.json", .text = &labels},
      {"logits", "also print a line of all the logits", .is_on = &my.shows_logits},
      {"side", "of the square that the network sees; 0 is its own", .count = &run.side},
      {0},
  };
  tn_context *context = tn_context_create();
  read_settings(context, "usage: classify PICTURE... [--FLAG VALUE]...", &run, flags, argc, argv);
  if (run.is_synthetic == (count > 0)) quit(MISUSED, "name a picture, or else give --synthetic");

  my.net = open_network(context, &run, 0, NULL);
  if (labels) read_labels(&my.net, labels);
  if (run.weights) borrow_imagenet_labels(&my.net);
  freeze_network(context, &my.net);
  if (my.top > my.net.classes) my.top = my.net.classes;

  tn_function function = {classify, &my, 1, 4};
  tn_jit *jit = tn_jit_create(context, function, (tn_jit_options){0});
  dataset batch = make_up_dataset(my.net.frame.side, 3, run.batch, run.seed);
  if (run.is_synthetic) names[count++] = "synthetic";
  for (int next = 0; next < count; answered += batch.count) {
    for (batch.count = 0; next < count && batch.count < run.batch; next++) {
      if (run.is_synthetic) batch.count++; /* it is there already */
      if (!run.is_synthetic) add_file(&batch, names[next], my.net.frame, next);
    }
    if (!batch.count) break;
    tn_scope_begin(context);
    tn_tensor *inputs[2], *outputs[4];
    upload(context, batch, 0, run.batch, inputs);
    check(context, tn_jit_call(jit, TN_LIST(inputs[0]), outputs));
    print_answers(&my, batch, names, outputs);
    if (run.count && next == count) {
      printf("forward_ms=%.3f\n", time_in_ms(context, function, TN_LIST(inputs[0]), run.count));
    }
    tn_scope_end(context);
  }

  free(names);
  free_dataset(batch);
  free_network(my.net);
  tn_context_free(context);
  return answered < count ? FAILED : 0;
}
