/* Every GPU plan agrees with the reference, on shapes that are chosen to reach it and to leave
 * ragged edges. */
#include <math.h>
#include <string.h>

#include "gpu/trial.h"

/* ---- Contractions */

static void plain_arithmetic_takes_every_type(arena *memory) {
  trial run = start_trial(memory, PLAIN, 1);
  add_product(&run, (product){TN_F32, 1, 250, 252, 67, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_F32, 2, N, 37, 20, TRANSPOSED, TRANSPOSED});
  add_product(&run, (product){TN_F32, 1, 5, 9, N, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_F64, 3, 61, 60, 33, AS_GIVEN, TRANSPOSED});
  add_product(&run, (product){TN_I8, 1, 30, 31, 300, TRANSPOSED, AS_GIVEN});
  add_product(&run, (product){TN_I32, 1, 275, 1, 1, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_I64, 1, 1, 70, 40, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_BF16, 1, 33, 1, 64, AS_GIVEN, AS_GIVEN});
  add_convolution(&run, (filtering){TN_F32, 2, 16, 9, 20, 3, 2, 1, 1});
  check(&run, 0);
  assert_planned(&run, "plan thread_contraction");
  assert_planned(&run, "block 128, thread 8");
}

static void add_every_staging(trial *run) {
  add_product(run, (product){TN_BF16, 1, N, 72, 136, AS_GIVEN, CONSTANT});
  add_product(run, (product){TN_F16, 2, 70, 43, 200, AS_GIVEN, TRANSPOSED});
  add_product(run, (product){TN_BF16, 2, 72, 136, 75, TRANSPOSED, AS_GIVEN});
  add_product(run, (product){TN_F16, 2, 40, 50, 70, TRANSPOSED, CONSTANT});
  add_product(run, (product){TN_F16, 1, 9, 24, 72, AS_GIVEN, AS_GIVEN});
  add_product(run, (product){TN_BF16, 1, 24, 40, N, TRANSPOSED, AS_GIVEN});
  add_product(run, (product){TN_BF16, 1, 35, 37, 71, AS_GIVEN, AS_GIVEN});
  add_product(run, (product){TN_F32, 1, 70, 40, 100, AS_GIVEN, CONSTANT});
  add_product(run, (product){TN_F32, 1, 36, 40, 44, TRANSPOSED, TRANSPOSED});
  add_convolution(run, (filtering){TN_BF16, 2, 24, 9, 40, 3, 1, 1, 1});
  add_convolution(run, (filtering){TN_BF16, 2, 3, 19, 16, 7, 2, 1, 1});
  add_convolution(run, (filtering){TN_F32, N, 3, 8, 8, 5, 2, 1, 1});
  add_convolution(run, (filtering){TN_F16, 1, 32, 10, 24, 3, 2, 1, 2});
  run->settings.precision = PRECISION_TF32;
}

static void assert_every_staging(const trial *run, const char *fill) {
  assert_planned(run, "operands copied, packed");
  assert_planned(run, format_string(run->memory, "operands %s, %s;", fill, fill));
  assert_planned(run,
                 format_string(run->memory, "operands %s transposed, %s transposed", fill, fill));
  assert_planned(run, "operands computed, computed transposed");
}

static void warps_take_operands_however_they_lie(arena *memory) {
  trial run = start_trial(memory, WARPS, 4);
  add_every_staging(&run);
  check(&run, 0);
  assert_planned(&run, "plan warp_contraction");
  assert_every_staging(&run, "copied");
}

static void warps_take_large_tiles(arena *memory) {
  trial run = start_trial(memory, WARPS, 1);
  add_product(&run, (product){TN_BF16, 1, 250, 248, 328, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_F16, 1, 376, 56, 264, TRANSPOSED, AS_GIVEN});
  check(&run, 0);
  assert_planned(&run, "block 128, thread 64");
}

static void warpgroups_take_operands_however_they_lie(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 4);
  add_every_staging(&run);
  check(&run, 0);
  assert_planned(&run, "plan warpgroup_contraction");
  assert_every_staging(&run, "mapped");
}

