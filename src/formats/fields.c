#include "formats/fields.h"

#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

/* Parsed, a file takes some ten times its size. The largest tokenisers have about 35 MB. */
enum { LARGEST_FILE_BYTES = 128 << 20 };

field field_read(arena *memory, const char *folder, const char *name) {
  const char *path = format_string(memory, "%s/%s", folder, name);
  if (access(path, F_OK) != 0) return (field){.file = name, .key = name};
  const jansson *json = jansson_open(memory);
  arena *while_read = arena_create_child(memory);
  tn_text content = load_file(while_read, path, name, true);
  if (content.size_bytes > LARGEST_FILE_BYTES) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s has %zu bytes, and may have %d", name, content.size_bytes,
                LARGEST_FILE_BYTES);
  }
  json_t *value = jansson_parse_settings(json, content.bytes, content.size_bytes, name);
  arena_destroy(while_read);
  return (field){json, value, name, .key = "its content"};
}

static _Noreturn void refuse(field of, const char *type) {
  raise_error(TN_ERROR_FILE, "%s: %s should be %s", of.file,
              printable_string(of.json->memory, of.key), type);
}

static field inner(field outer, json_t *value, const char *key) {
  return (field){outer.json, json_is_null(value) ? NULL : value, outer.file, .key = key};
}

field field_member(field object, const char *key) {
  if (object.value && !json_is_object(object.value)) refuse(object, "an object");
  return inner(object, object.value ? object.json->object_get(object.value, key) : NULL, key);
}

size_t field_length(field array) {
  return json_is_array(array.value) ? array.json->array_size(array.value) : 0;
}

field field_item(field array, size_t index) {
  if (array.value && !json_is_array(array.value)) refuse(array, "a list");
  return inner(array, array.value ? array.json->array_get(array.value, index) : NULL, array.key);
}

static field member_at(field object, void *place) {
  if (!place) return (field){0};
  field member =
      inner(object, object.json->object_iter_value(place), object.json->object_iter_key(place));
  member.place = place;
  return member;
}

field field_first(field object) {
  if (!object.value) return (field){0};
  if (!json_is_object(object.value)) refuse(object, "an object");
  return member_at(object, object.json->object_iter(object.value));
}

field field_next(field object, field member) {
  return member_at(object, object.json->object_iter_next(object.value, member.place));
}

double field_number(field of, double fallback) {
  if (of.value && !json_is_real(of.value)) refuse(of, "a number");
  return of.value ? of.json->real_value(of.value) : fallback;
}

bool field_flag(field of, bool fallback) {
  if (!of.value) return fallback;
  if (!json_is_true(of.value) && !json_is_false(of.value)) refuse(of, "true or false");
  return json_is_true(of.value);
}

const char *field_string(field of, const char *fallback) {
  if (of.value && !json_is_string(of.value)) refuse(of, "a string");
  return of.value ? of.json->string_value(of.value) : fallback;
}

bool field_is(field of, const char *string) {
  return json_is_string(of.value) && strcmp(of.json->string_value(of.value), string) == 0;
}
