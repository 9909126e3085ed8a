/* Training, testing and timing. */
#ifndef VISION_TRAINING_H
#define VISION_TRAINING_H

#include "dataset.h"
#include "network.h"

/* A part of a network, and what it learns to lessen: (pictures, labels) -> loss. */
typedef struct lesson {
  tn_module *pupil;
  void (*loss)(void *user, tn_tensor *const *in, tn_tensor **out);
} lesson;

/* One lesson or two, whose pupils have all of the root's parameters, in order. */
typedef struct course {
  tn_module *root;
  void *user;
  lesson lessons[2];
  double sgd_rate, adam_rate, beta1; /* the first two unless --rate is given */
  double sgd_decay;
} course;

/* Trains; or, with a `count` in the settings, times the parts of a step. */
void train(tn_context *context, const settings *run, dataset data, course plan);

/* The same for a classifier, on shifted and mirrored pictures. It ends with a test. */
void train_classifier(tn_context *context, const settings *run, const network *net,
                      dataset training, dataset testing, course plan);

/* Starts a network that has no pretrained weights from the checkpoint in --weights, if any. */
void load_own_weights(tn_context *context, const settings *run, tn_module *root);

/* The median of `count` calls, after one that compiles. The first output must have one element. */
double time_in_ms(tn_context *context, tn_function function, tn_list inputs, int count);

#endif
