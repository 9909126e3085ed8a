/* Operands and results that a tensor map can describe: each matrix of the batch is a sheet of
 * evenly spaced, aligned rows, wherever in its buffer it starts. */
#ifndef TENTER_SCHEDULE_SHEETS_H
#define TENTER_SCHEDULE_SHEETS_H

#include "schedule/matrix.h"

/* Element (row, column) lies at start + (first_line + row) * pitch + column. Lines from `lines` on
 * are padding. */
typedef struct sheet {
  const binding *bound; /* NULL if there is no such description */
  const expr *length, *lines, *pitch;
  const expr *batch, *start, *first_line; /* the last two are in terms of the first */
} sheet;

/* For an operand whose rows can be copied. */
sheet sheet_of_operand(const kernel *in, const matrix *operand);

sheet sheet_of_write(const kernel *in, const binding *write);

/* The same way of staging an operand, but by a map if it is copied and has sheets. */
staging mapped_if_possible(const kernel *in, int input, staging how);

#endif
