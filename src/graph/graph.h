/* The graph IR: what to compute.
 *
 * Nodes are immutable and interned, so equal pointers mean equal values, and an input's id is
 * always below its user's. The constructors here are strict: nothing broadcasts or promotes (that
 * is src/ops), and a broken rule raises. Where two symbolic sizes must agree and are not the same
 * expression, use graph_require and node_conform. */
#ifndef TENTER_GRAPH_GRAPH_H
#define TENTER_GRAPH_GRAPH_H

#include "base/alu.h"
#include "base/collective.h"
#include "base/shape.h"

typedef enum op_class {
  CLASS_STORED,      /* already in memory */
  CLASS_GENERATED,   /* computed from its position alone */
  CLASS_ELEMENTWISE, /* reads its inputs at its own position */
  CLASS_VIEW,        /* one element of one input, found by index arithmetic */
  CLASS_SELECTION,   /* one element of some input, found by a condition or a loaded index */
  CLASS_ANCHOR,      /* needs loops of its own, so a kernel is built around it */
} op_class;

/* X(id, name, class) */
#define OPS(X)                                \
  X(INPUT, "input", STORED)                   \
  X(WEIGHT, "weight", STORED)                 \
  X(PREPARED, "prepared", STORED)             \
  X(LITERAL, "literal", GENERATED)            \
  X(SIZE, "size", GENERATED)                  \
  X(IOTA, "iota", GENERATED)                  \
  X(ALU, "alu", ELEMENTWISE)                  \
  X(CAST, "cast", ELEMENTWISE)                \
  X(BITCAST, "bitcast", ELEMENTWISE)          \
  X(BARRIER, "barrier", ELEMENTWISE)          \
  X(MARK, "mark", ELEMENTWISE)                \
  X(RESHAPE, "reshape", VIEW)                 \
  X(PERMUTE, "permute", VIEW)                 \
  X(EXPAND, "expand", VIEW)                   \
  X(SLICE, "slice", VIEW)                     \
  X(WINDOW, "window", VIEW)                   \
  X(UNPACK, "unpack", VIEW)                   \
  X(PAD, "pad", SELECTION)                    \
  X(CONCAT, "concat", SELECTION)              \
  X(GATHER, "gather", SELECTION)              \
  X(REDUCE, "reduce", ANCHOR)                 \
  X(SCAN, "scan", ANCHOR)                     \
  X(SORT, "sort", ANCHOR)                     \
  X(SCATTER, "scatter", ANCHOR)               \
  X(CONTRACT, "contract", ANCHOR)             \
  X(PACK_CODES, "pack_codes", ANCHOR)         \
  X(CONTRACT_CODES, "contract_codes", ANCHOR) \
  X(CONVOLVE, "convolve", ANCHOR)             \
  X(ATTENTION, "attention", ANCHOR)           \
  X(ATTENTION_PART, "attention_part", ANCHOR) \
  X(COLLECTIVE, "collective", ANCHOR)         \
  X(CUSTOM, "custom", ANCHOR)

typedef enum op {
#define X(id, name, class) OP_##id,
  OPS(X)
#undef X
} op;

/* A constant array in host memory, row-major and perhaps not aligned. Its address is its identity.
 * Whoever made it keeps the bytes alive for as long as anything compiled from it. */
typedef struct weight {
  const char *name;
  const void *bytes;
  size_t size_bytes;
  bool is_mapped; /* from a file, read-only: its pages can be dropped, and will come back */
} weight;

/* Axis n of the result is axis from[n] of the input. */
typedef struct permutation {
  uint8_t from[MAX_RANK];
} permutation;

/* left [batch.., rows.., depth..] x right [batch.., depth.., columns..]
 * -> [batch.., rows.., columns..]. These count the axes of each group. */
typedef struct contraction_axes {
  int batch, rows, depth, columns;
} contraction_axes;

/* Of quantised weights; see codes.h. */
typedef struct coding {
  int bits, group, zero, scale_factors;
} coding;

enum { MAX_SPATIAL_RANK = 3 };
typedef struct convolution {
  int groups;
  int strides[MAX_SPATIAL_RANK];
  int dilations[MAX_SPATIAL_RANK];
} convolution;

typedef struct attention {
  double scale;
  bool zero_void_rows; /* a row whose softmax would be NaN gives zeros */
} attention;

