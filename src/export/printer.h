/* The inside of the printer of an edition's tables, which program.c and segment.c share.
 *
 * The arena holds the scratch memory, then the cells and the outputs, then those cells that grow,
 * and last the *work*: the temporaries of one segment. On a GPU the work is on the device. */
#ifndef TENTER_EXPORT_PRINTER_H
#define TENTER_EXPORT_PRINTER_H

#include "export/amounts.h"

enum { FAULT_RECORD_BYTES = 2 * sizeof(int64_t) };

/* Where the elements of an input, a variable, a cell or an output are. */
typedef struct location {
  const char *region;
  amount offset;
  bool grows; /* the offset is then a value that steps assign, and the next value is its room */
} location;

typedef struct table_printer {
  const bundle *whole;
  edition *of;
  arena *memory;
  value_list values;
  LIST(const char *) steps;
  text fault_sites;
  int fault_site_count;
  location *locations; /* by the number of an input of main; then of its outputs */
  amount fault_offset; /* on a GPU, of the records' copy in the arena */
  amount fixed_bytes;  /* of all before the cells that grow */
  amount early_work_bytes;
  int64_t most_late_bytes; /* of all that depends on data */
} table_printer;

const char *spell_amount(table_printer *to, const expr *number);
const char *spell_operand(table_printer *to, const char *region, amount offset);

/* Adds "{FORMAT}" to the steps. */
void add_table_step(table_printer *to, const char *format, ...) PRINTF_LIKE(2);

/* Adds the step that makes room in a location, if it needs one. */
void make_room_in(table_printer *to, int number, const expr *size_bytes);

void add_segment(table_printer *to, const segment *part);

#endif
