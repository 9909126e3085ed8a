/* The user's operations, who reads whose results, and the oracle that computes them. */
#ifndef TENTER_INSPECT_LEDGER_H
#define TENTER_INSPECT_LEDGER_H

#include "inspect/compare.h"
#include "inspect/studies.h"

typedef struct entry {
  const operation_record *record;
  int number;
  node_list results; /* the outputs that it is the first to compute; none if it has no work */
  node_list needs;   /* the results of earlier entries that it reads */
  unsigned dtypes;   /* a bit for each that it meets */
  bool only_moves;   /* views and casts */
  bool has_product;
} entry;

typedef struct ledger {
  const inspection *job;
  LIST(entry) entries;
  int *makers;       /* by node id: the number of the entry that it is a result of, plus 1 */
  int *readers;      /* likewise: how many entries need it */
  bool *is_constant; /* likewise */
} ledger;

/* Work that no output needs is left out, such as the arithmetic on shapes that a Reshape reads. */
ledger ledger_create(const inspection *job, arena *memory);

/* NULL unless the node is a result. */
const entry *ledger_maker(const ledger *book, const node *x);

/* Values of results, by node id. Each may have an arena of its own. */
typedef struct holdings {
  const ledger *book;
  arena *memory;
  struct holding {
    sample value;
    arena *memory;
    int readers_done;
  } * of;
  const entry *reader; /* whose piece is being cut */
} holdings;

holdings holdings_create(const ledger *book, arena *memory);

/* What is known to an entry: the function's inputs, and the earlier entries' results. */
knower known_to(holdings *values, const entry *reader);

/* Lets go of the values that no later entry reads. */
void release_after(holdings *values, const entry *done);

/* The oracle's value of each of the entry's results, from the values of its needs. */
sample *consult_oracle(holdings *values, const entry *asked, opinion kind, arena *memory);

#endif
