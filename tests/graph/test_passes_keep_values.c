/* Random graphs give the same values after the passes as before, and stay well formed. */
#include "support/small_graphs.h"

#define EARLY_PASSES                                                                               \
  simplify_graph, find_attention, fold_scales, merge_siblings, lower_convolutions, choose_layouts, \
      simplify_graph

static void check(pass_list chosen, int seeds) {
  subject tested = subject_of_passes(&chosen);
  tested.usual_seed_count = seeds;
  assert_agrees_on_random_graphs(&tested);
}

static void the_whole_pipeline(arena *memory) {
  (void)memory;
  check((pass_list){{EARLY_PASSES, split_for_64_rows, simplify_graph}, WEIGHTS_STAY, TN_F32}, 300);
}

static void the_pipeline_in_half_precision(arena *memory) {
  (void)memory;
  check((pass_list){{EARLY_PASSES, round_to_bf16, simplify_graph}, ALL_PREPARED, TN_BF16}, 100);
}

static void the_passes_on_unsimplified_graphs(arena *memory) {
  (void)memory;
  pass_list rest = {.passes = {find_attention, fold_scales, merge_siblings, lower_convolutions,
                               choose_layouts, split_for_64_rows}};
  check(rest, 100);
}

/* ---- The comparison itself must notice a small fault */

static const node *stretch_product(const node *old, const node *rebuilt, void *state) {
  (void)state;
  return old->op == OP_CONTRACT ? node_binary(ALU_MUL, rebuilt, node_like(old, 1.0002)) : NULL;
}

static void faulty_pass(function *whole) {
  function_rewrite(whole, stretch_product, NULL);
}

static void run_faulty_pass(void *g) {
  AFTER(g, faulty_pass);
}

static void the_bounds_catch_an_error_in_the_fourth_digit(arena *memory) {
  grower *g = small_graph_create(memory);
  const node *x = float_input(g, "n 100");
  const node *w = float_weight(g, "100 30");
  add_output(g, spell_softmax(node_contract(x, w, (contraction_axes){0, 1, 1, 1}, TN_F32)));
  add_output(g, node_contract(x, w, (contraction_axes){0, 1, 1, 1}, TN_F32));
  assert_raises(run_faulty_pass, g, TN_ERROR_INTERNAL, "to within");
}

TEST_MAIN(TEST(the_whole_pipeline), TEST(the_pipeline_in_half_precision),
          TEST(the_passes_on_unsimplified_graphs),
          TEST(the_bounds_catch_an_error_in_the_fourth_digit))
