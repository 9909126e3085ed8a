#include "support/sketch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

typedef LIST(char *) word_list;

static word_list split(arena *memory, const char *string, const char *separators) {
  word_list words = {0};
  char *rest = format_string(memory, "%s", string);
  for (char *word; (word = strsep(&rest, separators));) {
    if (*word) PUSH(memory, words, word);
  }
  return words;
}

/* ---- The wire format. Field numbers are those of onnx.proto. */

typedef struct message {
  arena *memory;
  byte_list bytes;
} message;

enum { ONNX_FLOAT = 1, ONNX_INT64 = 7 };

static void put_varint(message *out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) PUSH(out->memory, out->bytes, (value & 0x7f) | 0x80);
  PUSH(out->memory, out->bytes, value);
}

static void put_number(message *out, int field, int64_t value) {
  put_varint(out, (uint64_t)field << 3);
  put_varint(out, (uint64_t)value);
}

static void put_bytes(message *out, int field, const void *bytes, size_t size_bytes) {
  put_varint(out, (uint64_t)field << 3 | 2);
  put_varint(out, size_bytes);
  for (size_t at = 0; at < size_bytes; at++) {
    PUSH(out->memory, out->bytes, ((const unsigned char *)bytes)[at]);
  }
}

static void put_string(message *out, int field, const char *string) {
  put_bytes(out, field, string, strlen(string));
}

static void put_message(message *out, int field, message inner) {
  put_bytes(out, field, inner.bytes.items, (size_t)inner.bytes.count);
}

static message value_info(arena *memory, word_list words) {
  message dims = {.memory = memory}, tensor = dims, type = dims, info = dims;
  for (int n = 3; n < words.count; n++) {
    message dim = {.memory = memory};
    char *end;
    int64_t length = strtoll(words.items[n], &end, 10);
    *end ? put_string(&dim, 2, words.items[n]) : put_number(&dim, 1, length);
    put_message(&dims, 1, dim);
  }
  put_number(&tensor, 1, strcmp(words.items[2], "i64") == 0 ? ONNX_INT64 : ONNX_FLOAT);
  put_message(&tensor, 2, dims);
  put_message(&type, 1, tensor);
  put_string(&info, 1, words.items[1]);
  put_message(&info, 2, type);
  return info;
}

static message initializer(arena *memory, word_list words, bool is_external) {
  message tensor = {.memory = memory}, location = tensor;
  int n = is_external ? 3 : 2;
  for (; n < words.count && strcmp(words.items[n], "=") != 0; n++) {
    put_number(&tensor, 1, strtoll(words.items[n], NULL, 10));
  }
  put_number(&tensor, 2, ONNX_FLOAT);
  put_string(&tensor, 8, words.items[1]);
  if (is_external) {
    put_string(&location, 1, "location");
    put_string(&location, 2, words.items[2]);
    put_message(&tensor, 13, location);
    put_number(&tensor, 14, 1);
    return tensor;
  }
  LIST(float) values = {0};
  while (++n < words.count) PUSH(memory, values, strtof(words.items[n], NULL));
  put_bytes(&tensor, 9, values.items, values.count * sizeof(float));
  return tensor;
}

static message operation(arena *memory, word_list words) {
  message step = {.memory = memory};
  for (int n = 3; n < words.count; n++) put_string(&step, 1, words.items[n]);
  put_string(&step, 2, words.items[0]);
  put_string(&step, 3, words.items[0]);
  put_string(&step, 4, words.items[2]);
  return step;
}

byte_list sketch_bytes(arena *memory, const char *sketch) {
  message body = {.memory = memory}, opset = body, model = body;
  word_list lines = split(memory, sketch, "\n");
  FOR_EACH (line, lines) {
    word_list words = split(memory, *line, " ");
    ENSURE(words.count >= 3);
    const char *kind = words.items[0];
    if (strcmp(words.items[1], "=") == 0) {
      put_message(&body, 1, operation(memory, words));
    } else if (strcmp(kind, "input") == 0 || strcmp(kind, "output") == 0) {
      put_message(&body, strcmp(kind, "input") == 0 ? 11 : 12, value_info(memory, words));
    } else {
      put_message(&body, 5, initializer(memory, words, strcmp(kind, "external") == 0));
    }
  }
  put_number(&model, 1, 8);
  put_message(&model, 7, body);
  put_number(&opset, 2, 17);
  put_message(&model, 8, opset);
  return model.bytes;
}

/* ---- Files */

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static void remove_tree(void *folder) {
  nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *sketch_folder(arena *memory) {
  char *folder = format_string(memory, "/tmp/tenter-test-XXXXXX");
  assert_non_null(mkdtemp(folder));
  arena_defer(memory, remove_tree, folder);
  return folder;
}

const char *sketch_file(arena *memory, const char *folder, const char *name, const void *bytes,
                        size_t size_bytes) {
  const char *path = format_string(memory, "%s/%s", folder, name);
  FILE *file = fopen(path, "wb");
  ENSURE(file);
  assert_int_equal(fwrite(bytes, 1, size_bytes, file), size_bytes);
  assert_int_equal(fclose(file), 0);
  return path;
}

/* ---- The API's objects */

static void free_context(void *context) {
  tn_context_free(context);
}

static void free_model(void *model) {
  tn_model_free(model);
}

static void free_runner(void *runner) {
  tn_runner_free(runner);
}

tn_context *sketch_context(arena *memory, const char *settings) {
  tn_context *context = tn_context_create();
  arena_defer(memory, free_context, context);
  assert_int_equal(tn_set_option(context, "cache_dir", sketch_folder(memory)), TN_OK);
  word_list words = split(memory, settings, " ");
  for (int n = 0; n + 1 < words.count; n += 2) {
    assert_int_equal(tn_set_option(context, words.items[n], words.items[n + 1]), TN_OK);
  }
  return context;
}

static tn_model *kept(arena *memory, const tn_context *context, tn_model *model) {
  if (!model) fail_msg("%s", tn_error_message(context));
  arena_defer(memory, free_model, model);
  return model;
}

tn_model *sketch_model(arena *memory, tn_context *context, const char *sketch) {
  byte_list bytes = sketch_bytes(memory, sketch);
  tn_model *model;
  tn_model_load_memory(context, bytes.items, (size_t)bytes.count, &model);
  return kept(memory, context, model);
}

tn_model *sketch_load(arena *memory, tn_context *context, const char *path) {
  tn_model *model;
  tn_model_load(context, path, &model);
  return kept(memory, context, model);
}

tn_runner *sketch_runner(arena *memory, tn_model *model) {
  tn_runner *runner = tn_runner_create(model);
  assert_non_null(runner);
  arena_defer(memory, free_runner, runner);
  return runner;
}

void assert_runner_ok(const tn_runner *runner, tn_status status) {
  if (status != TN_OK) fail_msg("%s", tn_runner_error_message(runner));
}

void assert_runner_error(const tn_runner *runner, tn_status status, tn_status expected,
                         const char *part) {
  assert_contains(tn_runner_error_message(runner), part);
  assert_int_equal(status, expected);
}

void assert_run_gives(tn_runner *runner, const float *expected, int count) {
  assert_runner_ok(runner, tn_runner_run(runner));
  const tn_array *output = tn_runner_output(runner, 0);
  assert_int_equal(tn_array_count(output), count);
  for (int n = 0; n < count; n++) {
    double value = tn_array_element(output, n);
    if (value != expected[n]) fail_msg("element %d is %g, not %g", n, value, expected[n]);
  }
}
