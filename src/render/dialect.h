/* What sets one C-family language apart from the others. The printer decides nothing else. */
#ifndef TENTER_RENDER_DIALECT_H
#define TENTER_RENDER_DIALECT_H

#include "lowered/lowered.h"

/* A piece of source that is written out once for each type that it is used with. In it,
 *   $N is its own name     $T the type            $E the element type   $L the lanes
 *   $B the type's bytes    $I signed integers of the type's shape       $M the type's mask
 *   $F the C library's suffix for the element type                      $K the immediate.
 * The first one that fits is used. Zero fits anything. */
typedef struct helper {
  const char *name;
  const char *source;
  int dtypes; /* DTYPE_BIT of each that it takes */
  int element_bytes;
  int bytes;
  unsigned features;
  /* If not NULL, this makes the text, with `source` as one part of it. */
  const char *(*compose)(arena *memory, const char *source, tn_dtype dtype, int immediate);
} helper;

typedef struct dialect {
  const char *prelude;
  const char *element_types[DTYPE_COUNT]; /* what a vector's $E is, where not the dtype's name */
  const char *kernel_head;                /* $N is the name, $K the threads, $R resident blocks */
  bool has_parameter_list;                /* else the parameters are unpacked from `arguments` */
  const char *restrict_keyword;
  const char *block_index, *thread_index, *shared_memory;
  const char *unroll;      /* $K is the count */
  const char *lane_access; /* between a vector and the brackets around a lane's number */
  const char *syncs[SYNC_FENCE + 1][SCOPE_SYSTEM + 1];
  const helper *helpers; /* ends with a NULL name */
} dialect;

extern const dialect c_dialect, cuda_dialect;

#endif
