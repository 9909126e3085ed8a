/* A user's kernel: a definition, which says what each element is, and a schedule, which says in
 * which loops and which memory it is computed. Both are text (docs/kernels.md), and are read afresh
 * for each use, so that sizes that are known by then are constants.
 *
 * Everything lives in the arena of the expressions. A fault in the text raises TN_ERROR_ARGUMENT.
 */
#ifndef TENTER_COMPUTE_DEFINITION_H
#define TENTER_COMPUTE_DEFINITION_H

#include "base/target.h"
#include "compute/formula.h"
#include "graph/graph.h"
#include "schedule/nest.h"

#define LARGEST_SIZE (INT64_C(1) << 40)

typedef struct definition definition;

/* A loop as the schedule knows it. */
typedef struct named_loop {
  const char *name;
  stage *owner;
  const expr *counter; /* NULL until the owner's nest is made */
  bool is_gone;        /* split or fused */
} named_loop;

typedef enum stage_place {
  PLACE_GLOBAL, /* an input, or computed whole by a launch of its own */
  PLACE_SHARED,
  PLACE_REGISTERS,
  PLACE_NOWHERE, /* inlined, or read by nothing */
} stage_place;

/* Bits: how the parts of a reduction meet. */
enum {
  BY_TREE = 1,
  BY_WELFORD = 2,
  BY_SHUFFLE = 4,
  BY_SHARED = 8,
  BY_ATOMIC = 16,
  BY_GRID = 32,
};

/* A box within a tensor, whose corner is in terms of the loops around it. */
typedef struct box {
  position origin;
  shape dims;  /* constant */
  bool is_cut; /* to the tensor, so that a masked read may fall outside it */
} box;

typedef struct prefetch {
  const stage *source;
  const named_loop *loop;
  int64_t distance;
  box ahead;
} prefetch;

/* One named tensor. */
struct stage {
  definition *owner;
  const char *name;
  tn_dtype dtype;
  shape dims, strides;
  const expr *offset;
  int alignment_bytes;
  bool is_input, is_output, has_layout;
  const expr
      *bits; /* of a scalar input that is passed by value: an integer, or the bits of a float */

  /* result(total), where total reduces `summand` over the axes beyond those of `dims`: */
  position axes;
  const formula *result, *summand; /* the second is NULL if nothing is reduced */
  alu_op reducer;
  const formula *sample; /* of a variance, whose summand is (sample - mean)^2 */

  /* From the steps of the schedule: */
  LIST(named_loop *) names; /* first, one for each axis */
  LIST(const struct schedule_step *) loop_steps;
  stage_place place;
  const named_loop *site; /* it is computed in each trip of this, unless it is global */
  const named_loop *cached_at[PLACE_NOWHERE]; /* where its results gather, by their place */
  LIST(prefetch) prefetches;
  int slots; /* trips of the site that it holds at once */
  int plans;
  bool is_automatic; /* gets the default schedule, unless it has loop steps */

  /* From arrange_stages. The formulas and these positions are then over the nest's counters. */
  nest loops;
  position at;
  box held;                       /* if it has a site */
  int cache_depth[PLACE_NOWHERE]; /* how many loops are outside each cache, or -1 */
  bool feeds_sibling;             /* something other than its site's owner reads it */
  stage *clearing;                /* a launch that zeroes it first, or NULL */
};

struct definition {
  arena *memory;
  expr_pool *exprs;
  const char *name;
  LIST(stage *) stages; /* inputs first, and each after those that it reads */
  LIST(stage *) outputs;
  int input_count;
  expr_list sizes; /* by size_number, where the sizes are not given */
  LIST(struct size_rule {
    const expr *condition;
    const char *meaning;
  }) rules; /* what the sizes must obey */
};

/* If `shapes` is not NULL, it has one for each input, and these give the sizes their values. */
definition *definition_parse(expr_pool *exprs, const char *source, const shape *const *shapes,
                             int shape_count);

/* With the sizes of these inputs. */
definition *definition_for_nodes(graph *owner, const char *source, const node *const *inputs,
                                 int count);

/* Applies a schedule, or raises why it is illegal. Some faults show only when code is generated.
 * A definition with an empty axis has no work to share out, and keeps its plain loops. */
void definition_schedule(definition *whole, const char *steps, const target *machine);

stage *definition_find(const definition *whole, const char *name);

/* Adds a stage ahead of the one at `place`. It is row-major, and has no formula yet. */
stage *definition_insert(definition *whole, int place, const char *name, tn_dtype dtype,
                         const shape *dims);
int stage_number(const stage *of);
named_loop *stage_add_axis(stage *to, const char *name, const expr *extent);
formula_list stage_reads(const stage *reader, const stage *source);
bool stage_is_launched(const stage *of);

/* Computes the stage `name` of a definition that has no schedule, element by element, from
 * row-major inputs. It is the oracle. */
void definition_interpret(const definition *whole, const char *name, const void *const *inputs,
                          const int64_t *sizes, void *result);

/* ---- regions.c */

/* The least or the greatest that `index` can be as the `running` counters do; NULL if unknown. */
const expr *index_bound(const expr *index, expr_list running, bool is_upper);

/* The depth of a loop in its nest, from 0. */
int loop_depth(const named_loop *of);

/* The stage of the launch that computes this one. */
const stage *stage_root(const stage *of);

/* The threads of the block that computes a stage, and those of them that its own loops use. */
int64_t stage_block_threads(const stage *of);
int64_t stage_threads(const stage *of);

#endif
