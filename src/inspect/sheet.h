/* Tables of findings, which can be written as text, JSON or CSV. Users' text stays text in each. */
#ifndef TENTER_INSPECT_SHEET_H
#define TENTER_INSPECT_SHEET_H

#include "base/text.h"

typedef struct cell cell;
typedef LIST(cell) cell_list;

/* A zeroed one is empty, and so is a text that is NULL and a number that is not finite. */
struct cell {
  enum { CELL_EMPTY, CELL_TEXT, CELL_NUMBER, CELL_LIST } kind;
  const char *text;
  double number;
  cell_list items;
};

#define TEXT(string) ((cell){CELL_TEXT, .text = (string)})
#define NUMBER(value) ((cell){CELL_NUMBER, .number = (double)(value)})
#define CELLS(list) ((cell){CELL_LIST, .items = (list)})

typedef struct column {
  const char *key;
  const char *title;  /* NULL leaves it out of the text, as does being empty throughout */
  const char *format; /* of its numbers, in the text */
  double scale;       /* likewise, unless 0 */
} column;

typedef struct sheet {
  arena *memory;
  const char *key;
  const column *columns;
  int column_count;
  cell_list cells; /* row after row */
} sheet;

#define SHEET(memory, key, columns) \
  ((sheet){memory, key, columns, .column_count = COUNT_OF(columns)})

/* With its texts and lists. */
cell cell_copy(arena *memory, cell from);

/* Copies one cell for each column. */
void sheet_add_row(sheet *to, const cell *row);
int sheet_row_count(const sheet *of);

/* The column must be there. */
const cell *sheet_cell(const sheet *of, int row, const char *key);

/* At most `most_rows`, and then how many more there are. */
void sheet_write_text(text *out, const sheet *of, int most_rows);
void sheet_write_csv(text *out, const sheet *of);

/* An array of objects. The JSON is fit to stand inside an HTML script element. */
void sheet_write_json(text *out, const sheet *of);
void cell_write_json(text *out, cell value);

#endif
