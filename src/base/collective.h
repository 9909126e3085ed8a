/* What the processes of a job do together, in the words that the graph, the schedule and the
 * runtime share. Those processes are its *ranks*. */
#ifndef TENTER_BASE_COLLECTIVE_H
#define TENTER_BASE_COLLECTIVE_H

#include "base/alu.h"

typedef enum collective_kind {
  ALL_REDUCE,     /* every rank gets all the ranks' values, combined */
  ALL_GATHER,     /* every rank gets all of them, joined along the first axis */
  REDUCE_SCATTER, /* rank n gets the nth part of them combined, along the first axis */
  BROADCAST,      /* every rank gets the root's */
} collective_kind;

typedef struct collective {
  collective_kind kind;
  alu_op by; /* ADD, MAX or MIN, if it reduces; else ADD */
  int root;  /* of a broadcast; else 0 */
} collective;

/* Where this process stands in its job. */
typedef struct standing {
  int rank;
  int size; /* 0 if there is no job, and so nothing to exchange */
} standing;

static inline bool collective_reduces(collective how) {
  return how.kind == ALL_REDUCE || how.kind == REDUCE_SCATTER;
}

static inline const char *collective_name(collective_kind kind) {
  return (const char *[]){"all_reduce", "all_gather", "reduce_scatter", "broadcast"}[kind];
}

/* "all_reduce by add", "broadcast from 0" */
static inline void collective_print(text *out, collective how) {
  text_append(out, collective_name(how.kind));
  if (collective_reduces(how)) text_print(out, " by %s", alu_ops[how.by].name);
  if (how.kind == BROADCAST) text_print(out, " from %d", how.root);
}

#endif
