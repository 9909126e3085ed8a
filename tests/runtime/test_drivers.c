/* What every driver must do. It runs on the device that TENTER_DEVICE names. */
#include <pthread.h>
#include <string.h>

#include "support/harness.h"
#include "support/packages.h"

static execution *start_lookup(arena *memory, int addend) {
  workbench *bench = workbench_create(memory);
  make_lookup(bench, addend);
  return execution_create(memory, workbench_load(bench));
}

typedef struct trial {
  execution *state;
  int64_t n;
  const void *input;
  const atomic_bool *cancel;
} trial;

static void run_trial(void *state) {
  const trial *tried = state;
  execution_run(tried->state, &(run_request){&tried->n, &tried->input, .cancel = tried->cancel});
}

static void one_compilation_serves_every_size(arena *memory) {
  execution *state = start_lookup(memory, 3);
  const int64_t sizes[] = {5, 5, 5, 0, 1, 64, 65, 5, 300000, 5, 64, 2, 3, 4, 6, 7, 8, 9, 10, 5, 5};
  for (int i = 0; i < COUNT_OF(sizes); i++) {
    assert_true(lookup_is_right(state, sizes[i], 3, i));
    execution_counts counts = execution_count(state);
    assert_int_equal(counts.launches, sizes[i] ? 2 : 0);
    assert_int_equal(counts.output_bytes, 4 * sizes[i]);
    assert_int_equal(counts.arena_bytes,
                     round_up(8 * sizes[i], 128) + 2 * round_up(4 * sizes[i], 128));
    assert_int_equal(counts.constant_bytes, 4 * TABLE_LENGTH);
  }
}

static void models_with_equal_kernel_names_stay_apart(arena *memory) {
  execution *first = start_lookup(memory, 1), *second = start_lookup(memory, 2);
  assert_true(lookup_is_right(first, 100, 1, 0));
  assert_true(lookup_is_right(second, 100, 2, 0));
}

static void failures_are_reported_and_leave_the_execution_working(arena *memory) {
  execution *state = start_lookup(memory, 0);
  const int64_t indices[] = {1, 40000, 2};
  for (int repeat = 0; repeat < 3; repeat++) {
    assert_raises(run_trial, &(trial){state, 3, indices, NULL}, TN_ERROR_ARGUMENT,
                  "node \"lookup\": index 40000 is out of range for an axis of length 1000");
    assert_true(lookup_is_right(state, 3, 0, repeat));
  }
  assert_raises(run_trial, &(trial){state, INT64_C(1) << 44, indices, NULL}, TN_ERROR_MEMORY,
                "need 281474976710784 bytes");
  assert_true(lookup_is_right(state, 3, 0, 0));
  assert_raises(run_trial, &(trial){state, INT64_MAX, indices, NULL}, TN_ERROR_MEMORY, "at least");
  atomic_bool cancel = true;
  assert_raises(run_trial, &(trial){state, 1, indices, &cancel}, TN_ERROR_CANCELLED, "cancelled");
  assert_true(lookup_is_right(state, 1, 0, 0));
}

static void fill_with_ones(const map_scope *at) {
  build_store(at->b, at->slots[0], at->i, build_real(at->b, TN_F32, 1), NULL);
}

static void guards_choose_steps_and_skipped_slots_take_no_memory(arena *memory) {
  workbench *bench = workbench_create(memory);
  make_lookup(bench, 0);
  program *steps = &bench->made.main;
  const expr *huge = expr_times(bench->n, 4096);
  int spare = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, huge, 4, 4});
  int fill = add_portable_map(bench, (portable_map){"fill", fill_with_ones, 1, {TN_F32}, 0});
  add_map_launch(bench, steps, fill, (int[]){spare, -1}, bench->n)->guard =
      expr_less(bench->n, expr_constant(bench->pool, 10));
  execution *state = execution_create(memory, workbench_load(bench));
  assert_true(lookup_is_right(state, 9, 0, 0));
  assert_int_equal(execution_count(state).launches, 3);
  assert_int_equal(execution_count(state).arena_bytes, 9 * 4096);
  assert_true(lookup_is_right(state, 10, 0, 0));
  assert_int_equal(execution_count(state).launches, 2);
  assert_int_equal(execution_count(state).arena_bytes, 3 * 128);
}

static void reverse(const map_scope *at) {
  const expr *opposite = expr_sub(expr_plus(at->n, -1), at->i);
  build_store(at->b, at->slots[1], at->i, build_load(at->b, at->slots[0], opposite, NULL), NULL);
}

