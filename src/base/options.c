/* Reads options from text. Letters and digits here are ASCII ones, whatever the locale says. */
#include "base/options.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 32, LARGEST_COUNT = INT32_MAX };

/* A value on its way into the options. */
typedef struct assignment {
  arena *memory;
  const char *name, *choices, *value;
} assignment;

/* Names and choices ignore letter case, and take `-` for `_`. */
static int folded(char letter) {
  return letter == '-' ? '_' : letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool spells(const char *written, const char *word, size_t length) {
  for (size_t at = 0; at < length; at++) {
    if (folded(written[at]) != word[at]) return false;
  }
  return written[length] == '\0';
}

/* The place of `written` in "a|b|c", or -1. */
static int place_among(const char *written, const char *choices) {
  for (int place = 0; *choices; place++) {
    size_t length = strcspn(choices, "|");
    if (spells(written, choices, length)) return place;
    choices += length + (choices[length] == '|');
  }
  return -1;
}

static _Noreturn void refuse(const assignment *given, const char *expected) {
  raise_error(TN_ERROR_ARGUMENT, "option %s cannot be %s; it takes %s", given->name,
              quoted_string(given->memory, given->value), expected);
}

/* Reads digits and moves past them. Returns -1 if there are none, or if they overflow. */
static int64_t read_digits(const char **cursor) {
  int64_t value = -1;
  for (; **cursor >= '0' && **cursor <= '9'; ++*cursor) {
    if (__builtin_mul_overflow(larger(value, 0), 10, &value) ||
        __builtin_add_overflow(value, **cursor - '0', &value)) {
      return -1;
    }
  }
  return value;
}

static int read_choice(const assignment *given) {
  int place = place_among(given->value, given->choices);
  if (place < 0) refuse(given, given->choices);
  return place;
}

static bool read_switch(const assignment *given) {
  if (place_among(given->value, "on|true|yes|1") >= 0) return true;
  if (place_among(given->value, "off|false|no|0") >= 0) return false;
  refuse(given, given->choices);
}

bool read_on_or_off(arena *memory, const char *name, const char *value) {
  return read_switch(&(assignment){memory, name, "on|off", value});
}

static int64_t read_count(const assignment *given) {
  const char *cursor = given->value;
  int64_t count = read_digits(&cursor);
  if (count < 0 || count > LARGEST_COUNT || *cursor) {
    refuse(given, format_string(given->memory, "a whole number from 0 to %d", LARGEST_COUNT));
  }
  return count;
}

/* An empty one is NaN. */
static double read_real(const assignment *given) {
  if (!*given->value) return NAN;
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) raise_error(TN_ERROR_MEMORY, "out of memory");
  char *end;
  double real = strtod_l(given->value, &end, plain);
  freelocale(plain);
  if (*end || !isfinite(real) || real < 0) refuse(given, "a number from 0 up, such as 1e-3");
  return real;
}

static const char *copy_string(arena *memory, const char *string) {
  return arena_copy(memory, string, strlen(string) + 1);
}

/* Reads "N", "MIN:MAX" or "MIN:", up to a comma or the end. Returns where it stopped, or NULL. */
static const char *read_bounds(const char *cursor, interval *bounds) {
  bounds->min = bounds->max = read_digits(&cursor);
  if (*cursor == ':') {
    cursor++;
    bounds->max = *cursor == ',' || !*cursor ? INT64_MAX : read_digits(&cursor);
  }
  bool is_sound = bounds->min >= 0 && bounds->min <= bounds->max && bounds->min < INT64_MAX;
  return is_sound && (*cursor == ',' || !*cursor) ? cursor : NULL;
}

/* Adds to the earlier ranges, where a name's latest range wins; an empty value clears them.
 * Exporters put commas in names, so a name runs up to its `=`. */
static dim_ranges read_dims(const assignment *given, dim_ranges earlier) {
  dim_ranges ranges = {0};
  if (!*given->value) return ranges;
  FOR_EACH (range, earlier) PUSH(given->memory, ranges, *range);
  for (const char *cursor = given->value; *cursor; cursor += *cursor == ',') {
    size_t length = strcspn(cursor, "=");
    char *name = memcpy(NEW_ARRAY(given->memory, char, length + 1), cursor, length);
    dim_range added = {.name = name};
    cursor = length && cursor[length] ? read_bounds(cursor + length + 1, &added.bounds) : NULL;
    if (!cursor) refuse(given, "NAME=N or NAME=MIN:MAX, where MIN is at most MAX");
    int place = 0;
    while (place < ranges.count && strcmp(ranges.items[place].name, name) != 0) place++;
    if (place == ranges.count) PUSH(given->memory, ranges, added);
    ranges.items[place] = added;
  }
  return ranges;
}

/* How many letters must be put in, taken out or changed to turn `written` into `name`. */
static int edit_distance(const char *written, const char *name) {
  int length = (int)strlen(name);
  int row[LONGEST_NAME + 1];
  for (int at = 0; at <= length; at++) row[at] = at;
  for (int count = 0; written[count] && count < 2 * LONGEST_NAME; count++) {
    int diagonal = row[0]++;
    for (int at = 1; at <= length; at++) {
      int changed = diagonal + (folded(written[count]) != name[at - 1]);
      diagonal = row[at];
      row[at] = (int)smaller(changed, smaller(row[at - 1], row[at]) + 1);
    }
  }
  return row[length];
}

