/* Where the user's values can be seen in what the kernels really store.
 *
 * The passes keep a record of what replaced each node. Following it from one of the user's values
 * leads either into the middle of a kernel, or to a view of something that a kernel stores: a
 * permutation back to the user's layout, a slice of a merged product, a cast from a half type.
 * That view is the value's witness. Nothing is exposed, so the program stays as it was. */
#ifndef TENTER_INSPECT_WITNESS_H
#define TENTER_INSPECT_WITNESS_H

#include "inspect/studies.h"

/* A value that kernels write. */
typedef struct stored_value {
  const node *value;
  const step *writer; /* the last, if it is written in pieces */
  sample snapshot;
  unsigned dtypes;   /* that it has been through, since the last witnesses */
  bool is_witnessed; /* so that it is compared with the user's operations */
} stored_value;

typedef struct witness {
  const node *view; /* of `base`; NULL if there is no witness */
  stored_value *base;
} witness;

typedef struct witness_finder {
  graph *graph;
  LIST(stored_value *) stored; /* in the order of their first writers */
  table by_node;
  table ways_back; /* node id -> a witness, for a node of which a view is stored */
} witness_finder;

witness_finder witness_finder_create(const inspection *job);

/* NULL if no kernel writes it. */
stored_value *find_stored(const witness_finder *finder, const node *x);

/* `x` is a node of the function as it was built. */
witness find_witness(const witness_finder *finder, const node *x);

#endif
