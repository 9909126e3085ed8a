/* Opening, describing and importing a model that is written out here, field by field. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "graph/views.h"
#include "onnx/onnx.h"
#include "support/harness.h"

/* ---- Writing */

typedef struct message {
  uint8_t bytes[1024];
  size_t length;
} message;

static void put_varint(message *to, uint64_t value) {
  for (; value >= 0x80; value >>= 7) to->bytes[to->length++] = (uint8_t)(value | 0x80);
  to->bytes[to->length++] = (uint8_t)value;
}

static void put_integer(message *to, uint64_t field, int64_t value) {
  put_varint(to, field << 3);
  put_varint(to, (uint64_t)value);
}

static void put_bytes(message *to, uint64_t field, const void *bytes, size_t length) {
  put_varint(to, field << 3 | 2);
  put_varint(to, length);
  memcpy(to->bytes + to->length, bytes, length);
  to->length += length;
}

static void put_string(message *to, uint64_t field, const char *string) {
  put_bytes(to, field, string, strlen(string));
}

static void put_message(message *to, uint64_t field, message inner) {
  put_bytes(to, field, inner.bytes, inner.length);
}

static message wrapped(uint64_t field, message inner) {
  message outer = {0};
  put_message(&outer, field, inner);
  return outer;
}

/* f32 [first_axis, 2], where an empty name leaves the axis unnamed. */
static message matrix_port(const char *name, const char *first_axis) {
  message rows = {0};
  message columns = {0};
  put_string(&rows, 2, first_axis);
  put_integer(&columns, 1, 2);
  message dims = wrapped(1, rows);
  put_message(&dims, 1, columns);
  message tensor_type = wrapped(2, dims);
  put_integer(&tensor_type, 1, 1);
  message declared = wrapped(2, wrapped(1, tensor_type));
  put_string(&declared, 1, name);
  return declared;
}

static message operation(const char *kind, const char *left, const char *right,
                         const char *result) {
  message written = {0};
  put_string(&written, 1, left);
  put_string(&written, 1, right);
  put_string(&written, 2, result);
  put_string(&written, 4, kind);
  return written;
}

static const float weight_values[] = {1, 2, 3, 4};

/* y = reshape(x w + z, [-1]), with the nodes in reverse. `weights` has the data of w. */
static message model_with(message weights) {
  put_integer(&weights, 1, 2);
  put_integer(&weights, 1, 2);
  put_integer(&weights, 2, 1);
  put_string(&weights, 8, "w");
  message flat = {0};
  put_integer(&flat, 1, 1);
  put_integer(&flat, 2, 7);
  put_integer(&flat, 7, -1);
  put_string(&flat, 8, "flat");
  message body = wrapped(1, operation("Reshape", "sum", "flat", "y"));
  put_message(&body, 1, operation("Add", "product", "z", "sum"));
  put_message(&body, 1, operation("MatMul", "x", "w", "product"));
  put_message(&body, 5, weights);
  put_message(&body, 5, flat);
  put_message(&body, 11, matrix_port("x", "batch"));
  put_message(&body, 11, matrix_port("z", ""));
  put_message(&body, 12, matrix_port("y", "stale"));
  message opset = {0};
  put_integer(&opset, 2, 18);
  message model = {0};
  put_integer(&model, 1, 10);
  put_message(&model, 7, body);
  put_message(&model, 8, opset);
  return model;
}

static message sample_model(void) {
  message weights = {0};
  put_bytes(&weights, 9, weight_values, sizeof weight_values);
  return model_with(weights);
}

static message external_model(void) {
  message entry = {0};
  put_string(&entry, 1, "location");
  put_string(&entry, 2, "weights.bin");
  message weights = wrapped(13, entry);
  put_integer(&weights, 14, 1);
  return model_with(weights);
}

static const onnx_model *open_message(arena *memory, message content) {
  return onnx_open_memory(memory, content.bytes, content.length, "sample");
}

static const char *write_file(arena *memory, const char *folder, const char *name,
                              const void *bytes, size_t size_bytes) {
  const char *path = format_string(memory, "%s/%s", folder, name);
  FILE *file = fopen(path, "wb");
  assert_non_null(file);
  assert_int_equal(fwrite(bytes, 1, size_bytes, file), size_bytes);
  assert_int_equal(fclose(file), 0);
  return path;
}

/* The files are gone again by the time that this returns. */
static const onnx_model *open_external(arena *memory, const float values[4]) {
  char folder[] = "/tmp/tenter-XXXXXX";
  assert_non_null(mkdtemp(folder));
  message content = external_model();
  const char *data = write_file(memory, folder, "weights.bin", values, 4 * sizeof *values);
  const char *path = write_file(memory, folder, "model.onnx", content.bytes, content.length);
  const onnx_model *model = onnx_open(memory, path, WEIGHTS_MAPPED);
  assert_int_equal(unlink(data) | unlink(path) | rmdir(folder), 0);
  return model;
}

static const weight *weight_of(const onnx_model *model, arena *memory) {
  function imported = onnx_import(model, (interval[]){{1, 1}, {1, 1}}, memory);
  return beneath_views(imported.outputs.items[0].value)->inputs[0]->inputs[1]->as.weight;
}

