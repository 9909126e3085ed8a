/* Threads that share one model. SERVED_MODEL names an ONNX file to serve in place of the demo's. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/dtype.h"
#include "support/sketch.h"

enum { THREADS = 8, REQUESTS = 6, ROUNDS = 2, MOST_INPUTS = 4, MOST_AXES = 4 };

typedef struct request {
  tn_array inputs[MOST_INPUTS];
  int64_t shapes[MOST_INPUTS][MOST_AXES];
  const void *answer;
  size_t answer_bytes;
} request;

typedef struct caller {
  pthread_t thread;
  tn_model *model;
  const request *requests;
  int number, right_answers;
} caller;

/* Requests differ in their sizes and in their values, which are 0 or 1 to suit any input. */
static void make_request(arena *memory, const tn_model *model, int number, request *made) {
  uint64_t seed = (uint64_t)number;
  ENSURE(tn_model_input_count(model) <= MOST_INPUTS);
  for (int n = 0; n < tn_model_input_count(model); n++) {
    const tn_port *input = tn_model_input(model, n);
    ENSURE(input->rank <= MOST_AXES && (input->dtype == TN_F32 || input->dtype == TN_I64));
    for (int axis = 0; axis < input->rank; axis++) {
      int64_t free_length = axis == 0 ? 1 + number % 3 : 9 + 7 * number;
      made->shapes[n][axis] = input->axes[axis].name ? free_length : input->axes[axis].min;
    }
    tn_array *array = &made->inputs[n];
    *array = (tn_array){input->dtype, input->rank, made->shapes[n], NULL};
    void *values = arena_allocate(memory, tn_array_count(array), tn_dtype_size(input->dtype));
    for (int64_t at = 0; at < tn_array_count(array); at++) {
      scalar_store(input->dtype, values, at,
                   scalar_of_integer(input->dtype, random_bits(&seed) & 1));
    }
    array->data = values;
  }
}

static const tn_array *answer(tn_runner *runner, const tn_model *model, const request *asked) {
  for (int n = 0; n < tn_model_input_count(model); n++) {
    if (tn_runner_set_input(runner, tn_model_input(model, n)->name, &asked->inputs[n])) return NULL;
  }
  return tn_runner_run(runner) == TN_OK ? tn_runner_output(runner, 0) : NULL;
}

static size_t size_of(const tn_array *array) {
  return array ? (size_t)tn_array_count(array) * tn_dtype_size(array->dtype) : 0;
}

static void *serve(void *state) {
  caller *self = state;
  tn_runner *runner = tn_runner_create(self->model);
  for (int turn = 0; turn < ROUNDS * REQUESTS; turn++) {
    const request *asked = &self->requests[(turn + self->number) % REQUESTS];
    const tn_array *output = answer(runner, self->model, asked);
    self->right_answers += output && size_of(output) == asked->answer_bytes &&
                           memcmp(output->data, asked->answer, asked->answer_bytes) == 0;
    if (turn == self->number) tn_runner_set_input(runner, "an error of its own", NULL);
  }
  tn_runner_free(runner);
  return NULL;
}

static void assert_threads_are_right(tn_model *model, const request *requests) {
  caller callers[THREADS];
  for (int n = 0; n < THREADS; n++) {
    callers[n] = (caller){.model = model, .requests = requests, .number = n};
    assert_int_equal(pthread_create(&callers[n].thread, NULL, serve, &callers[n]), 0);
  }
  for (int n = 0; n < THREADS; n++) pthread_join(callers[n].thread, NULL);
  for (int n = 0; n < THREADS; n++) assert_int_equal(callers[n].right_answers, ROUNDS * REQUESTS);
}

static void answer_alone(arena *memory, tn_model *model, request *requests) {
  tn_runner *runner = sketch_runner(memory, model);
  for (request *asked = requests; asked < requests + REQUESTS; asked++) {
    const tn_array *output = answer(runner, model, asked);
    if (!output) raise_error(TN_ERROR_INTERNAL, "%s", tn_runner_error_message(runner));
    asked->answer_bytes = size_of(output);
    asked->answer = arena_copy(memory, output->data, asked->answer_bytes);
  }
}