static void resident_blocks_take_tile_after_tile(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 2);
  add_product(&run, (product){TN_BF16, 1, 250, 250, 3096, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_BF16, 1, 250, 184, 1096, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_F16, 3, 380, 120, 200, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_BF16, 1, 1200, 56, 64, AS_GIVEN, TRANSPOSED});
  check(&run, 0);
  assert_planned(&run, "2 teams");
  assert_planned(&run, "block 128, thread 64");
}

static const node *multiply(const node *left, const node *right) {
  int batch = node_rank(left) - 2;
  return node_contract(left, right, (contraction_axes){batch, 1, 1, 1}, left->dtype);
}

static void blocks_share_tiles_and_send_results_through_maps(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPGROUPS, 2)}, sizeof(trial));
  add_output(run, multiply(input(run, TN_BF16, DIMS(250, 3080)),
                           operand(run, TN_BF16, DIMS(3080, 248), TRANSPOSED)));
  const node *y = multiply(operand(run, TN_F16, DIMS(1, 248, 3080), TRANSPOSED),
                           input(run, TN_F16, DIMS(1, 3080, 232)));
  add_output(run, node_cast(y, TN_F32));
  add_product(run, (product){TN_BF16, 1, 500, 248, 456, AS_GIVEN, CONSTANT});
  check(run, 0);
  assert_planned(run, "mapped, mapped; 4 stages; 2 blocks share the right tiles; results mapped");
  assert_planned(run,
                 "mapped transposed; 4 stages; 2 blocks share the right tiles; results mapped");
  assert_planned(run, "packed; 5 stages; 2 teams; 2 blocks share the right tiles; results mapped");
}

/* Heads lie side by side in their rows, two share each right operand, and lengths may be 0. */
static void maps_follow_views_and_sizes(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPGROUPS, 4)}, sizeof(trial));
  permutation heads_first = {{1, 2, 0, 3}};
  shape all = DIMS(N, 2, 2, 40);
  const node *left = node_permute(input(run, TN_F16, all), heads_first);
  const node *right = node_expand(input(run, TN_F16, DIMS(N, 2, 1, 40)), &all);
  add_output(run, multiply(node_permute(left, permutation_moving(4, 3, 2)),
                           node_permute(right, heads_first)));
  const node *rows = input(run, TN_F16, DIMS(N, 96));
  rows = node_slice(rows, 1, graph_number(rows->graph, 16), 1, graph_number(rows->graph, 72));
  add_output(run, multiply(rows, constant(run, TN_F16, DIMS(72, 40))));
  add_product(run, (product){TN_BF16, 1, 16, 24, 9000, TRANSPOSED, AS_GIVEN});
  check(run, 0);
  assert_null(strstr(text_string(&run->listing), "copied"));
}

static void clusters_split_the_depth_of_skinny_products(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 132);
  add_product(&run, (product){TN_BF16, 1, 49, 72, 4000, AS_GIVEN, CONSTANT});
  add_product(&run, (product){TN_F16, 1, 1, 43, 1608, AS_GIVEN, TRANSPOSED});
  add_product(&run, (product){TN_BF16, 1, 20, 24, 1001, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_F32, 1, 8, 8, N, TRANSPOSED, AS_GIVEN});
  add_product(&run, (product){TN_F32, 1, 19, 35, 1001, AS_GIVEN, CONSTANT});
  check(&run, 0);
  assert_planned(&run, "depth split 8 ways");
}

static void few_deep_tiles_are_cut_into_many(arena *memory) {
  trial run = start_trial(memory, WARPS, 108);
  add_product(&run, (product){TN_BF16, 1, 16, 24, 9000, TRANSPOSED, AS_GIVEN});
  add_product(&run, (product){TN_F32, 2, 9, 5, 4099, AS_GIVEN, TRANSPOSED});
  check(&run, 0);
  assert_int_equal(count_planned(&run, "kernel reduce"), 2);
}

