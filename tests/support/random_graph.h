/* Seeded random graphs over every operation and dtype. */
#ifndef TENTER_TESTS_RANDOM_GRAPH_H
#define TENTER_TESTS_RANDOM_GRAPH_H

#include "graph/function.h"

/* Every graph has these two size variables: n from 1 on, and m from 0 to LARGEST_M. Its values are
 * of a modest size for n up to LARGEST_N. */
enum { RANDOM_SIZE_COUNT = 2, LARGEST_N = 40, LARGEST_M = 70, MOST_RANDOM_STEPS = 12 };

/* A graph grows in steps, each from a seed of its own. The two sets of steps serve to shrink it. */
typedef struct recipe {
  uint64_t seed;
  uint32_t outputs;  /* the steps that are outputs; if none, the seed chooses */
  uint32_t replaced; /* the steps for which an input stands in */
  bool is_smooth;    /* small, without extremes, and with f64 as its one floating type */
} recipe;

typedef struct input_filling {
  uint64_t seed;
  const expr *index_limit; /* if not NULL, these are indices into an axis of this length */
  bool has_extremes;       /* NaN, infinities, and the ends of integer types */
} input_filling;

typedef struct random_function {
  function whole;
  LIST(input_filling) fillings; /* by input */
} random_function;

/* The graphs of all the recipes side by side, in one function. Fills in their `outputs`. */
random_function random_function_create(arena *memory, recipe *recipes, int count);

/* One more input, of ordinary values, or of indices if `index_limit` is not NULL. */
const node *random_function_input(random_function *of, tn_dtype dtype, const shape *dims,
                                  const expr *index_limit);

/* Watches every floating input and weight that is used, and returns those marks. If `step`, a
 * scalar, is not NULL, each is first moved by that times a new input, which joins `tangents`. */
node_list random_function_watch(random_function *of, const node *step, node_list *tangents);

/* Replaces the outputs by their gradients, for cotangents that are new inputs. */
void random_function_differentiate(random_function *of, node_list watched);

const void *const *random_inputs(const random_function *of, const int64_t *sizes, arena *memory);

/* Along the last axis, as exporters spell it. */
const node *spell_softmax(const node *x);

/* An ATTENTION in the simple primitives. */
const node *spell_attention(const node *fused);

#endif
