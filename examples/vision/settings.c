#include "settings.h"

enum { USUAL_COUNT = 10, MOST_FLAGS = 32, LONGEST_SIDE = 4096 };

bool equals(const char *text, const char *other) {
  return text && strcasecmp(text, other) == 0;
}

static flag *append(flag *end, const flag *flags) {
  while (flags->name) *end++ = *flags++;
  return end;
}

void read_settings(tn_context *context, const char *usage, settings *run, const flag *own, int argc,
                   char **argv) {
  const flag always[] = {
      {"model", "resnet, vit, efficientnet, or a name such as resnet18", .text = &run->model,
       .variable = "MODEL"},
      {"tiny", "as --size tiny", .text = &run->size, .on = "tiny", .variable = "TINY"},
      {"large", "as --size large", .text = &run->size, .on = "large", .variable = "LARGE"},
      {"size", "tiny, large, or a number: 18 of ResNet, 2 of EfficientNet", .text = &run->size,
       .variable = "NUM"},
      {"weights", "seeded, pretrained, a folder, a file, or a name on the hub",
       .text = &run->weights, .variable = "WEIGHTS"},
      {"transfer", "start from pretrained weights", .is_on = &run->transfers,
       .variable = "TRANSFER"},
      {"seed", "of seeded weights, and of all else that is random", .count = &run->seed},
      {"synthetic", "make up the pictures", .is_on = &run->is_synthetic, .variable = "FAKEDATA"},
      {"batch", "pictures at a time", .count = &run->batch, .least = 1, .variable = "BS"},
      {"bf16", "multiply in bfloat16", .is_on = &run->uses_bf16},
      {"time", "as --count 10", .is_on = &run->is_timed},
      {"count", "time this many runs", .count = &run->count, .variable = "CNT"},
      {0},
  };
  const flag training[] = {
      {"backward", "0 times the forward pass alone", .count = &run->backward,
       .variable = "BACKWARD"},
      {"steps", "of training", .count = &run->steps, .variable = "STEPS"},
      {"optimizer", "sgd, adam or adamw", .text = &run->optimizer},
      {"adam", "as --optimizer adam", .text = &run->optimizer, .on = "adam", .off = "sgd",
       .variable = "ADAM"},
      {"rate", "the scale of the learning rate; 0 suits the optimiser", .real = &run->rate},
      {"checkpoint", "a file to resume from, if it exists, and to save to",
       .text = &run->checkpoint},
      {0},
  };
  flag flags[MOST_FLAGS] = {0}, *end = append(append(flags, own), always);
  if (run->optimizer) append(end, training);
  run->backward = 1;
  read_flags(context, usage, flags, argc, argv);

  if (run->side > LONGEST_SIDE) quit(MISUSED, "--side is at most %d", LONGEST_SIDE);
  int truth = run->weights ? truth_of(run->weights) : 0;
  if (truth == 0 || equals(run->weights, "seeded")) run->weights = NULL;
  if (truth == 1 || (run->transfers && !run->weights)) run->weights = "pretrained";
  if (!run->count && (run->is_timed || !run->backward)) run->count = USUAL_COUNT;
}

int choose_by_size(const settings *run, int tiny, int usual, int large) {
  if (equals(run->size, "tiny")) return tiny;
  if (equals(run->size, "large")) return large;
  if (run->size) quit(MISUSED, "this network has no size \"%s\", only tiny and large", run->size);
  return usual;
}

tn_module *create_root(tn_context *context, const settings *run) {
  tn_module_options options = {(uint64_t)run->seed, run->uses_bf16 ? TN_BF16 : TN_F32};
  tn_module *root = tn_module_create(context, options);
  if (!root) quit(FAILED, "%s", tn_error_message(context));
  return root;
}

phrase spell(const char *format, ...) {
  phrase made;
  va_list arguments;
  va_start(arguments, format);
  size_t length = (size_t)vsnprintf(made.text, sizeof made.text, format, arguments);
  va_end(arguments);
  if (length >= sizeof made.text) quit(FAILED, "%.60s...: the name is too long", made.text);
  return made;
}

void *reallocate(void *memory, size_t size_bytes) {
  void *moved = realloc(memory, size_bytes);
  if (!moved) quit(FAILED, "out of memory");
  return moved;
}
