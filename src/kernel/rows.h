/* The anchors that work through a whole row by themselves, once a loop nest has chosen it.
 * `row` is a point of the group's space; its entry on the anchor's axis says at most
 * which of the row's owners this is. */
#ifndef TENTER_KERNEL_ROWS_H
#define TENTER_KERNEL_ROWS_H

#include "kernel/emitter.h"

void scatter_row(emitter *e, const position *row, const expr *guard);
void sort_row(emitter *e, const position *row, const expr *guard);

#endif
