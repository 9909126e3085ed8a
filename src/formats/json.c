#include "formats/json.h"

#include <string.h>

#include "base/text.h"
#include "formats/optional.h"

const jansson *jansson_open(arena *memory) {
  jansson *json = NEW(memory, jansson);
  json->memory = memory;
  optional_library library =
      optional_open(memory, "libjansson.so.4", "Jansson 2.11", "libjansson4");
#define X(name) optional_find(&library, "json_" #name, (void *)&json->name);
  JANSSON_FUNCTIONS(X)
#undef X
  return json;
}

typedef struct owned_value {
  const jansson *json;
  json_t *value;
} owned_value;

static void delete_value(void *object) {
  const owned_value *owned = object;
  if (owned->value) owned->json->delete (owned->value);
}

/* A place for a value that goes with the arena. */
static json_t **new_place(const jansson *json) {
  owned_value *owned = NEW(json->memory, owned_value);
  owned->json = json;
  arena_defer(json->memory, delete_value, owned);
  return &owned->value;
}

static json_t *parse(const jansson *json, const char *bytes, size_t size_bytes, const char *what,
                     size_t flags) {
  json_t **value = new_place(json);
  json_error_t error = {0};
  size_t mark_bytes = size_bytes >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  *value = json->loadb(bytes + mark_bytes, size_bytes - mark_bytes, flags, &error);
  if (*value) return *value;
  raise_error(TN_ERROR_FILE, "%s is not valid JSON, at its byte %d: %s", what, error.position,
              quoted_string(json->memory, error.text));
}

json_t *jansson_parse(const jansson *json, const char *bytes, size_t size_bytes, const char *what) {
  return parse(json, bytes, size_bytes, what, JSON_REJECT_DUPLICATES);
}

json_t *jansson_parse_settings(const jansson *json, const char *bytes, size_t size_bytes,
                               const char *what) {
  return parse(json, bytes, size_bytes, what, JSON_DECODE_INT_AS_REAL);
}

const char *jansson_quote(const jansson *json, const char *string) {
  json_t **value = new_place(json);
  *value = json->string(string);
  if (!*value) {
    raise_error(TN_ERROR_ARGUMENT, "%s is not UTF-8", quoted_string(json->memory, string));
  }
  size_t length = json->dumpb(*value, NULL, 0, JSON_ENCODE_ANY);
  char *literal = NEW_ARRAY(json->memory, char, length + 1);
  json->dumpb(*value, literal, length, JSON_ENCODE_ANY);
  return literal;
}