/* The inputs of an ATTENTION. */
enum { QUERIES, KEYS, VALUES, SCORE_BIAS, SCORE_KEEP, ATTENTION_INPUTS };

/* What the gradients of attention are made of. With s the scores of an ATTENTION, along the keys:
 */
typedef enum attention_part {
  PART_LOG_TOTAL,    /* log(sum exp(s)); the values, one column wide, are ignored */
  PART_WEIGHTED_SUM, /* exp(s) values */
  PART_SLOPE_SUM,    /* (exp(s) * where(keep, left right^T - offset, 0)) values */
} attention_part;

/* The further inputs of a PART_SLOPE_SUM, shaped as the queries, the keys and the bias, but for
 * the length of their rows. */
enum { SLOPE_LEFT = ATTENTION_INPUTS, SLOPE_RIGHT, SLOPE_OFFSET, SLOPE_INPUTS };

/* See marks.h. */
typedef enum mark_kind {
  MARK_WATCH,       /* `number` sets it apart */
  MARK_PLACEHOLDER, /* likewise */
  MARK_STOP,
  MARK_CALL,   /* of `number` outputs, then the inputs that they were computed from */
  MARK_RESULT, /* of output `number` of a call, then that call */
} mark_kind;

typedef struct gradient_rule gradient_rule;
typedef struct mark {
  mark_kind kind;
  int number;
  const gradient_rule *rule; /* of a call; one that has none is recomputed */
} mark;

/* What a user's kernel stores of one tensor. Its address is its identity, as with a weight. */
typedef struct custom_kernel {
  const char *name; /* of the tensor; or of the function in `source` */
  int launches;
  /* Either a definition (see src/compute), whose inputs the tensors that it stores earlier follow:
   */
  const char *definition, *schedule;
  int input_count;
  /* Or a whole source file: */
  const char *source;
  int64_t blocks, shared_bytes, numbers[MAX_USER_RANK];
  int threads, number_count;
} custom_kernel;

/* This process's part in a collective. */
typedef struct participation {
  collective how;
  standing place;
  int number; /* sets it apart, since other ranks may not find two of them equal */
  int turn;   /* from bucket_collectives */
} participation;

typedef union attributes {
  int number;           /* INPUT, PREPARED */
  const weight *weight; /* WEIGHT */
  scalar literal;       /* LITERAL */
  const expr *size;     /* SIZE */
  alu_op alu;           /* ALU */
  int axis;             /* IOTA, CONCAT, GATHER; for UNPACK, the axis of the panels */
  permutation order;    /* PERMUTE */
  bool is_kept;         /* BARRIER */
  struct {
    int axis;
    int64_t step;
    const expr *start;
  } slice;
  struct {
    int axis;
    int64_t stride, dilation;
  } window;
  struct {
    int axis;
    const expr *before;
    scalar value;
  } pad;
  struct {
    alu_op alu;
    axis_set axes;
  } reduce;
  struct {
    alu_op alu;
    int axis;
  } scan;
  struct {
    int axis;
    bool descending;
  } sort;
  struct {
    int axis;
    bool adds; /* or combines by `by`; else it replaces */
    alu_op by;
  } scatter;
  struct {
    double scale;
    attention_part which;
  } part;
  contraction_axes contract;
  coding coding;
  convolution convolve;
  attention attention;
  mark mark;
  participation collective;
  const custom_kernel *custom;
} attributes;

typedef struct graph graph;
typedef struct node node;
typedef LIST(const node *) node_list;

struct node {
  graph *graph;
  int id;
  op op;
  tn_dtype dtype;
  int input_count;
  const shape *shape; /* interned */
  const node *const *inputs;
  attributes as;
};

/* A set of the user's operations; see origin.h. */
typedef struct origin origin;

/* A condition on the sizes that the graph was built on. A run that breaks one needs a graph built
 * for its own sizes, which either works or fails with an exact message. */
typedef struct requirement {
  const expr *condition;
  const origin *origin;
} requirement;

/* One of the user's operations, as a front end built it. A skipped input or output is NULL. */
typedef struct operation_record {
  const origin *origin;
  node_list inputs, outputs;
  const char *refusal; /* why it could not be built, or NULL; its outputs are then stand-ins */
} operation_record;
typedef LIST(operation_record) operation_records;