static void long_ragged_rows_are_padded(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 4);
  add_product(&run, (product){TN_BF16, 1, 131, 129, 515, AS_GIVEN, AS_GIVEN});
  add_product(&run, (product){TN_F16, 1, 131, 515, 129, TRANSPOSED, CONSTANT});
  check(&run, 0);
  assert_int_equal(count_planned(&run, "plan warpgroup_contraction"), 2);
}

static void tiles_go_down_bands_when_the_cache_is_small(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 132);
  run.machine.l2_bytes = 1024;
  add_product(&run, (product){TN_BF16, 2, 1200, 72, 16, AS_GIVEN, CONSTANT});
  check(&run, 0);
}

/* A NaN must reach only the results whose windows hold it. */
static void add_image_with_holes(trial *run) {
  const node *x = input(run, TN_F32, DIMS(1, 1, 200));
  x = node_where(node_binary(ALU_EQ, x, node_like(x, 1)), node_like(x, NAN), x);
  add_output(run,
             node_convolve(x, constant(run, TN_F32, DIMS(8, 1, 3)), (convolution){1, {2}, {1}}));
}

static void few_channels_are_widened_until_they_can_be_copied(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 4);
  run.settings.precision = PRECISION_BF16;
  add_convolution(&run, (filtering){TN_F32, 2, 3, N, 16, 7, 2, 1, 1});
  add_convolution(&run, (filtering){TN_F32, 1, 1, 12, 8, 3, 3, 2, 1});
  add_convolution(&run, (filtering){TN_F32, 1, 2, 12, 8, 1, 4, 1, 1});
  add_convolution(&run, (filtering){TN_F16, 1, 12, 4, 8, 3, 2, 1, 1});
  add_image_with_holes(&run);
  check(&run, 0);
  assert_null(strstr(text_string(&run.listing), "operands computed"));
}

static void half_results_take_quick_functions(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPS, 4)}, sizeof(trial));
  const node *x =
      node_contract(input(run, TN_F16, DIMS(40, 32)), constant(run, TN_F16, DIMS(32, 32)),
                    (contraction_axes){0, 1, 1, 1}, TN_F32);
  const node *one = node_like(x, 1);
  add_output(run, node_cast(node_unary(ALU_ERF, x), TN_F16));
  add_output(run, node_cast(node_unary(ALU_TANH, x), TN_F16));
  add_output(run,
             node_cast(node_binary(ALU_DIV, one, node_binary(ALU_ADD, one, node_unary(ALU_EXP, x))),
                       TN_F16));
  check(run, 0x1p-10);
  compile_copy(run, DEPTH_SOURCE, &run->listing);
  assert_planned(run, "quick_tanh");
}

/* ---- Attention */

static void attention_runs_on_matrix_units(arena *memory) {
  for (unsigned features = WARPS; features <= WARPGROUPS; features += HAS_WARPGROUP_MATRIX) {
    trial run = start_trial(memory, features, 4);
    add_attention(&run, (heads){TN_BF16, 2, N, N, 64, 64, AS_GIVEN, true});
    add_attention(&run, (heads){TN_F16, 1, 72, 136, 40, 24, TRANSPOSED, false});
    add_attention(&run, (heads){TN_F16, 2, 5, N, 19, 13, AS_GIVEN, true});
    add_attention(&run, (heads){TN_BF16, 1, 70, 150, 128, 128, AS_GIVEN, false});
    add_attention(&run, (heads){TN_BF16, 1, 72, 72, 136, 168, TRANSPOSED, false});
    check(&run, 8e-3);
    assert_planned(&run, features == WARPS ? "thread 16, vector 16" : "thread 16, vector 64");
  }
}

static void attention_runs_in_plain_arithmetic(arena *memory) {
  for (unsigned features = PLAIN; features <= WARPS; features += WARPS) {
    trial run = start_trial(memory, features, 4);
    add_attention(&run, (heads){TN_F32, 2, N, N, 64, 64, AS_GIVEN, true});
    add_attention(&run, (heads){features ? TN_F32 : TN_BF16, 1, 70, 75, 19, 35, TRANSPOSED, false});
    check(&run, 1e-5);
    assert_planned(&run, "shares: shared");
  }
}

