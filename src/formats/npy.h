/* NumPy's .npy files. Errors name the file. */
#ifndef TENTER_FORMATS_NPY_H
#define TENTER_FORMATS_NPY_H

#include "formats/dense.h"

/* Reads format versions 1 to 3, in either byte order and either axis order, from a file or a pipe.
 * The result is row-major and in the host's byte order. */
tn_array npy_read(arena *memory, const char *path);

/* The same from the bytes of a file, which errors do not name. */
tn_array npy_parse(arena *memory, const void *bytes, size_t size_bytes);

/* Replaces `path` by a rename, so it is never seen half written. bf16 is written as f32. */
void npy_write(arena *scratch, const char *path, const tn_array *array);

#endif
