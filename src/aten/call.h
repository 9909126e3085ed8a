/* One call being imported, as its operator's translator sees it. Arguments go by their names in
 * PyTorch's schema; one that is None is not there. Whatever is missing or of the wrong kind raises.
 *
 * PyTorch has worked out the type of every result, so a translator may read it instead of finding
 * it again. What a translator gives is cast to that dtype, and reshaped if its rank differs: axes
 * of length 1 need be neither dropped nor kept. */
#ifndef TENTER_ATEN_CALL_H
#define TENTER_ATEN_CALL_H

#include "aten/aten.h"
#include "ops/reductions.h"

typedef struct aten_type {
  bool is_none;
  tn_dtype dtype;
  shape dims;
} aten_type;

/* What calls share. */
typedef struct aten_scope {
  graph *graph;
  arena *scratch;
  table values, sizes; /* by name */
  table recalled;      /* by node id: see aten_recall */
} aten_scope;

typedef struct aten_operator aten_operator;

typedef struct aten_call {
  graph *graph;
  aten_scope *scope;
  const aten_operator *entry;
  aten_terms arguments; /* a name, its value, a name... */
  const node *self;     /* if not NULL, it stands in for the argument "self" */
  int result_count;
  const aten_type *types;
  const node **results;
} aten_call;

/* Returns the first result, and sets any others. */
typedef const node *aten_translator(aten_call *call);

struct aten_operator {
  const char *names; /* with spaces between; a table ends with NULL */
  aten_translator *translate;
  /* What a translator that serves several operators applies: */
  union {
    unary_op *unary;
    binary_op *binary;
    reduction_op *reduction;
    int number;
  };
  aten_translator *forward; /* for aten_gradient */
};

/* One table for each translate_*.c. */
extern const aten_operator aten_elementwise[], aten_shapes[], aten_creations[], aten_indexing[],
    aten_reductions[], aten_norms[], aten_products[], aten_images[];

/* ---- Terms */

int64_t aten_term_integer(const aten_term *number);
const expr *aten_term_size(const aten_scope *scope, const aten_term *size);
const node *aten_term_value(const aten_scope *scope, const aten_term *name);
aten_type aten_term_type(const aten_scope *scope, const aten_term *type);

/* ---- Arguments */

bool is_given(const aten_call *call, const char *name);

const node *given_tensor(const aten_call *call, const char *name);
const node *given_optional(const aten_call *call, const char *name); /* or NULL */
node_list given_tensors(const aten_call *call, const char *name);    /* NULL for each None */

/* With at least one axis, since PyTorch lets "dim" be 0 or -1 where there is none. */
const node *given_array(const aten_call *call, const char *name);

/* A tensor, a size or a number, as that dtype. */
const node *given_operand(const aten_call *call, const char *name, tn_dtype dtype);

/* The dtype in which PyTorch compares two operands. */
tn_dtype given_common_dtype(const aten_call *call, const char *first, const char *second);

const expr *given_size(const aten_call *call, const char *name);
shape given_shape(const aten_call *call, const char *name);

/* These must be constant. A list that is not given is empty, and a flag false. */
int64_t given_integer(const aten_call *call, const char *name);
number_list given_integers(const aten_call *call, const char *name);
double given_real(const aten_call *call, const char *name);
bool given_flag(const aten_call *call, const char *name);
bool given_word_is(const aten_call *call, const char *name, const char *word);

int given_axis(const aten_call *call, const char *name, const node *of);

/* ---- Results */

static inline tn_dtype result_dtype(const aten_call *call) {
  return call->types[0].dtype;
}

static inline const shape *result_shape(const aten_call *call) {
  return &call->types[0].dims;
}

bool wants_result(const aten_call *call, int number);
void set_result(aten_call *call, int number, const node *value); /* if there is such a result */

static inline const node *flattened(const node *x) {
  return op_merge_axes(x, 0, node_rank(x));
}

/* ---- Gradients and randomness */

/* Sets result n, if it is wanted, to the gradient by watched[n]; those may be NULL. */
const node *pull_results(aten_call *call, const node *y, const node *gradient,
                         const node *const *watched, int count);

/* The translator of an operator that gives the gradient of entry->forward by "self", from
 * "grad_output" and the same arguments. A linear one need not be given "self". */
aten_translator aten_gradient;

/* Wherever `computed` is used, the function will read `saved`, which has the same value. */
void aten_recall(const aten_call *call, const node *computed, const node *saved);

/* Where the random state is kept, for the functions of ops/random.h. */
const node **aten_random_state(const aten_call *call);

#endif
