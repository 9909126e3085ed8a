/* The lowered IR: one kernel as typed instructions in nested blocks.
 *
 * Data is in SSA form, and a value is the instruction that defines it. The exception is the
 * accumulator, a register that ASSIGN changes; as an operand it stands for what it holds just then.
 * Addresses and conditions are not data: they are symbolic expressions over the variables that
 * SIZE, BLOCK_INDEX, THREAD_INDEX, LET and RANGE define, so that passes can reason about them.
 *
 * Arithmetic on half types is done in f32, and memory holds bools as u8. Where arithmetic is
 * scalar, stores that follow one another must not overlap, since joining them may change their
 * order. */
#ifndef TENTER_LOWERED_LOWERED_H
#define TENTER_LOWERED_LOWERED_H

#include "base/alu.h"
#include "base/expr.h"
#include "base/sync.h"
#include "base/target.h"
#include "lowered/intrinsics.h"

enum { MAX_LANES = 16 };

typedef struct value_type {
  tn_dtype dtype;
  int lanes; /* 1 for a scalar; 0 for an instruction that gives no value */
} value_type;

/* X(id, name, whether it is kept even if nothing uses it) */
#define INSTRUCTIONS(X)                                                                           \
  X(GLOBAL, "global", true)            /* a buffer parameter of `index` elements */               \
  X(MAP, "map", true)                  /* a parameter by which boxes of that buffer are copied */ \
  X(SHARED, "shared", false)           /* `index` elements of the block's memory */               \
  X(ACCUMULATOR, "accumulator", false) /* starts as its operand */                                \
  X(SIZE, "size", false)               /* `variable` is a parameter */                            \
  X(BLOCK_INDEX, "block_index", false)                                                            \
  X(THREAD_INDEX, "thread_index", false)                                                          \
  X(LET, "let", false)     /* `variable` is `index`, or the integer operand */                    \
  X(RANGE, "range", false) /* runs `body` with `variable` from 0 up to `index` */                 \
  X(IF, "if", false)       /* runs `body` if `guard` holds, else `otherwise` */                   \
  X(SYNC, "sync", true)                                                                           \
  X(CONSTANT, "constant", false)   /* in every lane */                                            \
  X(INDEX, "index", false)         /* `index` as a value */                                       \
  X(CONDITION, "condition", false) /* `guard` as a bool */                                        \
  X(ADDRESS, "address", false)     /* of memory[index], for custom instructions */                \
  X(LOAD, "load", false)           /* memory, [mask]: from `index` on; zero where masked */       \
  X(STORE, "store", true)          /* memory, value, [mask] */                                    \
  X(ALU, "alu", false)             /* WHERE may choose vectors by a scalar */                     \
  X(CAST, "cast", false)                                                                          \
  X(BITCAST, "bitcast", false)                                                                    \
  X(VECTOR, "vector", false)   /* from one scalar for each lane, or one for all */                \
  X(EXTRACT, "extract", false) /* one lane */                                                     \
  X(SHUFFLE, "shuffle", false) /* lanes picked from two vectors laid end to end */                \
  X(ASSIGN, "assign", true)    /* accumulator, value */                                           \
  X(MATRIX, "matrix", true)    /* accumulators, then left and right fragments */                  \
  X(CUSTOM, "custom", true)    /* a target's own instruction; see intrinsics.h */

typedef enum opcode {
#define X(id, name, kept) INSTR_##id,
  INSTRUCTIONS(X)
#undef X
} opcode;

/* Where a matrix step finds an operand. One in shared memory is given as a description. */
typedef enum matrix_place {
  IN_REGISTERS,
  ALONG_DEPTH, /* in shared memory, with its lines running that way */
  ACROSS_DEPTH,
} matrix_place;

/* accumulators [rows x columns] += left [rows x depth] * right [depth x columns], by a group of
 * threads, each of which holds the fragments that the target's layout gives it. A warp takes 16
 * rows, from registers. A warpgroup takes 64, and works in the background. */
