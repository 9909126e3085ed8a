/* The interpreter against answers that can be worked out on paper. */
#include <math.h>
#include <sys/mman.h>

#include "graph/origin.h"
#include "support/small_graphs.h"

typedef struct numbers {
  int count;
  const double *items;
} numbers;
#define NUMBERS(...) ((numbers){COUNT_OF(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__}})

static const node *constant(grower *g, tn_dtype dtype, const char *dims, numbers values) {
  weight *data = NEW(g->graph->memory, weight);
  data->size_bytes = (size_t)values.count * tn_dtype_size(dtype);
  char *misaligned = NEW_ARRAY(g->graph->memory, char, data->size_bytes + 1) + 1;
  for (int i = 0; i < values.count; i++) {
    scalar_store(dtype, misaligned, i, scalar_of_real(dtype, values.items[i]));
  }
  data->bytes = misaligned;
  return node_weight(g->graph, data, dtype, shape_from(g, dims));
}
#define FLOATS(dims, ...) constant(g, TN_F32, dims, NUMBERS(__VA_ARGS__))

static const int64_t sizes[RANDOM_SIZE_COUNT] = {3, 0};

static const void *evaluate(const node *x, reference_request request) {
  function alone = {x->graph, .outputs = {&(port){"y", x}, 1, 1}};
  request.sizes = sizes;
  return reference_evaluate(&alone, &request, x->graph->memory)[0];
}

static void assert_numbers(const node *x, numbers expected) {
  const void *bytes = evaluate(x, (reference_request){0});
  assert_int_equal(expr_evaluate(node_element_count(x), sizes), expected.count);
  for (int i = 0; i < expected.count; i++) {
    double actual = scalar_as_real(x->dtype, scalar_load(x->dtype, bytes, i));
    double wanted = expected.items[i];
    if (actual == wanted || fabs(actual - wanted) < 1e-6 || (isnan(actual) && isnan(wanted)))
      continue;
    fail_msg("element %d of a %s is %g, not %g", i, node_name(x), actual, wanted);
  }
}
#define ASSERT_GIVES(x, ...) assert_numbers(x, NUMBERS(__VA_ARGS__))

static void views(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = FLOATS("2 3", 1, 2, 3, 4, 5, 6);
  const node *flat = node_reshape(permuted(x, "10"), shape_from(g, "6"));
  ASSERT_GIVES(flat, 1, 4, 2, 5, 3, 6);
  const node *back = node_slice(x, 1, graph_number(g->graph, 2), -2, graph_number(g->graph, 2));
  ASSERT_GIVES(back, 3, 1, 6, 4);
  ASSERT_GIVES(node_window(flat, 0, (window){2, 3, 2}), 1, 2, 5, 6);
  ASSERT_GIVES(node_expand(FLOATS("2 1", 7, 8), shape_from(g, "2 n")), 7, 7, 7, 8, 8, 8);
  const node *panels = node_barrier(FLOATS("2 2 2", 1, 2, 4, 5, 3, 0, 6, 0));
  ASSERT_GIVES(node_unpack(panels, 0, graph_number(g->graph, 3)), 1, 2, 3, 4, 5, 6);
  ASSERT_GIVES(node_iota(g->graph, shape_from(g, "n 2"), 0), 0, 0, 1, 1, 2, 2);
  ASSERT_GIVES(node_size(g->graph, g->graph->sizes.items[0], shape_from(g, "2")), 3, 3);
}

static void selections(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = FLOATS("2 2", 5, 6, 7, 8);
  const expr *one = graph_number(g->graph, 1);
  ASSERT_GIVES(node_pad(x, 1, graph_number(g->graph, 0), one, (scalar){.real = 2}), 5, 6, 2, 7, 8,
               2);
  const node *none = node_literal(g->graph, TN_F32, (scalar){0}, shape_from(g, "2 m"));
  ASSERT_GIVES(node_concat((const node *[]){FLOATS("2 1", 1, 2), none, x}, 3, 1), 1, 5, 6, 2, 7, 8);
  ASSERT_GIVES(node_gather(x, 0, constant(g, TN_I8, "1 2", NUMBERS(-1, 0))), 7, 6);
}

static void arithmetic_at_the_edges(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *a = constant(g, TN_I32, "3", NUMBERS(-7, 5, INT32_MIN));
  const node *b = constant(g, TN_I32, "3", NUMBERS(3, 0, -1));
  ASSERT_GIVES(node_binary(ALU_DIV, a, b), -2, 0, INT32_MIN);
  ASSERT_GIVES(node_binary(ALU_REM, a, b), -1, 0, 0);
  ASSERT_GIVES(node_cast(FLOATS("4", -1.5, 300, NAN, 2.9), TN_U8), 0, 255, 0, 2);
  ASSERT_GIVES(node_bitcast(FLOATS("1", 1), TN_U32), 0x3f800000);
  const node *x = FLOATS("2", 1, -1);
  ASSERT_GIVES(node_where(node_binary(ALU_LT, node_like(x, 0), x), x, node_like(x, NAN)), 1, NAN);
}

