/* GGUF files, versions 2 and 3: typed values by key, and tensors that may be quantised in blocks.
 * Errors leave it to the caller to name the file. */
#ifndef TENTER_FORMATS_GGUF_H
#define TENTER_FORMATS_GGUF_H

#include "base/table.h"

/* X(name, number in the file, elements in a block, bytes in a block) */
#define GGUF_ENCODINGS(X) \
  X(F32, 0, 1, 4)         \
  X(F16, 1, 1, 2)         \
  X(BF16, 30, 1, 2)       \
  X(Q4_0, 2, 32, 18)      \
  X(Q4_1, 3, 32, 20)      \
  X(Q5_0, 6, 32, 22)      \
  X(Q5_1, 7, 32, 24)      \
  X(Q8_0, 8, 32, 34)      \
  X(Q4_K, 12, 256, 144)   \
  X(Q5_K, 13, 256, 176)   \
  X(Q6_K, 14, 256, 210)

typedef enum encoding {
#define X(name, number, elements, bytes) ENCODING_##name = (number),
  GGUF_ENCODINGS(X)
#undef X
} encoding;

typedef struct block_format {
  int64_t elements, size_bytes;
} block_format;

/* Zeroed for a number that is none of the encodings. */
block_format block_format_of(encoding kind);

enum { GGUF_MOST_AXES = 4 };

typedef struct gguf_tensor {
  const char *name;
  encoding kind;
  int rank;
  int64_t shape[GGUF_MOST_AXES]; /* the outermost first, which is the reverse of the file's order */
  const char *bytes;
} gguf_tensor;

typedef struct gguf {
  arena *memory;
  table values;
  LIST(gguf_tensor) tensors;
} gguf;

bool is_gguf(tn_text content);

/* Checks every length and offset against the content, which the result points into. A tensor of
 * another encoding is refused, unless `skips_tensors`. */
const gguf *gguf_parse(arena *memory, tn_text content, bool skips_tensors);

/* These give the fallback for a key that the file lacks, and raise for a value of another type. */
double gguf_number(const gguf *file, const char *key, double fallback);
const char *gguf_string(const gguf *file, const char *key, const char *fallback);

/* The items of an array, which are read one after another. A missing one has none. */
typedef struct gguf_items {
  const char *key;
  uint32_t type;
  int64_t count; /* that are left */
  const char *next;
} gguf_items;

gguf_items gguf_array(const gguf *file, const char *key);
double gguf_next_number(gguf_items *items);
tn_text gguf_next_string(gguf_items *items);

#endif
