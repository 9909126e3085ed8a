/* Buffers: where values lie, how they are laid out, and for how long. */
#ifndef TENTER_SCHEDULE_BUFFER_H
#define TENTER_SCHEDULE_BUFFER_H

#include "graph/graph.h"

typedef enum memory_scope {
  MEMORY_GLOBAL,
  MEMORY_SHARED,   /* of one block; on a CPU, a thread's scratch memory */
  MEMORY_REGISTER, /* of one thread */
} memory_scope;

/* Who provides a global buffer. */
typedef enum storage {
  STORAGE_TEMPORARY, /* the arena of a run */
  STORAGE_INPUT,     /* the host, as the next two */
  STORAGE_OUTPUT,
  STORAGE_WEIGHT,
  STORAGE_PREPARED, /* the device, from set-up on */
} storage;

/* A number that a kernel knows only as a variable, and that its launch supplies. */
typedef struct late_number {
  const expr *variable, *value;
} late_number;

/* Element `at` lies at offset + sum(at * strides), counted in elements. */
typedef struct layout {
  shape dims, strides;
  const expr *offset;
  late_number start;   /* of a part, if its offset is in terms of a variable */
  int alignment_bytes; /* of element 0 of the alias group */
  int vector_width;    /* the most elements that one access may take */
} layout;

typedef struct buffer buffer;
struct buffer {
  int id;
  const char *name; /* the role of a shared or register buffer */
  tn_dtype dtype;
  layout layout;
  memory_scope scope;
  storage storage;
  int number; /* of the input, output or prepared value */
  const weight *weight;
  const node *held;          /* the value in a global buffer that owns its memory */
  bool is_resident;          /* an input or output on the device; `number` is that of its address */
  buffer *replaced;          /* the input whose memory this output takes over, or NULL */
  buffer *alias_group;       /* the buffer that owns the memory: itself, unless it is a part */
  int first_item, last_item; /* the lifetime of an owner, inclusive */
};

/* Row-major, and its own alias group. */
buffer *buffer_create(graph *owner, tn_dtype dtype, const shape *dims, memory_scope scope);

/* A shared or register buffer of rows x columns. */
buffer *buffer_local(graph *owner, const char *name, tn_dtype dtype, int64_t rows, int64_t columns,
                     memory_scope scope);

/* The part of `whole` that has these dims and begins at `start` on one axis. */
buffer *buffer_part(graph *owner, buffer *whole, const shape *dims, int axis, const expr *start);

/* Likewise, for one of many: parts that share a variable for their start can share a kernel. */
buffer *buffer_movable_part(graph *owner, buffer *whole, const shape *dims, int axis,
                            late_number start);

const expr *buffer_offset(const buffer *in, const position *at);
const expr *buffer_element_count(const buffer *of);
const expr *buffer_size_bytes(const buffer *of);

#endif
