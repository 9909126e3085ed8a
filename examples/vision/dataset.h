/* Square pictures with labels, in memory, and the files that they come from. */
#ifndef VISION_DATASET_H
#define VISION_DATASET_H

#include "picture.h"

enum { NO_LABEL = -100 }; /* which tn_cross_entropy ignores */

typedef struct dataset {
  int side, channels, count;
  uint8_t *pixels; /* [count, side, side, channels] */
  int32_t *labels;
} dataset;

/* With no pictures yet, and room for so many. */
dataset create_dataset(int side, int channels, int room);
void free_dataset(dataset data);

uint8_t *picture_at(dataset data, int index);

/* These add a picture, if they can. */
void add_copy(dataset *to, dataset from, int index);
bool add_file(dataset *to, const char *path, framing frame, int label);

/* Stripes under noise. Their direction, number and colour tell the classes apart. */
enum { SYNTHETIC_CLASSES = 10 };
dataset make_up_dataset(int side, int channels, int count, int seed);

/* Makes inputs[0] and inputs[1] of `count` pictures and labels, from `first` on. Past the last
 * picture come black ones with NO_LABEL, so that one program serves every batch. */
void upload(tn_context *context, dataset data, int first, int count, tn_tensor **inputs);

/* ---- A folder with a folder of pictures for each class; or with train/ and val/, which are so */

typedef struct listed_picture {
  char *path;
  int label;
  bool is_for_testing;
} listed_picture;

typedef struct listing {
  char **classes;
  listed_picture *pictures;
  int class_count, count, strays;
} listing;

listing list_folder(const char *folder);
dataset read_listed(const listing *found, framing frame, bool is_for_testing);
void free_listing(listing found);

#endif
