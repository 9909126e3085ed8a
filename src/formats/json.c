#include "formats/json.h"

#include <dlfcn.h>
#include <string.h>

#include "base/text.h"

static const char library_name[] = "libjansson.so.4";

static void close_library(void *handle) {
  dlclose(handle);
}

static void find_function(void *handle, const char *name, void *pointer) {
  void *function = handle ? dlsym(handle, name) : NULL;
  if (!function) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "this needs Jansson 2.11 or later (%s); install the package libjansson4",
                library_name);
  }
  memcpy(pointer, (const void *)&function, sizeof function);
}

const jansson *jansson_open(arena *memory) {
  jansson *json = NEW(memory, jansson);
  json->memory = memory;
  void *handle = dlopen(library_name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (handle) arena_defer(memory, close_library, handle);
#define X(name) find_function(handle, "json_" #name, (void *)&json->name);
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

json_t *jansson_parse(const jansson *json, const char *bytes, size_t size_bytes, const char *what) {
  json_t **value = new_place(json);
  json_error_t error = {0};
  *value = json->loadb(bytes, size_bytes, JSON_REJECT_DUPLICATES, &error);
  if (*value) return *value;
  raise_error(TN_ERROR_FILE, "%s is not valid JSON, at its byte %d: %s", what, error.position,
              quoted_string(json->memory, error.text));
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
