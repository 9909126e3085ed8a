/* What sets one C-family language apart from the others. The printer decides nothing else. */
#ifndef TENTER_RENDER_DIALECT_H
#define TENTER_RENDER_DIALECT_H

#include "lowered/lowered.h"

/* A piece of source that is written out once for each type that it is used with. In it,
 *   $N is its own name     $T the type            $E the element type   $L the lanes
 *   $B the type's bytes    $I signed integers of the type's shape       $M the type's mask
 *   $F the C library's suffix for the element type                      $K the immediate
 *   $X the immediate in hexadecimal.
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

typedef enum parameter_style {
  PARAMETERS_PACKED, /* in one array, `arguments` */
  PARAMETERS_LISTED,
  PARAMETERS_WITH_OFFSETS, /* listed, with each buffer as a handle and a count of bytes */
} parameter_style;

typedef struct dialect {
  const char *prelude;
  const char *element_types[DTYPE_COUNT]; /* what a vector's $E is, where not the dtype's name */
  const char *long_suffix;                /* of a 64-bit constant */
  const char *keywords;                   /* that could be a value's name; may be NULL */

  const char *kernel_head; /* $N is the name, $K the threads, $R resident blocks */
  parameter_style parameters;
  const char *size_parameter;  /* if listed; declares size$K */
  const char *last_parameters; /* may be NULL */
  const char *block_loop; /* opens a loop around the body, with $K bytes for a block; may be NULL */
  const char *global_space, *shared_space; /* before a pointer's type; may be NULL */
  const char *restrict_keyword;
  const char *block_index, *thread_index, *shared_memory;
  const char *unroll; /* $K is the count */
  const char *syncs[SYNC_FENCE + 1][SCOPE_SYSTEM + 1];

  const char *vector_opening, *vector_closing; /* around a list of lanes */
  const char *lane_access;                     /* follows a vector; $K is the lane */
  const char *convert_vector;                  /* takes a vector and a type */
  bool has_strict_vectors;                     /* which cannot be cast, or mixed with scalars */

  const helper *helpers; /* ends with a NULL name */
} dialect;

extern const dialect c_dialect, cuda_dialect, metal_dialect, opencl_cpu_dialect, opencl_gpu_dialect;

/* For a prelude: what printed indices call. Their operands are short, and have no effects. */
#define INDEX_MACROS                                        \
  "#define min(a, b) ((a) < (b) ? (a) : (b))\n"             \
  "#define max(a, b) ((a) > (b) ? (a) : (b))\n"             \
  "#define floor_div(a, b) ((a) / (b) - ((a) % (b) < 0))\n" \
  "#define floor_mod(a, b) ((a) % (b) + ((a) % (b) < 0 ? (b) : 0))\n"

/* For a table of helpers: X(the operation, C's name for it). */
#define COMMON_MATHEMATICS(X)                                                              \
  X("sqrt", "sqrt"), X("exp", "exp"), X("log", "log"), X("tanh", "tanh"), X("sin", "sin"), \
      X("cos", "cos"), X("floor", "floor"), X("ceil", "ceil"), X("round", "rint"),         \
      X("rem", "fmod"), X("pow", "pow")

#endif
