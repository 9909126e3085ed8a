/* The flags that the examples about pictures share, and the variables that stand in for them. */
#ifndef VISION_SETTINGS_H
#define VISION_SETTINGS_H

#include "../support.h"

/* An example fills in its defaults. One that names no optimiser gets no flags about training. */
typedef struct settings {
  const char *model, *size, *weights, *optimizer, *checkpoint;
  int side, batch, steps, seed, count, backward;
  double rate;
  bool transfers, is_synthetic, uses_bf16, is_timed;
} settings;

/* Afterwards `weights` is NULL for seeded ones, and `count` is 0 unless the run is to be timed. */
void read_settings(tn_context *context, const char *usage, settings *run, const flag *own, int argc,
                   char **argv);

bool equals(const char *text, const char *other); /* the first may be NULL */

/* For a network that comes in three sizes: what stands for the size that was asked for. */
int choose_by_size(const settings *run, int tiny, int usual, int large);

/* An empty tree, with the run's seed and precision. */
tn_module *create_root(tn_context *context, const settings *run);

/* A string that is passed by value: a path, or a tensor's name. */
typedef struct phrase {
  char text[4096];
} phrase;

__attribute__((format(printf, 1, 2))) phrase spell(const char *format, ...);

void *reallocate(void *memory, size_t size_bytes);

#endif