static void parts_of_attention_share_their_scores(arena *memory) {
  const struct {
    unsigned features;
    heads sizes;
  } cases[] = {{WARPGROUPS, {TN_BF16, 1, 260, 260, 64, 64, AS_GIVEN, true}},
               {WARPGROUPS, {TN_F16, 2, 136, 136, 96, 96, TRANSPOSED, true}},
               {WARPS, {TN_F16, 1, N, N, 24, 24, AS_GIVEN, true}},
               {WARPS, {TN_F32, 1, 70, 70, 20, 20, AS_GIVEN, true}}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    trial run = start_trial(memory, cases[i].features, 1);
    add_banded_attention(&run, cases[i].sizes, 150);
    check(&run, cases[i].sizes.dtype == TN_F32 ? 1e-5 : 8e-3);
    assert_int_equal(count_planned(&run, "kernel attention"), 2);
    assert_int_equal(count_planned(&run, "kernel map"), 1);
    if (i == 1) assert_planned(&run, "block 128, thread 16");
  }
}

static void resident_blocks_attend_with_maps(arena *memory) {
  trial run = start_trial(memory, WARPGROUPS, 2);
  add_attention(&run, (heads){TN_BF16, 2, N, N, 64, 64, AS_GIVEN, true});
  add_attention(&run, (heads){TN_F16, 3, 72, 136, 40, 24, TRANSPOSED, false});
  add_banded_attention(&run, (heads){TN_BF16, 1, 330, 330, 128, 128, AS_GIVEN, true}, 200);
  check(&run, 8e-3);
  assert_int_equal(count_planned(&run, "plan warpgroup_attention"), 7);
}

/* Each block takes several tiles, and each tile has one chunk of keys and a mask of its own. */
static void one_chunk_of_keys_has_its_own_terms(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPGROUPS, 2)}, sizeof(trial));
  shape lines = DIMS(5, 128, 64), scores = DIMS(5, 128, 128);
  const node *in[] = {input(run, TN_BF16, lines), input(run, TN_BF16, lines),
                      input(run, TN_BF16, lines), NULL, NULL};
  in[SCORE_BIAS] = node_expand(input(run, TN_F32, DIMS(5, 1, 128)), &scores);
  in[SCORE_KEEP] = node_expand(input(run, TN_BOOL, DIMS(5, 1, 128)), &scores);
  add_output(run, node_attention(in, (attention){0.125, false}, TN_F32));
  check(run, 8e-3);
  assert_planned(run, "terms: shared");
}

static void few_queries_split_their_keys(arena *memory) {
  trial run = start_trial(memory, WARPS, 8);
  add_attention(&run, (heads){TN_BF16, 2, 1, 1100, 32, 32, AS_GIVEN, true});
  add_attention(&run, (heads){TN_F16, 1, 60, 1024, 16, 24, AS_GIVEN, false});
  check(&run, 8e-3);
  assert_int_equal(count_planned(&run, "kernel attention"), 2);
  assert_planned(&run, "normal batch 16");
}

/* ---- A few rows */

static void vectors_meet_weights_however_they_lie(arena *memory) {
  for (unsigned features = PLAIN; features <= WARPGROUPS; features += WARPGROUPS) {
    trial run = start_trial(memory, features, 4);
    add_product(&run, (product){TN_BF16, 1, 1, 43, 4200, AS_GIVEN, CONSTANT});
    add_product(&run,
                (product){TN_F32, 2, 4, 9, 131, TRANSPOSED, features ? CONSTANT : TRANSPOSED});
    if (features) add_product(&run, (product){TN_F16, N, 3, 21, 576, AS_GIVEN, TRANSPOSED});
    check(&run, 0);
    assert_int_equal(count_planned(&run, "plan vector_contraction"), features ? 3 : 2);
  }
}

static const node *across_row(const node *x, alu_op alu) {
  return node_expand(node_reduce(x, alu, AXIS(1)), x->shape);
}

