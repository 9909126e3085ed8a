/* Runs random graphs through something that should agree with the reference interpreter.
 *
 * TEST_FIRST_SEED and TEST_SEED_COUNT in the environment choose other graphs. A failing one is
 * shrunk and printed with its seed; TEST_SHRINK=0 prints the seed alone. */
#ifndef TENTER_TESTS_DIFFERENTIAL_H
#define TENTER_TESTS_DIFFERENTIAL_H

#include "reference/reference.h"
#include "support/random_graph.h"

typedef struct subject {
  /* May change the function. The result lives in the arena of its graph, and is given to `run`. */
  void *(*prepare)(function *whole, const void *settings);
  const void *const *(*run)(void *prepared, const reference_request *request, arena *memory);
  const void *settings;
  tn_dtype narrow;    /* what f32 values may be rounded to; f32 for nothing */
  int graphs_at_once; /* in one function */
  int usual_seed_count;
  bool takes_gradients; /* of the graphs, in their place */
} subject;

/* Fails the running test unless every graph agrees, at three bindings of its sizes. */
void assert_agrees_on_random_graphs(const subject *tested);

/* The same for one function. Returns the copy of it that the subject prepared. */
function *assert_agrees_on(const subject *tested, const random_function *original);

#endif
