/* What a pass knows about a function before it starts to rewrite it. Passes match patterns on the
 * old nodes, whose uses are counted here, and build on their replacements. */
#ifndef TENTER_GRAPH_SURVEY_H
#define TENTER_GRAPH_SURVEY_H

#include "graph/function.h"

/* The arrays go by the ids of old nodes. */
typedef struct survey {
  function *whole;
  arena *memory; /* for the pass's own notes too */
  node_list order;
  int node_count;
  int *uses;
  bool *is_constant;
  const node **replacements; /* of the nodes that the rewrite has passed */
} survey;

survey survey_begin(function *whole);

/* One zeroed note for each old node. */
#define NEW_NOTES(of, type) NEW_ARRAY((of)->memory, type, (of)->node_count)

/* As function_rewrite. The survey and the notes are gone afterwards. */
void survey_rewrite(survey *of, rewrite_rule *rule, void *state);

const node *replacement_of(const survey *of, const node *old);

/* For an old operand that is a constant repeated along all but some of the `channels` axes: that
 * constant, as long as `old` on those axes and of length 1 on the others. Else NULL. */
const node *per_channel_constant(const survey *of, const node *old, axis_set channels);

#endif
