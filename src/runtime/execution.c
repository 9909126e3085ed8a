/* One thread's state for running one executable: the bindings of the sizes that it saw last. Each
 * has an arena that is no child of the execution's, because a parent keeps a record of every child
 * that it ever had. */
#include <string.h>

#include "runtime/binding.h"
#include "runtime/workspace.h"

enum { KEPT_BINDINGS = 8 };

struct execution {
  const executable *code;
  workspace *space;
  int64_t generation;             /* of the workspace, when the bindings were placed in it */
  binding *recent[KEPT_BINDINGS]; /* the latest first */
  int recent_count;
  arena *unfinished;       /* of a binding that is being made, or could not be */
  binding *last_run;       /* NULL if it could not start */
  recording work, effects; /* which all bindings share */
};

static void keep_bindings(execution *state, int count) {
  while (state->recent_count > count) {
    arena_destroy(state->recent[--state->recent_count]->work.memory);
  }
}

static void drop_stale_bindings(execution *state) {
  if (state->generation != state->space->generation) keep_bindings(state, 0);
  state->generation = state->space->generation;
}

static void release_execution(void *object) {
  execution *state = object;
  keep_bindings(state, 0);
  arena_destroy(state->unfinished);
}

/* The arguments of whatever is done on the device. */
typedef struct errand {
  execution *state;
  const run_request *request;
  double *seconds;
} errand;

execution *execution_create_in(arena *memory, const executable *code, workspace *space) {
  execution *state = NEW(memory, execution);
  *state =
      (execution){.code = code, .space = space, .work.memory = memory, .effects.memory = memory};
  arena_defer(memory, release_execution, state);
  return state;
}

execution *execution_create(arena *memory, const executable *code) {
  return execution_create_in(memory, code, workspace_create(memory, code->on));
}

static void add_binding(execution *state, const int64_t *sizes) {
  arena_destroy(state->unfinished);
  state->unfinished = NULL;
  state->unfinished = arena_create();
  binding *bound = binding_plan(state->unfinished, state->code, &state->code->compiled->main, sizes,
                                state->recent_count > 0 ? state->recent[0] : NULL);
  bound->work.kept = &state->work;
  bound->effects.kept = &state->effects;
  char *device_block =
      workspace_reserve(state->space, MEMORY_DEVICE, bound->block_bytes[MEMORY_DEVICE]);
  char *host_block = workspace_reserve(state->space, MEMORY_HOST, bound->block_bytes[MEMORY_HOST]);
  drop_stale_bindings(state);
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

static void run(void *object) {
  const errand *job = object;
  execution *state = job->state;
  state->last_run = NULL;
  workspace_protect(state->space, job->request->inputs, state->code->compiled->input_count);
  drop_stale_bindings(state);
  state->last_run = bind_sizes(state, job->request->sizes);
  state->last_run->work.stream = state->last_run->effects.stream = job->request->stream;
  binding_run(state->last_run, state->space->queue, job->request->inputs, job->request->cancel);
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
  *job->seconds = state->code->on->driver->time_body(state->space->queue, work_to_time(state));
}

double execution_time_body(execution *state) {
  double seconds = 0;
  device_perform(state->code->on, time_body, &(errand){.state = state, .seconds = &seconds});
  return seconds;
}

static void time_steps(void *object) {
  const errand *job = object;
  const execution *state = job->state;
  state->code->on->driver->time_steps(state->space->queue, work_to_time(state), job->seconds);
}

void execution_time_steps(execution *state, double *seconds) {
  for (int i = 0; i < state->code->compiled->main.steps.count; i++) seconds[i] = 0;
  device_perform(state->code->on, time_steps, &(errand){.state = state, .seconds = seconds});
}