/* The second norm is an output too, so it keeps its kernel. */
static void products_of_a_vector_take_in_its_norm(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPGROUPS, 4)}, sizeof(trial));
  for (int64_t depth = 1100; depth > 0; depth -= 900) {
    const node *x = input(run, TN_F32, DIMS(1, depth));
    x = node_binary(ALU_SUB, node_binary(ALU_SUB, x, node_like(x, 3)), across_row(x, ALU_MIN));
    x = node_binary(ALU_DIV, x, across_row(x, ALU_MAX));
    x = node_binary(ALU_MUL, x, constant(run, TN_F32, DIMS(1, depth)));
    for (lie how = TRANSPOSED; how <= CONSTANT; how++) {
      add_output(run, node_contract(x, operand(run, TN_F32, DIMS(depth, 16), how),
                                    (contraction_axes){0, 1, 1, 1}, TN_F32));
    }
    if (depth == 200) add_output(run, x);
  }
  check(run, 0);
  assert_int_equal(count_planned(run, "kernel reduce"), 1);
}

/* Each of two heads of keys serves three heads of queries. */
static void add_grouped_attention(trial *run, tn_dtype dtype, int64_t spacing) {
  shape lines = DIMS(2, 1, N, 64), scores = DIMS(2, 3, 1, N);
  scores.dims[3] = lines.dims[2] = expr_times(run->size, spacing);
  shape repeated = shape_with(&lines, 1, scores.dims[1]);
  const node *in[] = {input(run, dtype, DIMS(2, 3, 1, 64)),
                      node_expand(input(run, dtype, lines), &repeated),
                      node_expand(input(run, dtype, lines), &repeated), input(run, TN_F32, scores),
                      node_literal(run->whole.graph, TN_BOOL, (scalar){.integer = 1}, &scores)};
  add_output(run, node_attention(in, (attention){0.4, false}, TN_F32));
}

static void a_few_queries_stream_their_keys(arena *memory) {
  for (unsigned features = PLAIN; features <= WARPGROUPS; features += WARPGROUPS) {
    trial run = start_trial(memory, features, 16);
    add_grouped_attention(&run, features ? TN_BF16 : TN_F32, features ? 6 : 1);
    add_attention(&run, (heads){TN_F16, 2, 8, features ? 20 : N, 19, 40, AS_GIVEN, features});
    check(&run, 1e-5);
    assert_int_equal(count_planned(&run, "plan vector_attention"), features ? 3 : 2);
    assert_int_equal(count_planned(&run, "kernel"), 2);
    if (features) assert_planned(&run, "block 3, thread 3");
    if (features) assert_planned(&run, "partials: shared");
  }
}

/* ---- Others */

static void windows_that_overlap_are_taken_in_strips(arena *memory) {
  trial run = start_trial(memory, PLAIN, 1);
  run.settings.precision = PRECISION_BF16;
  add_convolution(&run, (filtering){TN_F32, N, 16, 8, 16, 3, 1, 1, 16});
  add_convolution(&run, (filtering){TN_F16, 9, 22, 16, 22, 5, 2, 1, 22});
  add_convolution(&run, (filtering){TN_F32, 4, 16, 6, 32, 3, 1, 1, 16});
  check(&run, 0);
  assert_int_equal(count_planned(&run, ": interleaved"), 3);
  assert_planned(&run, "global bf16[n, 6, 13, 16]");
}

static void transpositions_go_square_by_square(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, PLAIN, 1)}, sizeof(trial));
  add_output(run, operand(run, TN_BF16, DIMS(2, 72, 136), TRANSPOSED));
  add_output(run, node_binary(ALU_ADD, operand(run, TN_F32, DIMS(N, 49, 20), TRANSPOSED),
                              input(run, TN_F32, DIMS(N, 49, 20))));
  check(run, 0);
  assert_int_equal(count_planned(run, "normal 16: thread"), 2);
  compile_copy(run, DEPTH_SOURCE, &run->listing);
  assert_int_equal(count_planned(run, "= in0["), 4); /* only rows of 49 are read singly */
}

