/* What is exported: a function; and before it, if the model has control flow or sizes that depend
 * on data, an outline of other functions and of what the host does between them.
 *
 * All the functions are in one graph. Values pass between them in *cells*, which are the graph's
 * further inputs, and numbers in *late* sizes, which are the sizes that some step assigns. */
#ifndef TENTER_EXPORT_OUTLINE_H
#define TENTER_EXPORT_OUTLINE_H

#include "graph/function.h"
#include "schedule/destination.h"

typedef __typeof__(((graph *)0)->requirements) requirement_list;

typedef enum outline_kind {
  OUTLINE_RUN,  /* checks the requirements, then fills the cells from `first_cell` on */
  OUTLINE_SET,  /* size = value */
  OUTLINE_READ, /* size = the i64 at byte `value` of a cell */
  OUTLINE_MOVE, /* copies bytes; what the destination has before them stays */
  OUTLINE_JUMP, /* to step `target`, if the condition holds */
} outline_kind;

typedef struct outline_step {
  outline_kind kind;
  union {
    struct {
      function part; /* it may have no outputs */
      requirement_list requirements;
      int first_cell;
    } run;
    struct {
      const expr *size, *value;
      const node *cell;
    } assign;
    struct {
      const node *to, *from;
      const expr *to_offset, *from_offset, *size_bytes;
    } move;
    struct {
      const expr *condition;
      int target;
    } jump;
  };
} outline_step;

/* The inputs of `main` are the caller's, then either variables or cells. Its last outputs are the
 * variables' new values. Its requirements are the graph's. */
typedef struct export_source {
  function main;
  int variable_count, update_count;
  const void *const *first_values; /* by variable, in host memory */
  const destination *destinations; /* by output; NULL if there are no variables */
  int cell_count;
  LIST(outline_step) outline;
} export_source;

static inline int input_count_of(const export_source *source) {
  return source->main.inputs.count - source->variable_count - source->cell_count;
}

static inline const expr *bytes_of_node(const node *x) {
  return expr_times(node_element_count(x), dtype_bytes(x->dtype));
}

/* Gives the graph other requirements, and returns those that it had. */
static inline requirement_list swap_requirements(graph *owner, requirement_list others) {
  requirement_list before = owner->requirements;
  owner->requirements = others;
  owner->required = (table){.memory = owner->memory};
  return before;
}

#endif
