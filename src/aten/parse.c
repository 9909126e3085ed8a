/* The text of a graph, as statements of terms. What the terms mean is the importer's concern. */
#include <string.h>

#include "aten/call.h"

enum { FORMAT_VERSION = 1, DEEPEST_TERM = 64 };

typedef struct reader {
  arena *memory;
  const char *at;
  int line;
} reader;

static _Noreturn void refuse(const reader *in, const char *reason) {
  raise_error(TN_ERROR_ARGUMENT, "line %d of the graph %s", in->line, reason);
}

static const char *read_word(reader *in) {
  size_t length = strcspn(in->at, " \n[]");
  char *word = memcpy(NEW_ARRAY(in->memory, char, length + 1), in->at, length);
  in->at += length;
  return word;
}

/* Up to the closing bracket, or at depth 0 to the end of the line. */
static aten_terms read_terms(reader *in, int depth) {
  if (depth > DEEPEST_TERM) refuse(in, "nests too deeply");
  aten_terms terms = {0};
  for (in->at += strspn(in->at, " "); !strchr("]\n", *in->at); in->at += strspn(in->at, " ")) {
    aten_term next = {.word = read_word(in)};
    if (*in->at == '[') {
      in->at++;
      next.has_items = true;
      next.items = read_terms(in, depth + 1);
    }
    PUSH(in->memory, terms, next);
  }
  if ((*in->at == ']') != (depth > 0)) refuse(in, "has unmatched brackets");
  in->at += *in->at != '\0';
  return terms;
}

static bool is_statement(const reader *in, const aten_term *line, const char *keyword, int least) {
  if (strcmp(line->word, keyword) != 0) return false;
  if (line->items.count < least) refuse(in, "is too short");
  return true;
}

static aten_size read_size(const reader *in, const aten_term *fields) {
  aten_size size = {fields[0].word,
                    {aten_term_integer(&fields[1]), aten_term_integer(&fields[2])},
                    aten_term_integer(&fields[3])};
  if (size.bounds.min > size.bounds.max) refuse(in, "leaves its size no value");
  return size;
}

static void add_statement(const reader *in, aten_graph *to, aten_term line) {
  if (is_statement(in, &line, "size", 4)) {
    PUSH(in->memory, to->sizes, read_size(in, line.items.items));
  } else if (is_statement(in, &line, "input", 2)) {
    if (to->weight_count > 0) refuse(in, "has an input after a weight");
    PUSH(in->memory, to->inputs, line);
  } else if (is_statement(in, &line, "weight", 2)) {
    PUSH(in->memory, to->inputs, line);
    to->weight_count++;
  } else if (is_statement(in, &line, "call", 3)) {
    if (line.items.count % 2 == 0) refuse(in, "has an argument without a value");
    PUSH(in->memory, to->calls, line);
  } else if (is_statement(in, &line, "output", 2) || is_statement(in, &line, "saved", 2) ||
             is_statement(in, &line, "update", 2)) {
    PUSH(in->memory, to->outputs, line);
  } else {
    refuse(in, "is no statement");
  }
}

const aten_graph *aten_parse(arena *memory, const char *source) {
  aten_graph *made = NEW(memory, aten_graph);
  reader in = {memory, source, 1};
  if (strcmp(read_word(&in), "aten") != 0) refuse(&in, "must be \"aten\" and a version");
  aten_terms version = read_terms(&in, 0);
  if (version.count != 1 || aten_term_integer(version.items) != FORMAT_VERSION) {
    raise_error(TN_ERROR_UNSUPPORTED, "the graph is not of version %d", FORMAT_VERSION);
  }
  while (*in.at) {
    in.line++;
    aten_term line = {read_word(&in), .has_items = true};
    line.items = read_terms(&in, 0);
    if (*line.word || line.items.count > 0) add_statement(&in, made, line);
  }
  return made;
}
