/* Emits lowered instructions, folding constants and sharing equal values on the way.
 *
 * Vectors come from the lane variable: an index or a guard that mentions it describes every lane
 * at once, and the builder picks a wide, masked, repeated or lane-by-lane access to suit. Scalars
 * mix freely with vectors. Where the target's arithmetic is scalar, vectors are taken apart here,
 * so one generator serves both kinds of machine. */
#ifndef TENTER_LOWERED_BUILDER_H
#define TENTER_LOWERED_BUILDER_H

#include "base/shape.h"
#include "lowered/lowered.h"

typedef struct frame {
  block *filling;
  instruction *owner; /* NULL for a loop or condition that needed no instruction */
  bool owns_block;
} frame;

typedef struct builder {
  arena *memory;
  lowered_kernel *code;
  LIST(frame) frames;
  table shared_values;
  const expr *lane; /* NULL while the code is scalar */
  int lanes;
} builder;

/* The kernel starts with one block of one thread, and 64-bit indices. */
builder *builder_create(arena *memory, expr_pool *exprs, const target *machine);

/* Declares the sizes that the code uses, and ends the builder. */
lowered_kernel *builder_finish(builder *b);

const expr *build_number(builder *b, int64_t number);

/* Whether a value made earlier may be used here. */
bool value_in_scope(const value *made);

value *named(const char *role, value *made);

/* ---- Definitions */

value *build_global(builder *b, const char *name, tn_dtype dtype, const expr *count,
                    memory_attributes attributes);
value *build_map(builder *b, value *global, tensor_map map); /* outside all loops and conditions */
value *build_shared(builder *b, const char *name, tn_dtype dtype, int64_t count);
value *build_accumulator(builder *b, const char *name, value *initial);

/* These also set the size of the launch. */
const expr *build_block_index(builder *b, const expr *blocks);
const expr *build_thread_index(builder *b, int threads);

/* A variable that the simplifier cannot see into, known only to lie in [0, limit). */
const expr *build_let(builder *b, const char *name, const expr *index, const expr *limit);
const expr *build_let_value(builder *b, const char *name, value *index, const expr *limit);

/* The same for a bounded index that all threads of a warp agree on, which the compiler is told. */
const expr *build_uniform(builder *b, const char *name, const expr *index);

/* Gives a value to a counter that was made elsewhere. */
void build_define(builder *b, const expr *counter, const expr *index);

/* Takes the fastest-moving part, of `count` values, off an index. */
const expr *build_peel(builder *b, const char *name, const expr **index, const expr *count);

/* Makes a new lane variable, or returns 0 for one lane. */
const expr *build_lanes(builder *b, int count);

/* Makes an existing counter the lane variable; NULL for none. */
void builder_use_lane(builder *b, const expr *lane);

/* An index or a guard in one lane; and the parts of a guard that depend on the lane, or do not. */
const expr *index_in_lane(builder *b, const expr *index, int lane);
position position_in_lane(builder *b, const position *at, int lane);
const expr *guard_in_lane(builder *b, const expr *guard, int lane);
const expr *guard_part(const builder *b, const expr *guard, bool by_lane);

/* ---- Control. Each opening is closed by build_end. */

const expr *build_range(builder *b, const char *name, const expr *count);
const expr *build_unrolled_range(builder *b, const char *name, const expr *count, int unroll);
void build_range_over(builder *b, const expr *counter, const expr *count, int unroll);
void build_if(builder *b, const expr *guard);
void build_else(builder *b);
void build_end(builder *b);
void build_sync(builder *b, sync_kind kind, sync_scope scope);

/* ---- Values */

value *build_constant(builder *b, value_type type, scalar constant);
value *build_real(builder *b, tn_dtype dtype, double number);
value *build_integer(builder *b, tn_dtype dtype, int64_t number);
value *build_index(builder *b, const expr *index, tn_dtype dtype);
value *build_condition(builder *b, const expr *guard);

value *build_alu(builder *b, alu_op alu, value *const *operands);
value *build_unary(builder *b, alu_op alu, value *x);
value *build_binary(builder *b, alu_op alu, value *x, value *y);
value *build_where(builder *b, value *condition, value *x, value *y);
value *build_multiply_add(builder *b, value *x, value *y, value *addend);
value *build_cast(builder *b, value *x, tn_dtype dtype);
value *build_bitcast(builder *b, value *x, tn_dtype dtype);

value *build_vector(builder *b, value *const *lanes, int count);
value *build_splat(builder *b, value *x, int lanes);  /* a vector passes through */
value *build_extract(builder *b, value *x, int lane); /* a scalar passes through */
value *build_shuffle(builder *b, value *low, value *high, const uint8_t *picks);

/* The scalar that ADD, MUL, MAX or MIN makes of all lanes. */
value *build_lane_reduction(builder *b, alu_op alu, value *x);

/* addend plus the products of all lanes, one after another. */
value *build_dot(builder *b, value *x, value *y, value *addend);

/* What ADD, MUL, MAX or MIN makes of x in the threads of a warp that lie `step` apart, within
 * aligned runs of `span`. Each of them gets it. Both are powers of two. */
value *build_across_warp(builder *b, alu_op alu, value *x, int64_t step, int64_t span);

/* With SIMD registers only: a lane reduction by any function; and `lanes` vectors transposed in
 * place. */
value *build_all_lanes(builder *b, value *(*combine)(builder *, value *, value *), value *x);
void build_transpose(builder *b, value **square);

/* Lane i of the result is the sum of the lanes of vector i. The vectors are used up. */
value *build_lane_sums(builder *b, value **square);

/* A lane whose guard fails is not touched, and reads as zero. */
value *build_load(builder *b, value *memory, const expr *index, const expr *guard);
void build_store(builder *b, value *memory, const expr *index, value *stored, const expr *guard);
value *build_address(builder *b, value *memory, const expr *index);

void build_prefetch(builder *b, value *memory, const expr *index);

void build_assign(builder *b, value *accumulator, value *assigned);

/* What an accumulator holds now, safe from later assignments. */
value *build_snapshot(builder *b, value *accumulator);

void build_matrix(builder *b, matrix_step step, value *const *operands, int count);
value *build_custom(builder *b, custom_call call, value_type result, value *const *operands,
                    int count);
void build_effect(builder *b, intrinsic which, int immediate, value *const *operands, int count);
value *build_shuffle_xor(builder *b, value *x, int64_t distance); /* of a scalar */

/* ---- For passes */

/* Appends an instruction as it stands. `draft` and its operands may be on the stack. */
instruction *build_instruction(builder *b, const instruction *draft);

/* The same for one without effects, which is not repeated if an equal one is in scope. */
value *build_pure(builder *b, const instruction *draft);

/* Sees each instruction with its operands already replaced, and an owner of blocks before their
 * contents. Returns the instruction, to keep it; or what it built in its place; or NULL. */
typedef instruction *instruction_rule(builder *b, instruction *old, void *state);
void rewrite_instructions(lowered_kernel *code, instruction_rule *rule, void *state);

#endif
