/* Writing C for an export: the files of Tenter's own that it carries, and users' text. */
#ifndef TENTER_EXPORT_CARRY_H
#define TENTER_EXPORT_CARRY_H

#include "base/text.h"

/* X(id, path). Each needs only libc and those that an export puts before it. */
#define CARRIED_FILES(X)                               \
  X(TYPES, "export/carried/types.h")                   \
  X(INTERFACE, "export/carried/interface.h")           \
  X(ENTRY, "export/carried/entry.h")                   \
  X(TABLES, "export/carried/tables.h")                 \
  X(CPU, "export/carried/cpu.h")                       \
  X(CUDA, "export/carried/cuda.h")                     \
  X(WEIGHTS_FILE, "export/carried/weights_file.h")     \
  X(WEIGHTS_INLINE, "export/carried/weights_inline.h") \
  X(REPLAY, "export/carried/replay.h")                 \
  X(SAMPLE, "export/carried/sample.h")                 \
  X(INTEGER, "base/integer.h")                         \
  X(PROCESSORS_HEADER, "runtime/processors.h")         \
  X(PROCESSORS, "runtime/processors.c")                \
  X(POOL_HEADER, "runtime/cpu/pool.h")                 \
  X(POOL, "runtime/cpu/pool.c")                        \
  X(CUDA_API, "runtime/cuda/api.h")

typedef enum carried_file {
#define X(id, path) CARRIED_##id,
  CARRIED_FILES(X)
#undef X
} carried_file;

/* Appends `source`, with the prefix for "Prefix" and its capitals for "PREFIX". */
void append_prefixed(text *out, const char *source, const char *prefix);

/* Likewise for a file, without its includes of Tenter's other files. */
void append_carried(text *out, carried_file which, const char *prefix);

/* Any bytes as a string literal in ASCII. */
void append_literal(text *out, const void *bytes, size_t size_bytes);
const char *literal_string(arena *memory, const char *string);

/* A user's text, without whatever could end or upset a comment. */
const char *comment_string(arena *memory, const char *string);

#endif