struct graph {
  arena *memory;
  arena *node_memory; /* holds nothing else, so that a walk of a large graph reads few pages */
  expr_pool *exprs;
  int node_count;
  LIST(struct first_users) first_users; /* by node id; with `nodes`, they intern: see graph.c */
  table nodes, shapes;
  expr_list sizes; /* the size variables, by size_number */
  LIST(requirement) requirements;
  table required;
  const int64_t *const *example; /* points to the sizes of the run that it is built for; or NULL */
  const origin *current_origin;  /* given to every node made or found again */
  LIST(const origin *) origins;  /* by node id */
  operation_records operations; /* each after those that it reads; a front end may leave it empty */
  const bool *unaligned_inputs; /* by number, or NULL: resident, but off the usual boundary */
  bool keeps_rewrites;
  LIST(node_list) rewrites; /* for each pass: by id, what replaced each node that it met */
};

graph *graph_create(arena *memory);
const expr *graph_number(graph *owner, int64_t value);
const expr *graph_add_size(graph *owner, const char *name, interval bounds);

/* Records a condition. Returns false if it can never hold, recording nothing, or if it fails for
 * the graph's example, recording that. */
bool graph_require(graph *owner, const expr *condition);

/* Adds to `operations`, under the current origin. The lists are copied. */
const operation_record *graph_record_operation(graph *owner, node_list inputs, node_list outputs);

/* Whether sizes lie within `bounds` and meet every requirement. Both go by size_number. */
bool graph_serves(const graph *built, const interval *bounds, const int64_t *sizes);

const char *op_name(op code);
op_class node_class(const node *of);
const char *node_name(const node *of); /* "reshape", or for an ALU node "add" */
int node_rank(const node *of);
const expr *node_dim(const node *of, int axis); /* negative axes count from the end */
const expr *node_element_count(const node *of);
const char *node_type_string(const node *of, const int64_t *sizes, arena *memory); /* "f32[2, 3]" */
bool node_is_product(const node *of); /* a contraction, a convolution or attention */
bool node_is_alu(const node *of, alu_op alu);

/* For a GATHER or a SCATTER, the length that its indices must lie within; else NULL. */
const expr *node_index_limit(const node *of);

/* All that sets a node apart but its inputs, as numbers that can be compared. */
enum { SIGNATURE_WORDS = 6 };
void node_signature(const node *of, int64_t words[SIGNATURE_WORDS]);

/* The same operation, attributes and shape, on other inputs of the same shapes and dtypes. */
const node *node_with_inputs(const node *old, const node *const *inputs);

/* ---- Sources */

const node *node_input(graph *owner, int number, tn_dtype dtype, const shape *dims);
const node *node_weight(graph *owner, const weight *data, tn_dtype dtype, const shape *dims);

/* Output `number` of the set-up function, which is computed once. */
const node *node_prepared(graph *owner, int number, tn_dtype dtype, const shape *dims);

/* One value at every position. */
const node *node_literal(graph *owner, tn_dtype dtype, scalar value, const shape *dims);
const node *node_like(const node *model, double value);

/* The i64 value of a size at every position; a literal if it is constant. */
const node *node_size(graph *owner, const expr *size, const shape *dims);

/* The i64 index along `axis` at every position. */
const node *node_iota(graph *owner, const shape *dims, int axis);

/* ---- Elementwise: operands have one shape */

const node *node_alu(alu_op alu, const node *const *operands);
const node *node_unary(alu_op alu, const node *x);
const node *node_binary(alu_op alu, const node *a, const node *b);
const node *node_where(const node *condition, const node *a, const node *b);
const node *node_cast(const node *x, tn_dtype dtype);    /* as scalar_cast */
const node *node_bitcast(const node *x, tn_dtype dtype); /* of the same size; no bools */

/* x, stored as it stands: no rewrite or fusion looks through it. */
const node *node_barrier(const node *x);

/* A barrier on a constant, at which set-up stops: what follows from it is computed in each run. */
const node *node_keep(const node *x);

/* ---- Views. One that changes nothing returns its input. */

/* Requires the same number of elements. */
const node *node_reshape(const node *x, const shape *dims);
const node *node_permute(const node *x, permutation order);

/* Repeats axes of length 1. The rank stays. */
const node *node_expand(const node *x, const shape *dims);

