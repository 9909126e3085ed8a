/* One thread's run state: a queue, two blocks of memory that only grow, and the bindings of the
 * sizes that it saw last. What can be replaced has an arena of its own, which is no child of the
 * execution's, because a parent keeps a record of every child that it ever had. */
#include <string.h>

#include "runtime/binding.h"

enum { KEPT_BINDINGS = 8 };

typedef struct block {
  arena *memory;
  char *bytes;
  int64_t size_bytes;
} block;

struct execution {
  const executable *code;
  void *queue;
  block blocks[2];                /* by memory_kind */
  block lent;                     /* former outputs, which the last run took as inputs */
  binding *recent[KEPT_BINDINGS]; /* the latest first; all point into the present blocks */
  int recent_count;
  arena *unfinished; /* of a binding that is being made, or could not be */
  binding *last_run; /* NULL if it could not start */
};

static void release_block(block *held) {
  arena_destroy(held->memory);
  *held = (block){0};
}

static void keep_bindings(execution *state, int count) {
  while (state->recent_count > count) {
    arena_destroy(state->recent[--state->recent_count]->work.memory);
  }
}

static void release_execution(void *object) {
  execution *state = object;
  keep_bindings(state, 0);
  arena_destroy(state->unfinished);
  release_block(&state->blocks[MEMORY_DEVICE]);
  release_block(&state->blocks[MEMORY_HOST]);
  release_block(&state->lent);
}

/* The arguments of whatever is done on the device. */
typedef struct errand {
  execution *state;
  arena *memory;
  const run_request *request;
  double *seconds;
} errand;

static void create_queue(void *object) {
  const errand *job = object;
  const device *on = job->state->code->on;
  job->state->queue = on->driver->create_queue(job->memory, on->context);
}

execution *execution_create(arena *memory, const executable *code) {
  execution *state = NEW(memory, execution);
  state->code = code;
  device_perform(code->on, create_queue, &(errand){.state = state, .memory = memory});
  arena_defer(memory, release_execution, state);
  return state;
}

/* A block that grows gets an eighth to spare, so that sizes that creep up seldom replace it. */
static char *reserve(execution *state, memory_kind kind, int64_t size_bytes) {
  const device *on = state->code->on;
  block *held = &state->blocks[kind];
  if (held->bytes && size_bytes <= held->size_bytes) return held->bytes;
  int64_t roomy_bytes = held->size_bytes + held->size_bytes / 8;
  keep_bindings(state, 0);
  release_block(held);
  held->memory = arena_create();
  if (roomy_bytes > size_bytes) {
    held->bytes = on->driver->allocate(held->memory, on->context, kind, roomy_bytes);
    if (held->bytes) size_bytes = roomy_bytes;
  }
  if (!held->bytes) {
    const char *purpose = kind == MEMORY_HOST ? "the outputs" : "the intermediate values";
    held->bytes = device_allocate(held->memory, on, kind, size_bytes, purpose);
  }
  held->size_bytes = size_bytes;
  return held->bytes;
}

static void add_binding(execution *state, const int64_t *sizes) {
  arena_destroy(state->unfinished);
  state->unfinished = NULL;
  state->unfinished = arena_create();
  binding *bound =
      binding_plan(state->unfinished, state->code, &state->code->compiled->main, sizes);
  char *device_block = reserve(state, MEMORY_DEVICE, bound->block_bytes[MEMORY_DEVICE]);
  char *host_block = reserve(state, MEMORY_HOST, bound->block_bytes[MEMORY_HOST]);
  binding_place(bound, device_block, host_block);
  keep_bindings(state, KEPT_BINDINGS - 1);
  state->recent[state->recent_count++] = bound;
  state->unfinished = NULL;
}

static binding *bind_sizes(execution *state, const int64_t *sizes) {
  size_t size_bytes = (size_t)state->code->compiled->size_count * sizeof *sizes;
  int place = 0;
  while (place < state->recent_count && size_bytes > 0 &&
         memcmp(state->recent[place]->sizes, sizes, size_bytes) != 0) {
    place++;
  }
  if (place == state->recent_count) {
    add_binding(state, sizes);
    place = state->recent_count - 1;
  }
  binding *found = state->recent[place];
  for (; place > 0; place--) state->recent[place] = state->recent[place - 1];
  state->recent[0] = found;
  return found;
}

static bool holds_an_input(const block *held, const void *const *inputs, int count) {
  for (int i = 0; i < count; i++) {
    if ((uintptr_t)inputs[i] - (uintptr_t)held->bytes < (uintptr_t)held->size_bytes) return true;
  }
  return false;
}

/* A run must not write over the outputs of the last one if they are its inputs. */
static void protect_inputs(execution *state, const void *const *inputs) {
  int count = state->code->compiled->input_count;
  if (!holds_an_input(&state->blocks[MEMORY_HOST], inputs, count)) return;
  block spare = state->lent;
  state->lent = state->blocks[MEMORY_HOST];
  state->blocks[MEMORY_HOST] = spare;
  keep_bindings(state, 0);
}

static void run(void *object) {
  const errand *job = object;
  execution *state = job->state;
  state->last_run = NULL;
  protect_inputs(state, job->request->inputs);
  state->last_run = bind_sizes(state, job->request->sizes);
  binding_run(state->last_run, state->queue, job->request->inputs, job->request->cancel);
}

void execution_run(execution *state, const run_request *request) {
  device_perform(state->code->on, run, &(errand){.state = state, .request = request});
}

const void *execution_output(const execution *state, int number) {
  ENSURE(state->last_run && 0 <= number && number < state->code->compiled->output_count);
  return state->last_run->blocks[MEMORY_HOST] + state->last_run->output_offsets[number];
}

execution_counts execution_count(const execution *state) {
  execution_counts counts = {.constant_bytes = state->code->constant_bytes};
  if (state->last_run) {
    counts.launches = state->last_run->launches;
    counts.arena_bytes = state->last_run->arena_bytes;
    counts.output_bytes = state->last_run->output_bytes;
  }
  return counts;
}

static batch *work_to_time(const execution *state) {
  if (!state->last_run) raise_error(TN_ERROR_ARGUMENT, "there is no run to time; run first");
  return &state->last_run->work;
}

static void time_body(void *object) {
  const errand *job = object;
  const execution *state = job->state;
  *job->seconds = state->code->on->driver->time_body(state->queue, work_to_time(state));
}

double execution_time_body(execution *state) {
  double seconds = 0;
  device_perform(state->code->on, time_body, &(errand){.state = state, .seconds = &seconds});
  return seconds;
}

static void time_steps(void *object) {
  const errand *job = object;
  const execution *state = job->state;
  state->code->on->driver->time_steps(state->queue, work_to_time(state), job->seconds);
}

void execution_time_steps(execution *state, double *seconds) {
  for (int i = 0; i < state->code->compiled->main.steps.count; i++) seconds[i] = 0;
  device_perform(state->code->on, time_steps, &(errand){.state = state, .seconds = seconds});
}
