/* Promotion, numbers beside tensors, and the arithmetic that C leaves undefined. */
#include "api/tensors.h"

static void dtypes_promote_as_documented(arena *memory) {
  static const tn_dtype table[][3] = {
      {TN_BOOL, TN_U8, TN_U8},     {TN_I8, TN_I32, TN_I32},   {TN_U8, TN_U16, TN_U16},
      {TN_U8, TN_I8, TN_I16},      {TN_U8, TN_I16, TN_I16},   {TN_U16, TN_I8, TN_I32},
      {TN_U32, TN_I32, TN_I64},    {TN_I64, TN_F16, TN_F16},  {TN_U64, TN_F32, TN_F32},
      {TN_BOOL, TN_BF16, TN_BF16}, {TN_F16, TN_BF16, TN_F32}, {TN_BF16, TN_F32, TN_F32},
      {TN_F32, TN_F64, TN_F64},
  };
  tn_context *context = open_context(memory);
  for (int i = 0; i < COUNT_OF(table); i++) {
    tn_tensor *a = tn_ones(context, table[i][0], TN_SHAPE(2));
    tn_tensor *b = tn_ones(context, table[i][1], TN_SCALAR_SHAPE);
    tn_tensor *results[] = {tn_add(a, b), tn_add(b, a), tn_where(tn_equal(a, b), a, b),
                            tn_concat(TN_LIST(a, tn_unsqueeze(b, 0)), 0)};
    for (int n = 0; n < COUNT_OF(results); n++) {
      assert_int_equal(tn_check(results[n]), TN_OK);
      assert_int_equal(tn_dtype_of(results[n]), table[i][2]);
    }
  }
}

static void a_number_takes_the_dtype_that_holds_it(arena *memory) {
  static const struct {
    tn_dtype given, result;
    double number;
  } table[] = {
      {TN_BF16, TN_BF16, 0.5}, {TN_F64, TN_F64, 0.1}, {TN_U8, TN_U8, 200},  {TN_U8, TN_I64, 300},
      {TN_U8, TN_I64, -1},     {TN_I32, TN_F32, 0.5}, {TN_BOOL, TN_I64, 1},
  };
  tn_context *context = open_context(memory);
  for (int i = 0; i < COUNT_OF(table); i++) {
    tn_tensor *one = tn_ones(context, table[i].given, TN_SHAPE(1));
    tn_tensor *product = tn_times(one, table[i].number);
    assert_int_equal(tn_dtype_of(product), table[i].result);
    assert_int_equal(tn_dtype_of(tn_number(one, table[i].number)), table[i].result);
    assert_true(tn_item(product) == table[i].number);
  }
}

static void a_number_beside_a_half_type_is_not_rounded(arena *memory) {
  tn_tensor *x = tn_full(open_context(memory), TN_F16, TN_SHAPE(1), 0x1p-10);
  assert_true(tn_item(tn_times(x, 0x1p20)) == 1024);
}

static void integer_division_is_pythons_and_never_traps(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *a = INTEGERS(context, -7, 7, -7, INT64_MIN);
  tn_tensor *b = INTEGERS(context, 3, -3, 0, -1);
  tn_tensor *both = tn_concat(TN_LIST(tn_floor_divide(a, b), tn_modulo(a, b)), 0);
  const int64_t expected[] = {-3, -3, 0, INT64_MIN, 2, -2, 0, 0};
  assert_memory_equal(elements_of(memory, both), expected, sizeof expected);
}

static void new_numbers_and_new_rows_compile_nothing(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *data = tn_times(tn_arange(context, 8), 10);
  assert_int_equal(tn_evaluate(context, TN_LIST(data)), TN_OK);
  int64_t compilations = 0;
  for (int step = 0; step < 6; step++) {
    tn_tensor *batch = tn_cast(tn_slice(data, 0, step, step + 2, 1), TN_F32);
    tn_tensor *total = tn_sum(tn_plus(tn_times(batch, step), 1), TN_ALL_AXES);
    assert_true(tn_item(total) == (20 * step + 10) * step + 2);
    if (step == 0) compilations = tn_compilation_count(context);
  }
  assert_int_equal(tn_compilation_count(context), compilations);
}

static void a_slice_of_a_slice_is_taken_once(arena *memory) {
  tn_context *context = open_context(memory);
  tn_tensor *tail = tn_slice(tn_plus(INTEGERS(context, 0, 1, 2, 3), 1), 0, 2, TN_END, 1);
  assert_int_equal(tn_evaluate(context, TN_LIST(tail)), TN_OK);
  assert_memory_equal(elements_of(memory, tn_slice(tail, 0, 0, TN_END, 1)), ((int64_t[]){3, 4}),
                      2 * sizeof(int64_t));
}

TEST_MAIN(TEST(a_slice_of_a_slice_is_taken_once), TEST(dtypes_promote_as_documented),
          TEST(a_number_takes_the_dtype_that_holds_it),
          TEST(a_number_beside_a_half_type_is_not_rounded),
          TEST(integer_division_is_pythons_and_never_traps),
          TEST(new_numbers_and_new_rows_compile_nothing))
