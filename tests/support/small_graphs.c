#include "support/small_graphs.h"

#include <stdlib.h>
#include <string.h>

#include "graph/patterns.h"

grower *small_graph_create(arena *memory) {
  grower *g = NEW(memory, grower);
  g->made = NEW(memory, random_function);
  *g->made = random_function_create(memory, NULL, 0);
  g->graph = g->made->whole.graph;
  return g;
}

const shape *shape_from(grower *g, const char *dims) {
  shape *made = NEW(g->graph->memory, shape);
  for (const char *at = dims; *at; at += strcspn(at, " "), at += *at == ' ') {
    bool is_variable = *at == 'n' || *at == 'm';
    shape_append(made, is_variable ? g->graph->sizes.items[*at == 'm']
                                   : graph_number(g->graph, strtoll(at, NULL, 10)));
  }
  return made;
}

const node *float_input(grower *g, const char *dims) {
  return new_input(g, TN_F32, shape_from(g, dims));
}

const node *float_weight(grower *g, const char *dims) {
  return new_weight(g, TN_F32, shape_from(g, dims));
}

const node *permuted(const node *x, const char *order) {
  permutation made = {{0}};
  for (int axis = 0; order[axis]; axis++) made.from[axis] = (uint8_t)(order[axis] - '0');
  return node_permute(x, made);
}

void add_output(grower *g, const node *value) {
  arena *memory = g->graph->memory;
  port_list *outputs = &g->made->whole.outputs;
  PUSH(memory, *outputs, (port){format_string(memory, "y%d", outputs->count), value});
}

/* ---- Passes */

typedef struct rewritten {
  function *main;
  const void *const *prepared;
} rewritten;

static void check_promises(const function *whole, graph_pass *last) {
  function_verify(whole);
  node_list order = function_order(whole, whole->graph->memory);
  FOR_EACH (next, order) {
    ENSURE(last != simplify_graph || !is_empty(*next) || (*next)->op == OP_LITERAL);
    ENSURE(last != lower_convolutions || (*next)->op != OP_CONVOLVE);
  }
}

static void *apply_passes(function *whole, const void *settings) {
  const pass_list *chosen = settings;
  rewritten *made = NEW(whole->graph->memory, rewritten);
  made->main = whole;
  for (graph_pass *const *next = chosen->passes; *next; next++) {
    (*next)(whole);
    check_promises(whole, *next);
  }
  if (chosen->splitting == CONSTANTS_STAY) return made;
  function set_up = split_constants(whole, chosen->splitting == WEIGHTS_STAY);
  function_verify(whole);
  function_verify(&set_up);
  ENSURE(chosen->splitting == WEIGHTS_STAY || count_nodes(whole, "weight") == 0);
  made->prepared = reference_evaluate(&set_up, &(reference_request){0}, whole->graph->memory);
  return made;
}

static const void *const *interpret(void *prepared, const reference_request *request,
                                    arena *memory) {
  const rewritten *result = prepared;
  reference_request with_prepared = *request;
  with_prepared.prepared = result->prepared;
  return reference_evaluate(result->main, &with_prepared, memory);
}

subject subject_of_passes(const pass_list *chosen) {
  tn_dtype narrow = dtype_is_half(chosen->half) ? chosen->half : TN_F32;
  return (subject){apply_passes, interpret, chosen, narrow, .graphs_at_once = 1};
}

function *after_passes(grower *g, const pass_list *chosen) {
  subject tested = subject_of_passes(chosen);
  return assert_agrees_on(&tested, g->made);
}

void round_to_bf16(function *whole) {
  lower_precision(whole, TN_BF16, false);
}

void split_for_64_rows(function *whole) {
  split_reductions(whole, 64);
}

int count_nodes(const function *whole, const char *name) {
  node_list order = function_order(whole, whole->graph->memory);
  int count = 0;
  FOR_EACH (next, order) count += strcmp(node_name(*next), name) == 0;
  return count;
}

const node *first_node(const function *whole, const char *name) {
  node_list order = function_order(whole, whole->graph->memory);
  FOR_EACH (next, order) {
    if (strcmp(node_name(*next), name) == 0) return *next;
  }
  raise_error(TN_ERROR_INTERNAL, "the function has no %s", name);
}

void assert_listing(const function *whole, const char *golden_name) {
  text out = {.memory = whole->graph->memory};
  function_print(&out, whole);
  assert_golden(text_string(&out), format_string(out.memory, "graph/golden/%s.txt", golden_name));
}
