/* The values that pass between stages: tensors, sequences, and empty optionals.
 *
 * A datum does not change once it is handed on, and is counted. A new one is *young*: the pool
 * holds it until pool_release reaches it, so code that only looks at data never counts. Whatever
 * an error leaves behind goes at the next pool_reset. Memory is kept for the next run.
 *
 * A tensor has room in host memory, and may have a *mirror* on a GPU. What a stage leaves only in
 * the mirror is fetched when the host first needs it. */
#ifndef TENTER_FLOW_DATUM_H
#define TENTER_FLOW_DATUM_H

#include "base/dtype.h"
#include "base/shape.h"
#include "runtime/runtime.h"

typedef struct extent {
  int rank;
  int64_t lengths[MAX_USER_RANK];
  /* NULL where a length is expected to be the same in every run. Otherwise an address that says
   * only which other axes are expected to be as long. Nothing but speed rests on either. */
  const void *symbols[MAX_USER_RANK];
} extent;

typedef enum datum_kind { DATUM_TENSOR, DATUM_SEQUENCE, DATUM_NOTHING } datum_kind;

typedef struct datum datum;
struct datum {
  datum_kind kind;
  tn_dtype dtype;
  extent dims;
  char *bytes;             /* NULL if only the shape is needed */
  datum **items;           /* of a sequence */
  int64_t count, capacity; /* of items; or the room, in bytes, of a tensor that is extended */

  datum *base;   /* that owns the bytes or the items, unless this does or they are borrowed */
  datum *mirror; /* its `bytes` are on the device */
  bool is_borrowed, is_mirror;
  bool is_stale; /* only the mirror has the elements */
  int references, size_class;
  datum *next_free, *next_made;
};

enum { DATUM_SIZE_CLASSES = 64 };

/* `(datum_pool){.memory = arena}` is empty. */
typedef struct datum_pool {
  arena *memory;
  workspace *space;                          /* set before any mirror is asked for */
  datum *made, *free[2][DATUM_SIZE_CLASSES]; /* by is_mirror */
  LIST(datum *) young;
  int64_t size_bytes;
} datum_pool;

void pool_reset(datum_pool *pool);

/* Lets go of all that became young since `young.count` was `mark`. */
void pool_release(datum_pool *pool, int mark);

/* Makes `*place` hold a datum, or NULL, instead of what it held. */
void datum_assign(datum_pool *pool, datum **place, datum *held);

/* ---- Tensors */

int64_t extent_count(const extent *of, int first, int end); /* of the elements in some axes */
void extent_insert(extent *into, int axis, int64_t length, const void *symbol);
void extent_remove(extent *from, int axis);
int64_t datum_count(const datum *of);
int64_t datum_size_bytes(const datum *of);
const char *datum_describe(const datum *of, arena *memory);

datum *datum_tensor(datum_pool *pool, tn_dtype dtype, const extent *dims); /* with any content */
datum *datum_scalar(datum_pool *pool, tn_dtype dtype, int64_t value);
datum *datum_borrowing(datum_pool *pool, tn_dtype dtype, const extent *dims, const void *bytes);
datum *datum_copying(datum_pool *pool, tn_dtype dtype, const extent *dims, const void *bytes);
datum *datum_view(datum_pool *pool, datum *of, const extent *dims, int64_t offset_bytes);

/* Places `start` to `start + length` of an axis. */
datum *datum_part(datum_pool *pool, datum *of, int axis, int64_t start, int64_t length);

/* One place of an axis, without that axis. */
datum *datum_layer(datum_pool *pool, datum *of, int axis, int64_t place);

typedef struct joining {
  int64_t axis; /* may count from the end */
  bool is_new_axis, is_reversed;
  const void *symbol; /* of the joined axis */
} joining;

/* The tensors of a sequence, which has some, side by side. */
datum *datum_join(datum_pool *pool, const datum *sequence, joining how);

/* `head` and then `tail`, along the first axis, which gets the symbol. Extending again and again
 * takes time only for the tails. */
datum *datum_extended(datum_pool *pool, const datum *head, const datum *tail, const void *symbol);

/* ---- Mirrors */

/* Where the device is to write the elements of a new tensor. */
void *datum_left_to_device(datum_pool *pool, datum *unfilled);

void *datum_on_device(datum_pool *pool, const datum *of); /* uploads it, the first time */

/* Makes `bytes` hold the elements, as those of a small tensor always do. */
void datum_fetch(datum_pool *pool, const datum *of);

/* ---- Sequences and optionals */

datum *datum_nothing(datum_pool *pool);

/* Its items are NULL, and its maker sets them with datum_assign. */
datum *datum_sequence(datum_pool *pool, int64_t count);

/* A longer sequence. Appending again and again takes constant time for each item. */
datum *datum_appended(datum_pool *pool, datum *sequence, datum *item);

/* Uninitialised memory that lasts as a young datum does. */
void *pool_scratch(datum_pool *pool, int64_t count, size_t size_bytes);

#endif
