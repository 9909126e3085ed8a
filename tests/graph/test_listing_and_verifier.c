#include <math.h>

#include "graph/intern.h"
#include "graph/origin.h"
#include "support/small_graphs.h"

static void every_operation_prints(arena *memory) {
  grower *g = small_graph_create(memory);
  const expr *one = graph_number(g->graph, 1);
  const node *x = float_input(g, "n 2 6");
  g->graph->current_origin = origin_create(g->graph, "layer \"1\"\n", "Conv");
  x = node_pad(x, 2, one, one, (scalar){.real = -INFINITY});
  x = node_convolve(x, float_weight(g, "4 1 3"), (convolution){2, {2}, {1}});
  g->graph->current_origin = NULL;
  x = node_scan(node_reduce(node_window(x, 2, (window){2, 1, 1}), ALU_MAX, AXIS(3)), ALU_ADD, 1);
  x = permuted(node_reshape(node_barrier(x), shape_from(g, "n 4 2")), "021");
  const node *scores = node_contract(x, permuted(x, "021"), (contraction_axes){1, 1, 1, 1}, TN_F32);
  const node *count = node_size(g->graph, node_dim(x, 0), scores->shape);
  const node *keep = node_binary(ALU_LT, node_iota(g->graph, scores->shape, 2), count);
  x = node_attention((const node *[]){x, x, x, scores, keep}, (attention){0.5, true}, TN_F32);
  x = node_concat((const node *[]){x, node_slice(x, 1, one, -1, node_dim(x, 1))}, 2, 1);
  add_output(g, node_gather(x, 2, node_bitcast(node_like(x, 0.1), TN_I32)));
  const node *panels = node_prepared(g->graph, 0, TN_BF16, shape_from(g, "2 1 4"));
  const node *unpacked = node_unpack(panels, 0, graph_number(g->graph, 7));
  add_output(g, node_expand(node_cast(unpacked, TN_F64), shape_from(g, "m 7")));
  function_verify(&g->made->whole);
  assert_listing(&g->made->whole, "every_operation");
}

static const char *list_a_sum(arena *memory, bool with_dead_nodes) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "3");
  if (with_dead_nodes) node_unary(ALU_NEG, node_unary(ALU_ABS, x));
  const node *left = node_unary(ALU_EXP, x);
  add_output(g, node_binary(ALU_ADD, left, node_unary(ALU_ABS, x)));
  text out = {.memory = memory};
  function_print(&out, &g->made->whole);
  return text_string(&out);
}

static void numbers_depend_on_structure_alone(arena *memory) {
  assert_string_equal(list_a_sum(memory, false), list_a_sum(memory, true));
}

static void verify(void *whole) {
  function_verify(whole);
}

static void assert_refused(grower *g, const node *draft, const char *complaint) {
  g->made->whole.outputs.count = 0;
  add_output(g, node_intern(draft));
  assert_raises(verify, &g->made->whole, TN_ERROR_INTERNAL, complaint);
}

static void malformed_nodes_are_refused(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "2 3");
  node draft = *node_binary(ALU_ADD, x, x);
  draft.dtype = TN_I32;
  assert_refused(g, &draft, "%1 = add, from an unnamed operation, is malformed: its shape or");
  draft.input_count = 1;
  assert_refused(g, &draft, "wrong number of inputs");
  draft = *node_binary(ALU_ADD, x, x);
  draft.inputs = (const node *[]){x, permuted(x, "10")};
  assert_refused(g, &draft, "add cannot take f32[2, 3] with f32[3, 2]");
  const expr *two = graph_number(g->graph, 2);
  assert_refused(g, node_slice(x, 1, two, 1, two), "out of range");
  assert_refused(g, node_input(g->graph, 5, TN_F32, x->shape), "does not list it");
}

TEST_MAIN(TEST(every_operation_prints), TEST(numbers_depend_on_structure_alone),
          TEST(malformed_nodes_are_refused))
