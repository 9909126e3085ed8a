/* Settings in a JSON file, read by type. A field that is missing or null has no value, and neither
 * has any field within it. A value of the wrong type raises, with the names of its file and key. */
#ifndef TENTER_FORMATS_FIELDS_H
#define TENTER_FORMATS_FIELDS_H

#include "formats/json.h"

typedef struct field {
  const jansson *json;
  json_t *value; /* or NULL */
  const char *file, *key;
  void *place; /* within its object, while that is being gone through */
} field;

/* The whole of a file, which has no value if it is not there. It lasts as `memory` does. */
field field_read(arena *memory, const char *folder, const char *name);

field field_member(field object, const char *key);
field field_item(field array, size_t index);
size_t field_length(field array); /* 0 for anything but an array */

/* `key` is NULL past the last member. */
field field_first(field object);
field field_next(field object, field member);

double field_number(field of, double fallback);
bool field_flag(field of, bool fallback);
const char *field_string(field of, const char *fallback);

/* Whether it is that string. */
bool field_is(field of, const char *string);

#endif
