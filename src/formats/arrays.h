/* A file of arrays: .npy, .npz or safetensors, told apart by content. Errors name the file. */
#ifndef TENTER_FORMATS_ARRAYS_H
#define TENTER_FORMATS_ARRAYS_H

#include "formats/safetensors.h"
#include "formats/zip.h"

typedef struct array_file {
  const char *path;
  LIST(const char *) names; /* the one array of a .npy file is called "" */
  zip_members members;
  const safetensors *tensors;
} array_file;

/* The file stays open as long as `memory`. */
const array_file *array_file_open(arena *memory, const char *path);

int array_file_find(const array_file *file, const char *name); /* its place, or -1 */
tn_array array_file_read(arena *memory, const array_file *file, int place);

#endif
