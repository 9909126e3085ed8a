#include "inspect/sheet.h"

#include <math.h>
#include <string.h>

#include "base/integer.h"

cell cell_copy(arena *memory, cell from) {
  bool is_empty = from.kind == CELL_TEXT ? !from.text : !isfinite(from.number);
  if (is_empty) return (cell){0};
  cell copy = {from.kind, .number = from.number};
  if (from.text) copy.text = format_string(memory, "%s", from.text);
  FOR_EACH (item, from.items) PUSH(memory, copy.items, cell_copy(memory, *item));
  return copy;
}

void sheet_add_row(sheet *to, const cell *row) {
  for (int i = 0; i < to->column_count; i++) {
    PUSH(to->memory, to->cells, cell_copy(to->memory, row[i]));
  }
}

int sheet_row_count(const sheet *of) {
  return of->column_count ? of->cells.count / of->column_count : 0;
}

static const cell *cell_at(const sheet *of, int row, int place) {
  return &of->cells.items[(ptrdiff_t)row * of->column_count + place];
}

const cell *sheet_cell(const sheet *of, int row, const char *key) {
  for (int place = 0; place < of->column_count; place++) {
    if (strcmp(of->columns[place].key, key) == 0) return cell_at(of, row, place);
  }
  UNREACHABLE();
}

static const char *exact_string(arena *memory, double number) {
  bool is_whole = number == trunc(number) && fabs(number) < 0x1p53;
  return real_string(memory, is_whole ? "%.0f" : "%.9g", number);
}

/* A list shows its first `most_items`. */
static const char *cell_string(arena *memory, cell value, int most_items) {
  if (value.kind == CELL_NUMBER) return exact_string(memory, value.number);
  if (value.kind == CELL_TEXT) return printable_string(memory, value.text);
  text out = {.memory = memory};
  for (int i = 0; i < smaller(value.items.count, most_items); i++) {
    text_print(&out, "%s%s", i ? ", " : "", cell_string(memory, value.items.items[i], 0));
  }
  if (value.items.count > most_items)
    text_print(&out, " and %d more", value.items.count - most_items);
  return text_string(&out);
}

/* ---- Text */

static const char *shown_string(arena *memory, const column *in, cell value) {
  enum { MOST_ITEMS = 4 };
  if (value.kind != CELL_NUMBER || !in->format) return cell_string(memory, value, MOST_ITEMS);
  return real_string(memory, in->format, value.number * (in->scale ? in->scale : 1));
}

/* One long name does not widen its whole column. */
static void append_column(text *lines, int rows, const sheet *of, int place) {
  enum { WIDEST = 48 };
  const column *shown = &of->columns[place];
  const char **strings = NEW_ARRAY(lines->memory, const char *, rows + 1);
  int width = 0;
  for (int row = 0; row < rows; row++) {
    strings[row + 1] = shown_string(lines->memory, shown, *cell_at(of, row, place));
    width = (int)larger(width, smaller((int64_t)strlen(strings[row + 1]), WIDEST));
  }
  if (width == 0) return;
  strings[0] = shown->title;
  width = (int)larger(width, (int64_t)strlen(shown->title));
  for (int line = 0; line <= rows; line++) {
    text_print(&lines[line], "%*s  ", shown->format ? width : -width, strings[line]);
  }
}

void sheet_write_text(text *out, const sheet *of, int most_rows) {
  int rows = (int)smaller(sheet_row_count(of), most_rows);
  if (rows == 0) return;
  text *lines = NEW_ARRAY(out->memory, text, rows + 1);
  for (int line = 0; line <= rows; line++) lines[line].memory = out->memory;
  for (int place = 0; place < of->column_count; place++) {
    if (of->columns[place].title) append_column(lines, rows, of, place);
  }
  for (const text *line = lines; line <= lines + rows; line++) {
    int length = (int)line->length;
    while (length > 0 && line->bytes[length - 1] == ' ') length--;
    text_print(out, "%.*s\n", length, text_string(line));
  }
  if (rows < sheet_row_count(of)) text_print(out, "and %d more\n", sheet_row_count(of) - rows);
}

/* ---- CSV. A spreadsheet would take some texts for formulas, but for an apostrophe. */

static void write_csv_cell(text *out, cell value) {
  const char *string = cell_string(out->memory, value, value.items.count);
  if (value.kind == CELL_NUMBER || !*string) {
    text_append(out, string);
    return;
  }
  char first = string[strspn(string, " ")];
  text_append(out, first && strchr("=+-@", first) ? "\"'" : "\"");
  for (; *string; string++) text_append(out, *string == '"' ? "\"\"" : (char[]){*string, '\0'});
  text_append(out, "\"");
}

void sheet_write_csv(text *out, const sheet *of) {
  for (int row = -1; row < sheet_row_count(of); row++) {
    for (int place = 0; place < of->column_count; place++) {
      if (row < 0) text_append(out, of->columns[place].key);
      if (row >= 0) write_csv_cell(out, *cell_at(of, row, place));
      text_append(out, place + 1 < of->column_count ? "," : "\n");
    }
  }
}

/* ---- JSON */

static void write_json_string(text *out, const char *string) {
  const char *quoted = printable_string(out->memory, quoted_string(out->memory, string));
  while (*quoted) {
    int plain = (int)strcspn(quoted, "<");
    text_print(out, "%.*s%s", plain, quoted, quoted[plain] ? "\\u003c" : "");
    quoted += plain + (quoted[plain] != '\0');
  }
}

void cell_write_json(text *out, cell value) {
  switch (value.kind) {
    case CELL_EMPTY: text_append(out, "null"); break;
    case CELL_TEXT: write_json_string(out, value.text); break;
    case CELL_NUMBER: text_append(out, exact_string(out->memory, value.number)); break;
    case CELL_LIST:
      text_append(out, "[");
      FOR_EACH (item, value.items) {
        if (item != value.items.items) text_append(out, ", ");
        cell_write_json(out, *item);
      }
      text_append(out, "]");
      break;
  }
}

void sheet_write_json(text *out, const sheet *of) {
  text_append(out, "[");
  for (int row = 0; row < sheet_row_count(of); row++) {
    text_append(out, row ? ",\n  {" : "\n  {");
    for (int place = 0; place < of->column_count; place++) {
      text_print(out, "%s\"%s\": ", place ? ", " : "", of->columns[place].key);
      cell_write_json(out, *cell_at(of, row, place));
    }
    text_append(out, "}");
  }
  text_append(out, "]");
}
