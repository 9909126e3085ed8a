/* The inside of the C-family printer, which its files share. */
#ifndef TENTER_RENDER_PRINTER_H
#define TENTER_RENDER_PRINTER_H

#include "lowered/names.h"
#include "render/dialect.h"
#include "render/render.h"

typedef struct printer {
  text *out;
  const lowered_kernel *code;
  const dialect *language;
  names *given;
  bool *is_inlined; /* by id: printed where it is used, not as a statement */
  arena *lasting;   /* where `needs` lives */
  string_list needs;
  table spelled; /* the names of the types and helpers in `needs` */
} printer;

const dialect *dialect_of(const target *machine);

/* These return a name, and add its definition to `needs`. */
const char *use_type(printer *to, value_type type);
const char *use_helper(printer *to, const char *name, value_type type, int immediate);

/* Fills in the placeholders of a dialect's text; see helper. */
const char *fill_in(printer *to, const char *source, const char *name, value_type type,
                    int immediate);

/* What stands before the type of a pointer into a GLOBAL or a SHARED. */
const char *space_of(const printer *to, const value *memory);

void print_index(printer *to, const expr *index);
void print_guard(printer *to, const expr *guard);

/* The element or vector that a LOAD or STORE names; and its address. */
void print_place(printer *to, const instruction *access, value_type type);
void print_address(printer *to, const instruction *access);

void print_operand(printer *to, const value *operand);  /* by name, or in brackets if need be */
void print_argument(printer *to, const value *operand); /* never in brackets */
void print_expression(printer *to, const value *of);

#endif