typedef struct matrix_step {
  int rows, columns, depth;
  tn_dtype operands; /* f32 stands for tf32 */
  matrix_place left, right;
  bool replaces; /* a warpgroup's step can ignore what the accumulators held */
} matrix_step;

typedef struct memory_attributes {
  int alignment_bytes;
  int offset_bytes; /* SHARED only */
  bool is_written;
  bool has_other_writers; /* threads or kernels, while this one runs; a wait stands between */
} memory_attributes;

/* A buffer as the copy engine sees it: sheets of `lines` lines, `pitch` elements apart and `length`
 * long. A sheet may start at any multiple of 16 bytes. A box is `box_lines` by 128 bytes, and lies
 * swizzled in shared memory. Its part outside the sheet reads as zeros, and is not written. */
typedef struct tensor_map {
  const expr *length, *lines, *pitch; /* over the sizes; all are positive */
  int box_lines;
} tensor_map;

typedef struct instruction instruction;
typedef instruction value;

typedef struct block {
  LIST(instruction *) instructions;
  bool is_open; /* to a builder, for which its values are then in scope */
} block;

struct instruction {
  opcode opcode;
  value_type type; /* for memory, of one element */
  int id;
  int operand_count;
  value **operands;
  const expr *index;
  const expr *guard;
  const expr *variable;
  union {
    memory_attributes memory; /* GLOBAL, SHARED */
    tensor_map map;
    int unroll; /* RANGE: copies of the body to ask for; 0 leaves it open */
    synchronisation sync;
    scalar constant;
    alu_op alu;
    int lane;                 /* EXTRACT */
    uint8_t picks[MAX_LANES]; /* SHUFFLE */
    matrix_step matrix;
    custom_call custom;
  } as;
  block *body, *otherwise;
  block *parent;
  const char *name; /* its role, for people; may be NULL */
};

typedef struct lowered_kernel {
  arena *memory;
  expr_pool *exprs;
  const target *machine;
  const char *name;    /* an identifier */
  const char *summary; /* one line, with none of the user's text */
  block body;          /* its GLOBAL, SIZE and MAP instructions are the parameters */
  int instruction_count;
  tn_dtype index_dtype; /* of all variables: i64, or i32 where that is known to be enough */
  const expr *blocks;
  int threads;
  int64_t shared_bytes;
  int resident_blocks; /* that one processor must have the registers for; 0 leaves it open */
  launch_order order;
  bool has_native_exp_log;
} lowered_kernel;

const char *opcode_name(opcode code);
bool opcode_is_kept(opcode code);
bool types_equal(value_type a, value_type b);
const char *type_name(arena *memory, value_type type); /* "f32", "f32x16" */

/* Calls `visit` on every instruction in order, and on an owner of blocks before their contents. */
void block_walk(const block *start, void (*visit)(instruction *at, void *state), void *state);

/* The size parameters, in order. */
expr_list lowered_sizes(const lowered_kernel *code, arena *memory);

/* What a launch is given after its buffers: the sizes, and then the numbers that describe each map,
 * in the order of cuda_map_numbers. */
expr_list lowered_numbers(const lowered_kernel *code, arena *memory);
int lowered_count_maps(const lowered_kernel *code);

/* About how many vector registers, or on a GPU registers of one thread, it takes. */
int lowered_count_registers(const lowered_kernel *code);

void lowered_print(text *out, const lowered_kernel *code);

/* Raises TN_ERROR_INTERNAL for a value or variable used out of scope, or a type that is wrong. */
void lowered_verify(const lowered_kernel *code);

/* ---- Passes, in the order that they run */

/* Spells out what the target's language lacks or leaves undefined. */
void legalize(lowered_kernel *code);

/* Where arithmetic is scalar, joins neighbouring loads, and stores, into aligned wide ones. */
void join_accesses(lowered_kernel *code);

/* Uses a target's own instruction where one does the work of several. */
void pick_instructions(lowered_kernel *code);

void remove_dead_code(lowered_kernel *code);

/* Gives each division, modulo, minimum and maximum a variable, as far out as it can stand. */
void hoist_indices(lowered_kernel *code);

#endif
