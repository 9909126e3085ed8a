/* What generators share. A generator knows one algorithm and nothing of what is fused around it:
 * it asks here for each operand by position, and hands back each result by position. Views, pads,
 * gathers and arithmetic before and after the anchor all come out of those two calls.
 *
 * Positions and guards may mention the builder's lane variable, which makes the values vectors. */
#ifndef TENTER_KERNEL_EMITTER_H
#define TENTER_KERNEL_EMITTER_H

#include "lowered/builder.h"
#include "schedule/schedule.h"

typedef struct emitter {
  builder *b;
  const kernel *group;
  const plan *plan;
  value **reads, **writes; /* the globals, in the group's order */
  value *faults;
  node_list gathers;
  table evaluated;     /* by node, guard and position */
  table given;         /* by node id */
  const expr *assumed; /* if not NULL: comparisons of positions that it includes are decided */
  table coarse;        /* by node id: those that may be approximated */
} emitter;

#define X(id, name) void generate_##name(emitter *e);
GENERATORS(X)
#undef X

/* Element `at` of a node, widened if it is of a half type. Where the guard fails nothing is read,
 * and the value is unspecified; but a plain read through views and zero pads is zero there. */
value *evaluate(emitter *e, const node *x, const position *at, const expr *guard);

/* The index of a gather or a scatter at a position, checked; or NULL, if it differs between lanes.
 * It is in range wherever *guard, which this may narrow, holds. */
const expr *evaluate_index(emitter *e, const node *x, const position *at, const expr **guard);

/* From now on a node is this value, whatever position is asked for; NULL undoes that. */
void emitter_give(emitter *e, const node *x, value *result);

/* Computes and stores one of the group's writes, at a point of its space. */
void write_one(emitter *e, int write, const position *point, const expr *guard);

/* What that write would store. */
value *evaluate_write(emitter *e, int write, const position *point, const expr *guard);

/* Gives the anchor's result at a point, and does every write there. */
void write_results(emitter *e, value *result, const position *point, const expr *guard);

/* Asks the caches for what evaluating an element would read, broadcast operands aside. */
void prefetch_element(emitter *e, const node *x, const position *at);

/* Asks the caches for what write_results will touch at a point, broadcast operands aside. */
void prefetch_results(emitter *e, const position *point);

/* The same, but though it reads wherever `guard` holds, it stores only if `is_stored` does too. */
void write_results_if(emitter *e, value *result, const position *point, const expr *guard,
                      const expr *is_stored);

/* Issues the plain loads that the writes at a point will need, so that they are under way early. */
void read_ahead(emitter *e, const position *point, const expr *guard);

/* The same for one operand. */
void read_operand_ahead(emitter *e, const node *x, const position *at, const expr *guard);

/* The same, but only of what no earlier kernel writes: prepared values and inputs. */
void read_settled_ahead(emitter *e, const node *x, const position *at, const expr *guard);

/* Where kernels can start early, each thread must do this before it touches any global memory but
 * prepared values and inputs. It is done at the start, unless the generator has more to do first.
 */
void await_earlier_kernels(emitter *e);

/* Where an element lies in memory, for copies that bypass registers. It is zero unless `guard`
 * holds. `memory` is NULL if the node is more than views and zero pads of one read. */
typedef struct location {
  value *memory;
  const expr *index, *guard;
} location;
location locate(emitter *e, const node *x, const position *at, const expr *guard);

/* If x compares sums of iotas, sizes and literals: sets the condition that it is true. */
bool compares_positions(const emitter *e, const node *x, const position *at, const expr **holds);

/* Narrows a span of attention's keys to those that its bias may show to some of these queries.
 * The rest are masked by -infinity, as far as their position says, and need not be read. */
typedef struct span {
  const expr *first, *end;
} span;
span visible_keys(const emitter *e, const position *batch, span queries, span keys);

/* A condition that must hold for the bias to show a key to a query; and one under which that holds
 * for all of these. */
const expr *key_is_visible(const emitter *e, const position *at);
const expr *keys_are_all_visible(const emitter *e, const position *batch, span queries, span keys);

/* Between a value that is computed with, and what memory holds. */
tn_dtype memory_dtype(tn_dtype dtype);
value *to_memory(builder *b, value *computed, tn_dtype dtype);
value *from_memory(builder *b, value *loaded, tn_dtype dtype);

/* A cast. One to a half type rounds, though the value stays wide. */
value *build_rounding(builder *b, value *x, tn_dtype dtype);

/* One of the plan's shared buffers, which has two axes. `memory` is NULL if the plan lacks it. */
typedef struct scratch {
  value *memory;
  int64_t pitch;
} scratch;
scratch declare_scratch(emitter *e, const char *name);
value *scratch_load(builder *b, scratch from, const expr *row, const expr *column,
                    const expr *guard);
void scratch_store(builder *b, scratch to, const expr *row, const expr *column, value *stored);

/* Shares a block's or a thread's index out among the loops that are bound to it. */
void define_counters(builder *b, const nest *all, mapping which, const expr *index);

/* Appends the position that a flat index has within `count` axes of `dims`, from `first` on. */
void append_unflattened(position *to, const shape *dims, int first, int count, const expr *flat);

/* Builds `body` twice: for when the guard holds in every lane, and masked for when it does not.
 * The guard must fail from some lane on, if at all. */
typedef void guarded_body(void *state, const expr *mask);
void build_whole_or_masked(builder *b, const expr *guard, guarded_body *body, void *state);

#endif
