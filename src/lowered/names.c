#include "lowered/names.h"

#include <string.h>

struct names {
  arena *memory;
  const char **values; /* by id */
  table variables;     /* by id */
  table counts;        /* how often each role has been used */
};

names *names_create(const lowered_kernel *code) {
  names *given = NEW(code->memory, names);
  *given = (names){code->memory,
                   NEW_ARRAY(code->memory, const char *, code->instruction_count),
                   {.memory = code->memory},
                   {.memory = code->memory}};
  return given;
}

/* Roles hold no digits, so that a count after one makes it unique. */
static const char *next_name(names *given, const char *role, bool always_numbered) {
  const void **place = table_place(&given->counts, role, strlen(role));
  if (!*place) *place = NEW(given->memory, int);
  int count = (*(int *)*place)++;
  return count || always_numbered ? format_string(given->memory, "%s%d", role, count) : role;
}

void names_reserve(names *given, const char *words) {
  for (char *rest = format_string(given->memory, "%s", words); rest;) {
    next_name(given, strsep(&rest, " "), false);
  }
}

const char *value_name(names *given, const value *of) {
  const char **name = &given->values[of->id];
  bool is_one_of_many = !of->name || of->opcode == INSTR_GLOBAL || of->opcode == INSTR_ACCUMULATOR;
  if (!*name) *name = next_name(given, of->name ? of->name : "v", is_one_of_many);
  return *name;
}

/* A size is named by the user, so only its letters are kept, behind a prefix that no keyword has.
 */
static const char *size_role(arena *memory, const char *name) {
  enum { LONGEST = 24 };
  char *role = format_string(memory, "n_%.*s", LONGEST, name);
  for (char *at = role; *at; at++) {
    if ((*at < 'a' || *at > 'z') && (*at < 'A' || *at > 'Z')) *at = '_';
  }
  return role;
}

const char *variable_name(const expr *variable, void *state) {
  names *given = state;
  const void **place = table_place(&given->variables, &variable->id, sizeof variable->id);
  if (!*place) {
    bool is_size = variable->size_number >= 0;
    *place = next_name(given, is_size ? size_role(given->memory, variable->name) : variable->name,
                       false);
  }
  return *place;
}
