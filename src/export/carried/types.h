/* What all exports of format 1 have in common. Values and layouts are fixed for good. */
#ifndef TNX_TYPES_H
#define TNX_TYPES_H

#include <stddef.h>
#include <stdint.h>

enum { TNX_FORMAT = 1, TNX_MESSAGE_BYTES = 512 };

typedef enum tnx_status {
  TNX_OK = 0,
  TNX_ERROR_ARGUMENT = 1,    /* a wrong shape or index */
  TNX_ERROR_FILE = 2,        /* the weights are missing, damaged or another export's */
  TNX_ERROR_UNSUPPORTED = 3, /* sizes or a format that the export was not made for */
  TNX_ERROR_MEMORY = 4,      /* the arena is too small, or memory ran out */
  TNX_ERROR_DEVICE = 6,      /* the CPU or the GPU cannot run the code */
  TNX_ERROR_CANCELLED = 7
} tnx_status;

/* Dense, row-major elements at any address. The dtype and the rank are those of the port. */
typedef struct tnx_array {
  const void *data;
  const int64_t *shape; /* an input's may be NULL if none of its axes is dynamic */
} tnx_array;

typedef struct tnx_axis {
  const char *name; /* of a dynamic axis, else NULL */
  int64_t min, max; /* inclusive */
} tnx_axis;

typedef struct tnx_port {
  const char *name;
  const char *dtype; /* "f32", "i64", "bool"... */
  int element_bytes;
  int rank;
  const tnx_axis *axes;
} tnx_port;

typedef struct tnx_about {
  int format;
  const char *target;       /* "avx2", "sm_90a,compute_80" */
  const char *layout;       /* a digest of where the kernels expect each weight */
  const char *weights_file; /* its usual name; NULL if the weights are in the code */
  int64_t weight_bytes;
  int input_count, output_count, variable_count;
  const tnx_port *inputs, *outputs, *variables;
} tnx_about;

/* Zero means the default. */
typedef struct tnx_options {
  const char *weights; /* the path; by default the usual name, beside the program or library */
  int threads;         /* by default, every core that the process may use */
  void *arena;         /* working memory at any address; by default it is allocated as needed */
  size_t arena_bytes;
} tnx_options;

typedef struct tnx_block {
  char *bytes;
  size_t size_bytes;
} tnx_block;

#endif