static const struct {
  char name[LONGEST_NAME];
  const char *fallback;
} known[] = {
#define X(name, kind, type, choices, fallback, help) {#name, fallback},
    OPTIONS(X)
#undef X
};

_Static_assert(COUNT_OF(known) <= 64, "options.given has a bit for each");

const char *option_resembling(const char *written) {
  const char *nearest = known[0].name;
  for (int n = 0; n < COUNT_OF(known); n++) {
    const char *name = known[n].name;
    if (edit_distance(written, name) < edit_distance(written, nearest)) nearest = name;
  }
  return 2 * edit_distance(written, nearest) <= (int)strlen(nearest) ? nearest : NULL;
}

static _Noreturn void refuse_name(arena *memory, const char *written) {
  const char *quoted = quoted_string(memory, written), *nearest = option_resembling(written);
  if (nearest) {
    raise_error(TN_ERROR_ARGUMENT, "there is no option %s; did you mean %s?", quoted, nearest);
  }
  text all = {.memory = memory};
  for (int n = 0; n < COUNT_OF(known); n++) text_print(&all, "%s%s", n ? ", " : "", known[n].name);
  raise_error(TN_ERROR_ARGUMENT, "there is no option %s; the options are %s", quoted,
              text_string(&all));
}

/* 0 for a name that is no option's. */
static uint64_t bit_of(const char *name) {
  for (int n = 0; n < COUNT_OF(known); n++) {
    if (spells(name, known[n].name, strlen(known[n].name))) return UINT64_C(1) << n;
  }
  return 0;
}

bool option_is_given(const options *settings, const char *name) {
  return settings->given & bit_of(name);
}

#define READ_CHOICE(type, given, earlier) (type) read_choice(given)
#define READ_SWITCH(type, given, earlier) read_switch(given)
#define READ_COUNT(type, given, earlier) read_count(given)
#define READ_REAL(type, given, earlier) read_real(given)
#define READ_TEXT(type, given, earlier) copy_string((given)->memory, (given)->value)
#define READ_DIMS(type, given, earlier) read_dims(given, earlier)

void options_set(options *settings, arena *memory, const char *name, const char *value) {
#define X(field, kind, type, choices, fallback, help)             \
  if (spells(name, #field, sizeof #field - 1)) {                  \
    const assignment given = {memory, #field, choices, value};    \
    settings->field = READ_##kind(type, &given, settings->field); \
    settings->given |= bit_of(name);                              \
    return;                                                       \
  }
  OPTIONS(X)
#undef X
  refuse_name(memory, name);
}

options options_default(arena *memory) {
  options settings = {.warnings = ""};
  for (int n = 0; n < COUNT_OF(known); n++) {
    options_set(&settings, memory, known[n].name, known[n].fallback);
  }
  settings.given = 0;
  return settings;
}

/* ---- Printing */

static void print_choice(text *out, const char *choices, int place) {
  for (; place > 0; place--) choices = strchr(choices, '|') + 1;
  text_print(out, "%.*s", (int)strcspn(choices, "|"), choices);
}

static void print_real(text *out, double real) {
  if (!isnan(real)) text_real(out, real, false);
}

static void print_dims(text *out, dim_ranges ranges) {
  FOR_EACH (range, ranges) {
    text_print(out, "%s%s=%" PRId64 ":", range == ranges.items ? "" : ",", range->name,
               range->bounds.min);
    if (range->bounds.max < INT64_MAX) text_print(out, "%" PRId64, range->bounds.max);
  }
}

#define PRINT_CHOICE(out, choices, value) print_choice(out, choices, (int)(value))
#define PRINT_SWITCH(out, choices, value) print_choice(out, choices, !(value))
#define PRINT_COUNT(out, choices, value) text_print(out, "%" PRId64, value)
#define PRINT_REAL(out, choices, value) print_real(out, value)
#define PRINT_TEXT(out, choices, value) text_append(out, value)
#define PRINT_DIMS(out, choices, value) print_dims(out, value)

void options_print(text *out, const options *settings, const char *name) {
  if (!bit_of(name)) refuse_name(out->memory, name);
#define X(field, kind, type, choices, fallback, help) \
  if (spells(name, #field, sizeof #field - 1)) PRINT_##kind(out, choices, settings->field);
  OPTIONS(X)
#undef X
}

/* ---- Copying */

static dim_ranges copy_dims(arena *memory, dim_ranges ranges) {
  dim_ranges copy = {0};
  FOR_EACH (range, ranges) {
    PUSH(memory, copy, (dim_range){copy_string(memory, range->name), range->bounds});
  }
  return copy;
}

#define COPY_CHOICE(memory, value) value
#define COPY_SWITCH(memory, value) value
#define COPY_COUNT(memory, value) value
#define COPY_REAL(memory, value) value
#define COPY_TEXT copy_string
#define COPY_DIMS copy_dims

options options_copy(const options *settings, arena *memory) {
  options copy = *settings;
  copy.warnings = copy_string(memory, settings->warnings);
#define X(field, kind, type, choices, fallback, help) \
  copy.field = COPY_##kind(memory, settings->field);
  OPTIONS(X)
#undef X
  return copy;
}
