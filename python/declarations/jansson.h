/* The part of Jansson 2 that Tenter uses, for a `pip install` where its header is not present. */
#ifndef TENTER_DECLARATIONS_JANSSON_H
#define TENTER_DECLARATIONS_JANSSON_H

#include <stddef.h>

enum {
  JSON_OBJECT = 0,
  JSON_ARRAY = 1,
  JSON_STRING,
  JSON_INTEGER,
  JSON_REAL,
  JSON_TRUE,
  JSON_FALSE,
  JSON_NULL
};
enum { JSON_REJECT_DUPLICATES = 0x1, JSON_DECODE_INT_AS_REAL = 0x8, JSON_ENCODE_ANY = 0x200 };

typedef struct json_t {
  int type;
  size_t references;
} json_t;

typedef struct json_error_t {
  int line, column, position;
  char source[80], text[160];
} json_error_t;

#define JSON_IS(value, wanted) ((value) && (value)->type == (wanted))
#define json_is_object(value) JSON_IS(value, JSON_OBJECT)
#define json_is_array(value) JSON_IS(value, JSON_ARRAY)
#define json_is_integer(value) JSON_IS(value, JSON_INTEGER)
#define json_is_string(value) JSON_IS(value, JSON_STRING)
#define json_is_real(value) JSON_IS(value, JSON_REAL)
#define json_is_true(value) JSON_IS(value, JSON_TRUE)
#define json_is_false(value) JSON_IS(value, JSON_FALSE)
#define json_is_null(value) JSON_IS(value, JSON_NULL)

json_t *json_loadb(const char *bytes, size_t size_bytes, size_t flags, json_error_t *error);
size_t json_dumpb(const json_t *value, char *room, size_t size_bytes, size_t flags);
void json_delete(json_t *value);
json_t *json_string(const char *string);
const char *json_string_value(const json_t *string);
long long json_integer_value(const json_t *integer);
double json_real_value(const json_t *real);
size_t json_array_size(const json_t *array);
json_t *json_array_get(const json_t *array, size_t index);
json_t *json_object_get(const json_t *object, const char *key);
void *json_object_iter(json_t *object);
void *json_object_iter_next(json_t *object, void *place);
const char *json_object_iter_key(void *place);
json_t *json_object_iter_value(void *place);

#endif
