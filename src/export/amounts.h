/* The numbers in an exported program. Each is a constant, or a value that the export computes from
 * the sizes of a run, in a list of C assignments to v[n]. */
#ifndef TENTER_EXPORT_AMOUNTS_H
#define TENTER_EXPORT_AMOUNTS_H

#include "export/bundle.h"

typedef struct amount {
  int value;    /* its place in v; or -1, for a constant that is not negative */
  int64_t most; /* the constant, or a bound */
  bool is_late; /* it changes during a run */
} amount;

typedef struct value_list {
  arena *memory;
  text code;
  int count;
  table by_expr, by_formula;
} value_list;

/* The sizes that the inputs bind are the first values. */
value_list value_list_create(arena *memory, const export_source *source);

/* A value that steps assign. A run starts with it at 0. */
amount amount_assigned(value_list *values, const char *meaning, int64_t most);

static inline amount fixed_amount(int64_t number) {
  return (amount){-1, number, false};
}

amount amount_of(value_list *values, const expr *number);

amount amount_plus(value_list *values, amount start, amount more);
amount amount_higher(value_list *values, amount a, amount b); /* neither is negative */

/* Where a buffer may start that follows one of `size` bytes at `offset`. */
amount amount_after(value_list *values, amount offset, amount size);

/* "128", "V(3)" */
const char *amount_string(const value_list *values, amount of);

typedef struct lifetime {
  const expr *size_bytes; /* NULL for a buffer that needs no place */
  int first_step, last_step;
  amount offset; /* the result */
} lifetime;

/* Sets each offset, and returns the size of the block. */
amount place_buffers(value_list *values, lifetime *buffers, int count);

#endif
