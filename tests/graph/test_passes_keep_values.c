/* Random graphs give the same values after the passes as before, and stay well formed. */
#include "graph/passes.h"
#include "graph/patterns.h"
#include "support/differential.h"
#include "support/harness.h"

typedef void pass(function *whole);

typedef struct pipeline {
  pass *passes[16]; /* up to the first NULL */
  bool keep_weights_in_place;
} pipeline;

typedef struct two_functions {
  function *main;
  const void *const *prepared;
} two_functions;

static void round_to_bf16(function *whole) {
  lower_precision(whole, TN_BF16);
}

static void split_for_many_threads(function *whole) {
  split_reductions(whole, 64);
}

static void check_promises(const function *whole, pass *last) {
  function_verify(whole);
  node_list order = function_order(whole, whole->graph->memory);
  FOR_EACH (next, order) {
    ENSURE(last != simplify_graph || !is_empty(*next) || (*next)->op == OP_LITERAL);
    ENSURE(last != lower_convolutions || (*next)->op != OP_CONVOLVE);
  }
}

static void *apply_passes(function *whole, const void *settings) {
  const pipeline *chosen = settings;
  arena *memory = whole->graph->memory;
  for (pass *const *next = chosen->passes; *next; next++) {
    (*next)(whole);
    check_promises(whole, *next);
  }
  function set_up = split_constants(whole, chosen->keep_weights_in_place);
  function_verify(whole);
  function_verify(&set_up);
  two_functions *made = NEW(memory, two_functions);
  *made = (two_functions){whole, reference_evaluate(&set_up, &(reference_request){0}, memory)};
  return made;
}

static const void *const *interpret(void *prepared, const reference_request *request,
                                    arena *memory) {
  const two_functions *both = prepared;
  reference_request with_prepared = *request;
  with_prepared.prepared = both->prepared;
  return reference_evaluate(both->main, &with_prepared, memory);
}

static void check(const pipeline *chosen, tn_dtype narrow, int seeds) {
  assert_agrees_on_random_graphs(&(subject){apply_passes, interpret, chosen, narrow, 1, seeds});
}

static void the_whole_pipeline(arena *memory) {
  (void)memory;
  pipeline all = {{simplify_graph, find_attention, fold_scales, merge_siblings, lower_convolutions,
                   choose_layouts, simplify_graph, split_for_many_threads, simplify_graph},
                  true};
  check(&all, TN_F32, 400);
}

static void the_pipeline_in_half_precision(arena *memory) {
  (void)memory;
  pipeline all = {{simplify_graph, find_attention, fold_scales, merge_siblings, lower_convolutions,
                   choose_layouts, simplify_graph, round_to_bf16, simplify_graph},
                  false};
  check(&all, TN_BF16, 100);
}

static void the_passes_on_unsimplified_graphs(arena *memory) {
  (void)memory;
  pipeline rest = {{find_attention, fold_scales, merge_siblings, lower_convolutions, choose_layouts,
                    split_for_many_threads},
                   false};
  check(&rest, TN_F32, 100);
}

TEST_MAIN(TEST(the_whole_pipeline), TEST(the_pipeline_in_half_precision),
          TEST(the_passes_on_unsimplified_graphs))