static void a_scatter_deals_its_places_out(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, PLAIN, 2)}, sizeof(trial));
  for (int64_t width = 3; width <= 16; width += 13) {
    shape dims = DIMS(N, width);
    const node *indices = input(run, TN_I32, DIMS(N, width == 3 ? 3 : 1));
    add_output(run, node_scatter(input(run, TN_F32, DIMS(11, width)), 0,
                                 node_expand(indices, &dims), input(run, TN_F32, dims), width > 3));
  }
  check(run, 0);
  assert_planned(run, "normal 8: block");
}

static void many_rows_are_added_in_parts(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, PLAIN, 1)}, sizeof(trial));
  shape dims = DIMS(2051, 16);
  add_output(run, node_scatter(input(run, TN_F32, DIMS(11, 16)), 0,
                               node_expand(input(run, TN_I64, DIMS(2051, 1)), &dims),
                               input(run, TN_F32, dims), true));
  check(run, 0);
  assert_int_equal(count_planned(run, "kernel scatter"), 2);
}

static void a_long_row_masks_only_its_last_vector(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPS, 4)}, sizeof(trial));
  const node *padded = input(run, TN_F16, DIMS(2, 36872));
  const expr *zero = graph_number(padded->graph, 0);
  const node *x = node_slice(padded, 1, zero, 1, graph_number(padded->graph, 36867));
  add_output(run, node_reduce(node_cast(x, TN_F32), ALU_ADD, AXIS(1)));
  check(run, 0);
}

static void a_product_of_halves_is_stored_once_for_its_readers(arena *memory) {
  trial *run = arena_copy(memory, (trial[]){start_trial(memory, WARPS, 4)}, sizeof(trial));
  const node *y = node_contract(input(run, TN_F16, DIMS(40, 16)), input(run, TN_F16, DIMS(16, 32)),
                                (contraction_axes){0, 1, 1, 1}, TN_F16);
  y = node_cast(y, TN_F32);
  add_output(run, node_reduce(node_binary(ALU_MUL, y, y), ALU_ADD, AXIS(0)));
  add_output(run, node_reduce(node_unary(ALU_ABS, y), ALU_ADD, AXIS(1)));
  check(run, 0);
  assert_int_equal(count_planned(run, "global f16[40, 32]"), 1);
  assert_int_equal(count_planned(run, "global f32[40, 32]"), 0);
}

TEST_MAIN(TEST(plain_arithmetic_takes_every_type), TEST(warps_take_operands_however_they_lie),
          TEST(warps_take_large_tiles), TEST(warpgroups_take_operands_however_they_lie),
          TEST(resident_blocks_take_tile_after_tile),
          TEST(blocks_share_tiles_and_send_results_through_maps), TEST(maps_follow_views_and_sizes),
          TEST(resident_blocks_attend_with_maps), TEST(clusters_split_the_depth_of_skinny_products),
          TEST(few_deep_tiles_are_cut_into_many), TEST(long_ragged_rows_are_padded),
          TEST(tiles_go_down_bands_when_the_cache_is_small),
          TEST(few_channels_are_widened_until_they_can_be_copied),
          TEST(half_results_take_quick_functions), TEST(attention_runs_on_matrix_units),
          TEST(attention_runs_in_plain_arithmetic), TEST(parts_of_attention_share_their_scores),
          TEST(one_chunk_of_keys_has_its_own_terms), TEST(few_queries_split_their_keys),
          TEST(vectors_meet_weights_however_they_lie), TEST(products_of_a_vector_take_in_its_norm),
          TEST(a_few_queries_stream_their_keys), TEST(windows_that_overlap_are_taken_in_strips),
          TEST(transpositions_go_square_by_square), TEST(a_scatter_deals_its_places_out),
          TEST(many_rows_are_added_in_parts), TEST(a_long_row_masks_only_its_last_vector),
          TEST(a_product_of_halves_is_stored_once_for_its_readers))
