/* Graphs for a GPU that is made out to be small, so that small shapes reach its large plans. With
 * TENTER_DEVICE=cuda the kernels run; otherwise NVRTC only compiles them.
 *
 * Operands are multiples of a quarter, so a product is exact in every type and in any order. */
#ifndef TENTER_TESTS_TRIAL_H
#define TENTER_TESTS_TRIAL_H

#include "compile/compile.h"
#include "support/harness.h"

enum { PLAIN = 0, WARPS = HAS_WARP_MATRIX, WARPGROUPS = HAS_WARP_MATRIX | HAS_WARPGROUP_MATRIX };

/* In place of an extent: the graph's one size, which is 1, 37, 200 and 0 in turn. */
enum { N = -1 };

typedef struct trial {
  arena *memory;
  function whole;
  const expr *size;
  uint64_t seed;
  options settings;
  target machine;
  text listing;
} trial;

/* The machine is made out to have only these features and so many processors. */
trial start_trial(arena *memory, unsigned features, int processors);

/* ---- Graphs */

shape dims_of(const trial *run, int rank, const int64_t *extents);
#define DIMS(...) dims_of(run, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

typedef enum lie { AS_GIVEN, TRANSPOSED, CONSTANT } lie;

const node *input(trial *run, tn_dtype dtype, shape dims);
const node *constant(trial *run, tn_dtype dtype, shape dims);
const node *operand(trial *run, tn_dtype dtype, shape dims, lie how);
void add_output(trial *run, const node *x);

typedef struct product {
  tn_dtype dtype;
  int64_t batch, rows, columns, depth;
  lie left, right;
} product;

/* With a bias and a residual, stored in the operands' type, and for some widths in f32 too. */
void add_product(trial *run, product of);

typedef struct filtering {
  tn_dtype dtype;
  int64_t images, channels, side, outputs, taps;
  int stride, dilation, groups;
} filtering;

void add_convolution(trial *run, filtering of);

typedef struct heads {
  tn_dtype dtype;
  int64_t count, queries, keys, depth, width;
  lie how;
  bool zero_void_rows;
} heads;

/* Query q is masked from its first 3q keys, so that whole chunks and whole rows are. */
void add_attention(trial *run, heads of);

/* With the parts of its gradient that can share scores. Each query sees a band of keys. */
void add_banded_attention(trial *run, heads of, int band);

/* ---- Checking */

const compilation *compile_copy(trial *run, depth stop_after, text *listing);
void check(trial *run, double tolerance);
void assert_planned(const trial *run, const char *part);
int count_planned(const trial *run, const char *part);

#endif
