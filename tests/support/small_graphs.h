/* Small graphs, written out by the tests of the passes and of the reference interpreter. */
#ifndef TENTER_TESTS_SMALL_GRAPHS_H
#define TENTER_TESTS_SMALL_GRAPHS_H

#include "graph/passes.h"
#include "support/differential.h"
#include "support/harness.h"
#include "support/random_steps.h"

/* An empty function, with the size variables of the random graphs. */
grower *small_graph_create(arena *memory);

/* From lengths and size variables: "n 3 4". */
const shape *shape_from(grower *g, const char *dims);

/* Random values of f32. */
const node *float_input(grower *g, const char *dims);
const node *float_weight(grower *g, const char *dims);

/* Axis n of the result is axis order[n] of x: "0213". */
const node *permuted(const node *x, const char *order);

void add_output(grower *g, const node *value);

/* ---- Passes */

typedef void graph_pass(function *whole);
typedef struct pass_list {
  graph_pass *passes[12]; /* up to the first NULL */
  enum { CONSTANTS_STAY, WEIGHTS_STAY, ALL_PREPARED } splitting;
  tn_dtype half; /* that one of the passes rounds to, if it is a half type */
} pass_list;

/* Runs the passes, verifying after each, and interprets what is left. */
subject subject_of_passes(const pass_list *chosen);

/* The function after some passes, which are asserted to keep its values. */
function *after_passes(grower *g, const pass_list *chosen);
#define AFTER(g, ...) after_passes(g, &(pass_list){.passes = {__VA_ARGS__}})

void round_to_bf16(function *whole);
void split_for_64_rows(function *whole);

int count_nodes(const function *whole, const char *name); /* as node_name gives it */
const node *first_node(const function *whole, const char *name);
void assert_listing(const function *whole, const char *golden_name);

#endif
