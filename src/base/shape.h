/* Shapes, and positions within them. Both are short lists of expressions, passed around freely. */
#ifndef TENTER_BASE_SHAPE_H
#define TENTER_BASE_SHAPE_H

#include "base/expr.h"

/* Users' tensors stop at MAX_USER_RANK; the rest is room for windows, groups and panels. */
enum { MAX_USER_RANK = 10, MAX_RANK = 14 };

/* Entries beyond the rank are unspecified. */
typedef struct shape {
  int rank;
  const expr *dims[MAX_RANK];
} shape;

/* One index for each axis, in `dims`. */
typedef shape position;

/* Bit n stands for axis n. */
typedef uint32_t axis_set;
#define AXIS(n) ((axis_set)1 << (n))

/* These raise past MAX_RANK. */
void shape_append(shape *to, const expr *dim);
void shape_extend(shape *to, const shape *from, int first, int count);
shape shape_of_numbers(expr_pool *pool, int rank, const int64_t *dims);

shape shape_part(const shape *whole, int first, int count);
shape shape_with(const shape *from, int axis, const expr *dim);

bool shape_equal(const shape *a, const shape *b);
bool shape_is_constant(const shape *of);
const expr *shape_size(expr_pool *pool, const shape *of);

/* Row-major. A position that is out of range is so on the first axis that is longer than 1. */
const expr *shape_offset(expr_pool *pool, const shape *of, const position *at);
position shape_position(const shape *of, const expr *offset);

/* A fresh counter for each axis, or 0 where its length is 1. */
position shape_counters(const shape *of, const char *name);

/* `at` with each of the `counters` replaced, all at once, by the same entry of `values`. */
position position_substitute(const position *at, const position *counters, const position *values);

/* A negative index counts from the end. One that must not, such as a class label, has this added,
 * which puts it out of range for any axis, and is taken off again in the message. */
#define REFUSED_INDEX_OFFSET (-(INT64_C(3) << 61))
#define LEAST_REFUSED_INDEX (-(INT64_C(1) << 48))
_Noreturn void raise_bad_index(const char *where, int64_t index, int64_t length);

/* "[batch, 3, 224, 224]" */
void shape_print(text *out, const shape *of);
const char *shape_string(arena *memory, const shape *of);

#endif