/* ---- Tests */

static void a_model_describes_itself(arena *memory) {
  const onnx_description *about = onnx_describe(open_message(memory, sample_model()));
  assert_int_equal(about->opset, 18);
  assert_int_equal(about->operators.count, 3);
  assert_int_equal(about->weight_bytes, sizeof weight_values + sizeof(int64_t));
  assert_int_equal(about->unsupported.count, 0);
  assert_int_equal(about->sizes.count, 2);
  assert_string_equal(about->sizes.items[0], "batch");
  assert_string_equal(about->sizes.items[1], "z_0");
  assert_int_equal(about->inputs.items[1].axes[0].size_number, 1);
  assert_int_equal(about->inputs.items[1].axes[1].length, 2);
}

static void fixing_sizes_keeps_their_numbers_and_leaves_no_requirement(arena *memory) {
  const onnx_model *model = open_message(memory, sample_model());
  function general = onnx_import(model, onnx_size_bounds(model, (dim_ranges){0}, memory), memory);
  assert_int_equal(general.graph->requirements.count, 1);
  assert_ptr_equal(node_dim(general.outputs.items[0].value, 0),
                   expr_times(general.graph->sizes.items[0], 2));
  function fixed = onnx_import(model, (interval[]){{5, 5}, {1, 1}}, memory);
  assert_int_equal(fixed.graph->requirements.count, 0);
  assert_int_equal(fixed.graph->sizes.count, 2);
  const node *result = fixed.outputs.items[0].value;
  assert_true(expr_is(node_dim(result, 0), 10));
  assert_memory_equal(weight_of(model, memory)->bytes, weight_values, sizeof weight_values);
}

static void each_model_has_its_own_external_data(arena *memory) {
  const float values[2][4] = {{1, 1, 1, 1}, {2, 2, 2, 2}};
  const onnx_model *models[] = {open_external(memory, values[0]), open_external(memory, values[1])};
  for (int i = 0; i < COUNT_OF(models); i++) {
    const weight *found = weight_of(models[i], memory);
    assert_true(found->is_mapped);
    assert_memory_equal(found->bytes, values[i], sizeof values[i]);
    assert_int_equal(onnx_files(models[i]).count, 2);
  }
}

static void bound_an_unknown_size(void *memory) {
  dim_ranges dims = {&(dim_range){"rows", {1, 4}}, 1, 1};
  onnx_size_bounds(open_message(memory, sample_model()), dims, memory);
}

static void an_unknown_size_lists_the_right_ones(arena *memory) {
  assert_raises(bound_an_unknown_size, memory, TN_ERROR_ARGUMENT, "it has \"batch\", \"z_0\"");
}

typedef struct trial {
  arena *memory;
  message content;
} trial;

static void open_and_import(void *state) {
  trial *tried = state;
  const onnx_model *model = open_message(tried->memory, tried->content);
  const interval *bounds = onnx_size_bounds(model, (dim_ranges){0}, tried->memory);
  function imported = onnx_import(model, bounds, tried->memory);
  function_verify(&imported);
}

static tn_status status_of(arena *memory, message content) {
  trial tried = {arena_create_child(memory), content};
  failure caught;
  attempt(open_and_import, &tried, &caught);
  arena_destroy(tried.memory);
  return caught.status;
}

static void a_model_in_memory_has_no_external_data(arena *memory) {
  assert_raises(open_and_import, &(trial){memory, external_model()}, TN_ERROR_FILE,
                "load it by its path");
}

static void every_cut_is_refused(arena *memory) {
  message content = sample_model();
  while (content.length-- > 0) assert_int_equal(status_of(memory, content), TN_ERROR_FILE);
}

static void damage_is_never_an_internal_error(arena *memory) {
  uint64_t seed = 1;
  int imported = 0;
  for (int round = 0; round < 5000; round++) {
    message content = sample_model();
    for (int64_t left = random_between(&seed, 1, 3); left > 0; left--) {
      content.bytes[random_bits(&seed) % content.length] = (uint8_t)random_bits(&seed);
    }
    tn_status status = status_of(memory, content);
    assert_int_not_equal(status, TN_ERROR_INTERNAL);
    imported += status == TN_OK;
  }
  assert_true(imported > 0);
}

static void deep_nesting_is_refused(arena *memory) {
  message body = {0};
  for (int depth = 0; depth < 70; depth++) body = wrapped(1, wrapped(5, wrapped(6, body)));
  assert_raises(open_and_import, &(trial){memory, wrapped(7, body)}, TN_ERROR_UNSUPPORTED,
                "nest at most 64 deep");
}

TEST_MAIN(TEST(a_model_describes_itself),
          TEST(fixing_sizes_keeps_their_numbers_and_leaves_no_requirement),
          TEST(an_unknown_size_lists_the_right_ones), TEST(each_model_has_its_own_external_data),
          TEST(a_model_in_memory_has_no_external_data), TEST(every_cut_is_refused),
          TEST(damage_is_never_an_internal_error), TEST(deep_nesting_is_refused))