/* Output 0 is the input reversed, and output 1 the input itself, copied last. */
static void an_output_may_be_the_next_input(arena *memory) {
  workbench *bench = workbench_create(memory);
  program *steps = &bench->made.main;
  const expr *size_bytes = expr_times(bench->n, sizeof(int));
  int input = add_slot(bench, steps, (slot){SLOT_INPUT, 0, NULL, size_bytes, 0, 0});
  int x = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, size_bytes, 0, 1});
  int y = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, size_bytes, 1, 2});
  int reversed = add_slot(bench, steps, (slot){SLOT_OUTPUT, 0, NULL, size_bytes, 0, 0});
  int same = add_slot(bench, steps, (slot){SLOT_OUTPUT, 1, NULL, size_bytes, 0, 0});
  int flip = add_portable_map(bench, (portable_map){"flip", reverse, 2, {TN_I32, TN_I32}, 0});
  add_step(bench, steps, (step){STEP_TRANSFER, .transfer = {input, x}});
  add_map_launch(bench, steps, flip, (int[]){x, y, -1}, bench->n);
  add_step(bench, steps, (step){STEP_TRANSFER, .transfer = {y, reversed}});
  add_step(bench, steps, (step){STEP_TRANSFER, .transfer = {input, same}});
  bench->made.input_count = 1;
  bench->made.output_count = 2;
  execution *state = execution_create(memory, workbench_load(bench));
  const int values[2][3] = {{1, 2, 3}, {3, 2, 1}};
  const void *next = values[0];
  for (int turn = 0; turn < 5; turn++) {
    run_trial(&(trial){state, 3, next, NULL});
    next = execution_output(state, 0);
    assert_memory_equal(next, values[1 - turn % 2], sizeof values[0]);
    assert_memory_equal(execution_output(state, 1), values[turn % 2], sizeof values[0]);
  }
}

static void count_call(const void *counter, size_t size_bytes) {
  *(int *)counter += (int)size_bytes;
}

static void callbacks_run_every_time_even_within_the_body(arena *memory) {
  workbench *bench = workbench_create(memory);
  make_lookup(bench, 0);
  int calls = 0;
  program *steps = &bench->made.main;
  add_step(bench, steps, (step){STEP_SYNC, .sync = {SYNC_EVENT, SCOPE_SYSTEM}});
  add_step(bench, steps, (step){STEP_CALLBACK, .callback = {"count", count_call, &calls, 1}});
  steps->end_body_step = steps->steps.count;
  execution *state = execution_create(memory, workbench_load(bench));
  for (int i = 0; i < 4; i++) assert_true(lookup_is_right(state, 70, 0, i));
  assert_int_equal(calls, 4);
}

static void time_body(void *state) {
  execution_time_body(state);
}

static void the_body_and_its_steps_are_timed(arena *memory) {
  execution *state = start_lookup(memory, 0);
  assert_raises(time_body, state, TN_ERROR_ARGUMENT, "run first");
  assert_true(lookup_is_right(state, 5000, 0, 0));
  assert_true(execution_time_body(state) > 0);
  double seconds[] = {-1, -1, -1, -1};
  execution_time_steps(state, seconds);
  assert_true(seconds[0] == 0 && seconds[1] > 0 && seconds[2] > 0 && seconds[3] == 0);
  assert_true(lookup_is_right(state, 5000, 0, 1));
  assert_true(lookup_is_right(state, 0, 0, 1));
  assert_true(execution_time_body(state) >= 0);
}

typedef struct client {
  pthread_t thread;
  arena *memory;
  const executable *code;
  int number, right;
} client;

enum { CLIENTS = 8, REQUESTS = 100 };

static void serve(void *state) {
  client *mine = state;
  execution *own = execution_create(mine->memory, mine->code);
  for (int i = 0; i < REQUESTS; i++) {
    mine->right += lookup_is_right(own, 1 + 500 * ((i + mine->number) % 11), 5, i + mine->number);
  }
}

static void *attempt_to_serve(void *state) {
  attempt(serve, state, &(failure){0});
  return NULL;
}

static void threads_share_an_executable(arena *memory) {
  workbench *bench = workbench_create(memory);
  bench->settings.threads = 4;
  make_lookup(bench, 5);
  const executable *code = workbench_load(bench);
  client clients[CLIENTS];
  for (int i = 0; i < CLIENTS; i++) {
    clients[i] = (client){.memory = arena_create_child(memory), .code = code, .number = i};
    assert_int_equal(pthread_create(&clients[i].thread, NULL, attempt_to_serve, &clients[i]), 0);
  }
  for (int i = 0; i < CLIENTS; i++) pthread_join(clients[i].thread, NULL);
  for (int i = 0; i < CLIENTS; i++) assert_int_equal(clients[i].right, REQUESTS);
}

static void build(void *bench) {
  workbench_build(bench);
}

static void a_failed_compilation_shows_the_compilers_words(arena *memory) {
  workbench *bench = workbench_create(memory);
  make_lookup(bench, 0);
  add_unit(bench, "broken", "no_such_type broken = 1;\n");
  for (int repeat = 0; repeat < 2; repeat++) {
    assert_raises(build, bench, TN_ERROR_COMPILER, "no_such_type");
  }
}

TEST_MAIN(TEST(one_compilation_serves_every_size), TEST(models_with_equal_kernel_names_stay_apart),
          TEST(failures_are_reported_and_leave_the_execution_working),
          TEST(guards_choose_steps_and_skipped_slots_take_no_memory),
          TEST(an_output_may_be_the_next_input),
          TEST(callbacks_run_every_time_even_within_the_body),
          TEST(the_body_and_its_steps_are_timed), TEST(threads_share_an_executable),
          TEST(a_failed_compilation_shows_the_compilers_words))
