/* A classifier, with all that it takes to feed it and to read its answer. */
#ifndef VISION_NETWORK_H
#define VISION_NETWORK_H

#include <jansson.h>

#include "family.h"
#include "picture.h"

typedef struct network {
  tn_module *root;
  const family *family;
  design plan;
  framing frame;
  float mean[3], deviation[3]; /* of each colour, on a scale from 0 to 1 */
  int classes;
  json_t *labels; /* an array of the classes' names, or NULL */
  json_t *config; /* what config.json held, or NULL */
} network;

/* The network that the flags ask for; but a config.json beside its weights has the last word.
 * Given `classes`, its last layer is a new one for so many, unless the weights have these labels.
 */
network open_network(tn_context *context, const settings *run, int classes, char *const *labels);
void free_network(network net);

/* Makes it faster, and no longer trainable. */
void freeze_network(tn_context *context, network *net);

/* Bytes [batch, rows, columns, 3] -> logits [batch, classes] */
tn_tensor *predict(const network *net, tn_tensor *pictures, tn_mode mode);

/* ---- config.c: folders as the Hugging Face hub has them */

/* The safetensors file that a file, a folder or the name of a repository stands for. */
phrase find_weights(const char *name);

/* Takes in what the files beside the weights say, if there are any. */
void read_config(network *net, const char *weights);

/* From a config.json, or from a text file with one on each line. */
void read_labels(network *net, const char *path);
void borrow_imagenet_labels(network *net);

/* A folder that --weights takes. */
void save_network(tn_context *context, const network *net, const char *folder);

/* ---- network.c, for config.c */

/* Sets the family and the design, or returns false. `size` may be NULL. */
bool choose_design(network *net, const char *name, const char *size);

/* ---- weights.c: other libraries' names */

typedef struct weights {
  const char *path;
  tn_module *file;
  const alias *aliases;
  source source;
  int classes;
} weights;

weights open_weights(tn_context *context, const network *net, const char *path);

/* Fills the network, and frees the file. Every tensor on either side must find its partner. */
void assign_weights(tn_context *context, const network *net, weights from, bool has_new_head);

#endif
