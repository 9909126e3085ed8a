/* Products, convolutions and attention of random sizes on a GPU of a few processors. Sizes are
 * often a tile exactly, since a loop of one turn is no loop, and its values outlive it. */
#include <inttypes.h>
#include <math.h>

#include "base/integer.h"
#include "gpu/trial.h"

#define PICK(...) \
  ((const int64_t[]){__VA_ARGS__})[draw(run, COUNT_OF(((const int64_t[]){__VA_ARGS__})))]

static int64_t draw(trial *run, int64_t choices) {
  return random_between(&run->seed, 0, choices - 1);
}

static tn_dtype any_half(trial *run) {
  return (tn_dtype)PICK(TN_BF16, TN_F16);
}

static void add_any_product(trial *run) {
  product of = {any_half(run), .batch = PICK(1, 1, 1, 3)};
  of.rows = PICK(N, 1, 4, 16, 64, 128, 256, 384, 512, 100, 333);
  of.columns = PICK(32, 64, 128, 192, 256, 384, 72, 200, 131);
  of.depth = PICK(16, 64, 64, 128, 192, 448, 40, 136, 67);
  of.left = (lie)PICK(AS_GIVEN, AS_GIVEN, TRANSPOSED);
  of.right = (lie)draw(run, 3);
  add_product(run, of);
}

static void add_any_convolution(trial *run) {
  filtering of = {any_half(run), .images = PICK(1, 4), .dilation = 1};
  of.channels = PICK(3, 16, 64, 128);
  of.side = PICK(11, 27, 8);
  of.outputs = PICK(32, 64, 128, 40);
  of.taps = PICK(1, 3);
  of.stride = (int)PICK(1, 2);
  of.groups = of.channels % 2 ? 1 : (int)PICK(1, 1, 2);
  add_convolution(run, of);
}

/* [batch, heads, lines, width], whose heads may lie side by side or be all the same. */
static const node *any_heads(trial *run, tn_dtype dtype, shape dims) {
  permutation swap = permutation_moving(4, 1, 2);
  switch (draw(run, 4)) {
    case 0: return node_permute(input(run, dtype, shape_permuted(&dims, swap)), swap);
    case 1:
      return node_expand(input(run, dtype, shape_with(&dims, 1, graph_number(run->whole.graph, 1))),
                         &dims);
    default: return input(run, dtype, dims);
  }
}

/* `neutral`, or an input that varies along some of the axes. */
static const node *any_term(trial *run, tn_dtype dtype, const shape *scores, int neutral) {
  const int64_t keys = AXIS(3), queries = AXIS(2);
  int64_t varies = PICK(0, 0, keys, keys | AXIS(0), keys | AXIS(0), keys | AXIS(0) | AXIS(1),
                        queries | AXIS(0) | AXIS(1), queries | keys | AXIS(1));
  if (!varies)
    return node_literal(run->whole.graph, dtype, scalar_of_integer(dtype, neutral), scores);
  shape dims = *scores;
  for (int axis = 0; axis < dims.rank; axis++) {
    if (!(varies & AXIS(axis))) dims.dims[axis] = graph_number(run->whole.graph, 1);
  }
  return node_expand(input(run, dtype, dims), scores);
}

static void add_any_attention(trial *run) {
  tn_dtype dtype = any_half(run);
  int64_t batch = PICK(1, 2, 3), count = PICK(2, 3), head = PICK(64, 64, 32, 128, 40);
  int64_t queries = PICK(N, 1, 64, 128, 128, 256, 77, 197);
  int64_t keys = PICK(queries, queries, N, 64, 128, 256, 77);
  shape scores = DIMS(batch, count, queries, keys);
  const node *in[SLOPE_INPUTS];
  for (int n = QUERIES; n <= VALUES; n++)
    in[n] = any_heads(run, dtype, DIMS(batch, count, n == QUERIES ? queries : keys, head));
  in[SCORE_BIAS] = any_term(run, TN_F32, &scores, 0);
  in[SCORE_KEEP] = any_term(run, TN_BOOL, &scores, 1);
  if (draw(run, 3) == 0) {
    const node *is_later = node_binary(ALU_LT, node_iota(run->whole.graph, &scores, 2),
                                       node_iota(run->whole.graph, &scores, 3));
    in[SCORE_BIAS] = node_where(is_later, node_like(in[SCORE_BIAS], -INFINITY), in[SCORE_BIAS]);
  }
  if (draw(run, 2)) {
    add_output(run, node_attention(in, (attention){0.125, draw(run, 2)}, TN_F32));
    return;
  }
  in[SLOPE_LEFT] = any_heads(run, dtype, *in[QUERIES]->shape);
  in[SLOPE_RIGHT] = any_heads(run, dtype, *in[KEYS]->shape);
  in[SLOPE_OFFSET] = any_term(run, TN_F32, &scores, 0);
  const node *sums =
      node_attention_part(in, (attention_part)PICK(PART_WEIGHTED_SUM, PART_SLOPE_SUM), 0.1);
  add_output(run, node_binary(ALU_MUL, sums, node_like(sums, 0.005))); /* to the others' size */
}

static void random_sizes_agree(arena *memory) {
  int64_t first = from_environment("TEST_FIRST_SEED", 1);
  for (int64_t seed = first; seed < first + from_environment("TEST_SEED_COUNT", 120); seed++) {
    arena *scratch = arena_create_child(memory);
    trial run = start_trial(scratch, seed % 7 ? WARPGROUPS : WARPS, 2 + (int)(seed / 5 % 2) * 2);
    if (run.settings.device != DEVICE_CUDA) skip();
    print_message("seed %" PRId64 "\n", seed);
    run.seed = (uint64_t)seed;
    bool attends = seed % 5 > 1;
    (attends ? add_any_attention : seed % 10 ? add_any_product : add_any_convolution)(&run);
    check(&run, attends ? 8e-3 : 0);
    arena_destroy(scratch);
  }
}

TEST_MAIN(TEST(random_sizes_agree))