/* Elements start, start + step... of an axis, all in range. `step` may be negative. */
const node *node_slice(const node *x, int axis, const expr *start, int64_t step, const expr *count);

/* x with each axis renamed to the size in `dims`, which is required to be equal. */
const node *node_conform(const node *x, const shape *dims);

typedef struct window {
  int64_t length, stride, dilation;
} window;

/* Every whole window along `axis`, which then counts the windows; a new last axis runs through
 * each. result[.., i, .., j] = x[.., i*stride + j*dilation, ..] */
const node *node_window(const node *x, int axis, window taps);

/* Reads x [batch.., panels, depth.., width] as [batch.., depth.., columns], where column c is at
 * place c % width of panel c / width. x is a barrier or prepared, so a kernel may read the padding
 * of the last panel. `batch` counts the leading axes. */
const node *node_unpack(const node *x, int batch, const expr *columns);

/* ---- Selections */

/* Neither amount is negative. */
const node *node_pad(const node *x, int axis, const expr *before, const expr *after, scalar value);
const node *node_concat(const node *const *pieces, int count, int axis);

/* result[.., i, ..] = x[.., indices[.., i, ..], ..]. The two agree in shape but on `axis`.
 * Indices are of a signed type; negative ones count from the end; one out of range fails the run.
 */
const node *node_gather(const node *x, int axis, const node *indices);

/* ---- Anchors. Half types accumulate in f32. */

/* By ADD, MUL, MAX or MIN. The reduced axes stay, with length 1. */
const node *node_reduce(const node *x, alu_op alu, axis_set axes);

/* The inclusive running reduction. */
const node *node_scan(const node *x, alu_op alu, int axis);

/* The i64 indices that put x in order along an axis. Equal elements keep their order, and NaN is
 * greater than everything. */
const node *node_sort(const node *x, int axis, bool descending);

/* x, with updates[.., i, ..] added to or put in place of x[.., indices[.., i, ..], ..], for each i
 * in turn. Updates have the shape of the indices, which are as for node_gather. */
const node *node_scatter(const node *x, int axis, const node *indices, const node *updates,
                         bool adds);

/* The same, combining by ADD, MUL, MAX or MIN. Only adding has derivatives. */
const node *node_scatter_by(alu_op by, const node *x, int axis, const node *indices,
                            const node *updates);

/* Each operand has the numeric dtype of the result, or is a half type for f32, or i8, u8 or i16 for
 * i32. Only narrow_operands makes products whose operands differ, or are such integers. */
const node *node_contract(const node *left, const node *right, contraction_axes axes,
                          tn_dtype result);

/* x [images, channels, spatial..], already padded, with filters [outputs, channels / groups,
 * taps..], gives [images, outputs, spatial..]. */
const node *node_convolve(const node *x, const node *filters, convolution how);

/* softmax(where(keep, scale * queries keys^T, 0) + bias) values, along the keys, for queries
 * [batch.., q, d], keys [batch.., k, d], values [batch.., k, e], and bias and keep [batch.., q, k].
 * The first three have one floating dtype; bias and the result have that, or f32 if it is half. */
const node *node_attention(const node *const inputs[ATTENTION_INPUTS], attention how,
                           tn_dtype result);

/* The result, the bias and the offset have the widened dtype of the queries. */
const node *node_attention_part(const node *const *inputs, attention_part which, double scale);

/* An ATTENTION or an ATTENTION_PART in simpler nodes, which do hold the matrix of scores. */
const node *spell_out_attention(const node *whole);

/* Its inputs are stored, row-major, and nothing is fused with it. */
const node *node_custom(graph *owner, const custom_kernel *kernel, node_list inputs, tn_dtype dtype,
                        const shape *dims);

/* Every rank gives an x of the same dtype and shape. For a REDUCE_SCATTER, which adds, the first
 * axis counts the ranks. Only types of 4 or 8 bytes are reduced. */
const node *node_collective(const node *x, participation part);

/* ---- Permutations */

permutation permutation_identity(int rank);
permutation permutation_inverse(permutation order, int rank);
permutation permutation_then(permutation first, permutation second, int rank);
permutation permutation_moving(int rank, int from, int to); /* takes one axis out and puts it in */
bool permutation_is_identity(permutation order, int rank);
shape shape_permuted(const shape *dims, permutation order);

#endif