static void eight_threads_get_one_callers_answers(arena *memory) {
  const char *path = getenv("SERVED_MODEL");
  if (!path) path = TESTS_FOLDER "/../examples/digits/digits.onnx";
  tn_context *context = sketch_context(memory, "");
  tn_model *alone = sketch_load(memory, context, path),
           *shared = sketch_load(memory, context, path);
  request *requests = NEW_ARRAY(memory, request, REQUESTS);
  for (int n = 0; n < REQUESTS; n++) make_request(memory, alone, n, &requests[n]);
  answer_alone(memory, alone, requests);
  assert_threads_are_right(shared, requests); /* they race to compile it, too */
  assert_int_equal(tn_runner_count(sketch_runner(memory, shared), TN_COUNT_COMPILATIONS), 1);
}

static void threads_share_and_evict_special_variants(arena *memory) {
  static const float counting[] = {1, 2, 3, 4, 5, 6, 7, 8};
  tn_model *model = sketch_model(memory, sketch_context(memory, ""),
                                 "input a f32 m\ninput b f32 n\ny = Add a b\noutput y f32 k");
  request *requests = NEW_ARRAY(memory, request, REQUESTS);
  for (int n = 0; n < REQUESTS; n++) {
    request *asked = &requests[n];
    asked->shapes[0][0] = 1;
    asked->shapes[1][0] = n + 1;
    for (int at = 0; at < 2; at++) {
      asked->inputs[at] = (tn_array){TN_F32, 1, asked->shapes[at], counting};
    }
    asked->answer = counting + 1;
    asked->answer_bytes = (n + 1) * sizeof(float);
  }
  assert_threads_are_right(model, requests);
}

typedef struct canceller {
  tn_runner *runner;
  atomic_bool is_done;
} canceller;

static void *keep_cancelling(void *state) {
  canceller *self = state;
  while (!atomic_load(&self->is_done)) {
    tn_runner_cancel(self->runner);
    usleep(1000);
  }
  return NULL;
}

static void assert_run_can_be_cancelled(arena *memory, const char *settings) {
  enum { SIDE = 3000 }; /* seconds of work */
  tn_context *context = sketch_context(memory, settings);
  tn_model *model = sketch_model(memory, context,
                                 "input x f32 n n\na = MatMul x x\nb = MatMul a a\n"
                                 "c = MatMul b b\ny = MatMul c c\noutput y f32 n n");
  assert_int_equal(tn_model_compile(context, model), TN_OK);
  tn_runner *runner = sketch_runner(memory, model);
  const float *zeros = NEW_ARRAY(memory, float, SIDE *SIDE);
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(zeros, SIDE, SIDE)));
  canceller other = {.runner = runner};
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, keep_cancelling, &other), 0);
  tn_status status = tn_runner_run(runner);
  atomic_store(&other.is_done, true);
  pthread_join(thread, NULL);
  assert_runner_error(runner, status, TN_ERROR_CANCELLED, "cancelled");
  assert_null(tn_runner_output(runner, 0));

  tn_runner_cancel(runner); /* too late for that run, and not meant for the next */
  assert_runner_ok(runner, tn_runner_set_input(runner, "x", FLOATS(&(float){2}, 1, 1)));
  assert_run_gives(runner, &(float){65536}, 1);
}

static void a_run_can_be_cancelled(arena *memory) {
  assert_run_can_be_cancelled(memory, "");
}

static void a_reference_run_can_be_cancelled(arena *memory) {
  assert_run_can_be_cancelled(memory, "device reference");
}

TEST_MAIN(TEST(eight_threads_get_one_callers_answers),
          TEST(threads_share_and_evict_special_variants), TEST(a_run_can_be_cancelled),
          TEST(a_reference_run_can_be_cancelled))
