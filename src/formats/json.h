/* JSON, through Jansson. It is opened when first needed, so that Tenter runs where it is missing.
 */
#ifndef TENTER_FORMATS_JSON_H
#define TENTER_FORMATS_JSON_H

#include <jansson.h>

#include "base/arena.h"

/* X(name without "json_") */
#define JANSSON_FUNCTIONS(X) \
  X(array_get)               \
  X(array_size)              \
  X(delete)                  \
  X(dumpb)                   \
  X(integer_value)           \
  X(loadb)                   \
  X(object_get)              \
  X(object_iter)             \
  X(object_iter_key)         \
  X(object_iter_next)        \
  X(object_iter_value)       \
  X(real_value)              \
  X(string)                  \
  X(string_value)

typedef struct jansson {
#define X(name) __typeof__(json_##name) *name;
  JANSSON_FUNCTIONS(X)
#undef X
  arena *memory; /* which owns the library's handle, and all that it makes */
} jansson;

/* Raises TN_ERROR_UNSUPPORTED, saying what to install, if the library is missing. */
const jansson *jansson_open(arena *memory);

/* An object or array in which no key repeats. A byte-order mark is skipped. Raises TN_ERROR_FILE,
 * naming the text as `what`. */
json_t *jansson_parse(const jansson *json, const char *bytes, size_t size_bytes, const char *what);

/* The same, as Python reads a file of settings: keys may repeat, and every number is a real. */
json_t *jansson_parse_settings(const jansson *json, const char *bytes, size_t size_bytes,
                               const char *what);

/* `string` as a JSON literal. Raises TN_ERROR_ARGUMENT unless it is UTF-8. */
const char *jansson_quote(const jansson *json, const char *string);

#endif