static void reductions(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = FLOATS("2 2 2", 1, 2, 3, 4, 5, 6, 7, 8);
  ASSERT_GIVES(node_reduce(x, ALU_ADD, AXIS(0) | AXIS(2)), 14, 22);
  ASSERT_GIVES(node_scan(x, ALU_MUL, 1), 1, 2, 3, 8, 5, 6, 35, 48);
  ASSERT_GIVES(node_reduce(FLOATS("2", 1, NAN), ALU_MAX, AXIS(0)), NAN);
  ASSERT_GIVES(node_reduce(FLOATS("2", NAN, 1), ALU_MIN, AXIS(0)), NAN);
  const node *none = node_literal(g->graph, TN_F32, (scalar){.real = 1}, shape_from(g, "m"));
  ASSERT_GIVES(node_reduce(none, ALU_ADD, AXIS(0)), 0);
  const node *ones = node_literal(g->graph, TN_F16, (scalar){.real = 1}, shape_from(g, "60000"));
  ASSERT_GIVES(node_reduce(ones, ALU_ADD, AXIS(0)), 60000);
}

static void products(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = FLOATS("2 2", 1, 2, 3, 4);
  const node *y = FLOATS("2 2", 5, 6, 7, 8);
  ASSERT_GIVES(node_contract(x, y, (contraction_axes){0, 1, 1, 1}, TN_F32), 19, 22, 43, 50);
  ASSERT_GIVES(node_contract(x, y, (contraction_axes){1, 0, 1, 0}, TN_F32), 17, 53);
  const node *bytes = constant(g, TN_I8, "2", NUMBERS(10, 10));
  ASSERT_GIVES(node_contract(bytes, bytes, (contraction_axes){.depth = 1}, TN_I8), -56);
  const node *image = FLOATS("1 2 5", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10);
  const node *filters = FLOATS("2 1 2", 1, 10, 1, -1);
  ASSERT_GIVES(node_convolve(image, filters, (convolution){2, {2}, {2}}), 31, 53, -2, -2);
  const node *mixing = FLOATS("1 2 2", 1, 0, 0, 10);
  ASSERT_GIVES(node_convolve(image, mixing, (convolution){1, {3}, {1}}), 71, 104);
}

static void attention_with_masked_rows(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *inputs[ATTENTION_INPUTS] = {FLOATS("3 1", 2 * log(3), 50, 1), FLOATS("2 1", 0, 1),
                                          FLOATS("2 1", 4, 8),
                                          FLOATS("3 2", 0, 0, 0, 0, -INFINITY, -INFINITY),
                                          constant(g, TN_BOOL, "3 2", NUMBERS(1, 1, 1, 0, 1, 1))};
  ASSERT_GIVES(node_attention(inputs, (attention){0.5, false}, TN_F32), 7, 6, NAN);
  ASSERT_GIVES(node_attention(inputs, (attention){0.5, true}, TN_F32), 7, 6, 0);
}

static void offsets_pass_32_bits(arena *memory) {
  grower *g = small_graph_create(memory);
  weight table = {.size_bytes = (size_t)262144 * 8960};
  char *bytes = mmap(NULL, table.size_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  assert_true(bytes != MAP_FAILED);
  bytes[(size_t)239674 * 8960 + 8959] = 42;
  table.bytes = bytes;
  const node *row =
      node_literal(g->graph, TN_I32, (scalar){.integer = 239674}, shape_from(g, "1 8960"));
  const node *found =
      node_gather(node_weight(g->graph, &table, TN_U8, shape_from(g, "262144 8960")), 0, row);
  ASSERT_GIVES(node_reduce(found, ALU_MAX, AXIS(1)), 42);
  munmap(bytes, table.size_bytes);
}

static void evaluate_plainly(void *x) {
  evaluate(x, (reference_request){0});
}

static void evaluate_cancelled(void *x) {
  atomic_bool cancel = true;
  evaluate(x, (reference_request){.cancel = &cancel});
}

static void failures_are_reported(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = FLOATS("2", 5, 6);
  g->graph->current_origin = origin_create(g->graph, "lookup", "Gather");
  const node *bad = node_gather(x, 0, constant(g, TN_I64, "2", NUMBERS(1, -3)));
  assert_raises(evaluate_plainly, (void *)bad, TN_ERROR_ARGUMENT,
                "node \"lookup\" (Gather): index -3 is out of range for an axis of length 2");
  assert_raises(evaluate_cancelled, (void *)x, TN_ERROR_CANCELLED, "cancelled");
}

TEST_MAIN(TEST(views), TEST(selections), TEST(arithmetic_at_the_edges), TEST(reductions),
          TEST(products), TEST(attention_with_masked_rows), TEST(offsets_pass_32_bits),
          TEST(failures_are_reported))
