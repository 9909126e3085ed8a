/* Runs that are looked into: the commands of a batch are traced, or run and shown one by one. The
 * kernels, their order and their memory are those of any other run. */
#include <inttypes.h>

#include "runtime/binding.h"
#include "runtime/workspace.h"

void trace_command(logger log, const command *next) {
  switch (next->kind) {
    case COMMAND_LAUNCH:
      log_line(log, TN_LOG_DEBUG, "driver: launch %s, %" PRId64 " blocks of %d threads",
               next->launch.name, next->launch.blocks, next->launch.threads);
      break;
    case COMMAND_COPY:
      log_line(log, TN_LOG_DEBUG, "driver: copy %" PRId64 " bytes from %s to %s",
               next->span.size_bytes, next->span.from_host ? "host" : "device",
               next->span.to_host ? "host" : "device");
      break;
    case COMMAND_ZERO:
      log_line(log, TN_LOG_DEBUG, "driver: zero %" PRId64 " bytes", next->span.size_bytes);
      break;
    case COMMAND_MARK: log_line(log, TN_LOG_DEBUG, "driver: record an event"); break;
    case COMMAND_CALL: log_line(log, TN_LOG_DEBUG, "driver: call %s", next->callback.name); break;
  }
}

static bool run_alone(const watched_launch *context, command only, const atomic_bool *cancel) {
  batch work = {.memory = context->scratch, .commands = {&only, 1, 1}};
  return context->on->driver->run(context->queue, &work, cancel);
}

void watched_read(const watched_launch *done, int place, void *to, int64_t size_bytes) {
  if (size_bytes == 0) return;
  argument ends[] = {{to}, done->arguments[place]};
  bool from_host = false; /* kernels name host memory only where all memory is alike */
  command copy = {COMMAND_COPY, -1, ends, COUNT_OF(ends), .span = {size_bytes, true, from_host}};
  run_alone(done, copy, NULL);
}

typedef struct stepping {
  const binding *bound;
  const batch *work;
  const atomic_bool *cancel;
  watched_launch latest;
  bool is_complete;
} stepping;

static void step_through(void *state) {
  stepping *job = state;
  watched_launch *latest = &job->latest;
  launch_watcher watcher = job->bound->steps->watcher;
  if (job->work->stream) { /* what follows then waits for the caller's stream */
    latest->scratch = arena_create();
    batch nothing = {.memory = latest->scratch, .stream = job->work->stream};
    latest->on->driver->run(latest->queue, &nothing, NULL);
  }
  FOR_EACH (next, job->work->commands) {
    arena_destroy(latest->scratch);
    latest->scratch = NULL;
    latest->scratch = arena_create();
    if (latest->on->is_traced) trace_command(latest->on->log, next);
    double start = clock_seconds();
    if (!run_alone(latest, *next, job->cancel)) return;
    if (next->kind != COMMAND_LAUNCH || !watcher.after) continue;
    latest->seconds = clock_seconds() - start;
    latest->step = &job->bound->steps->steps.items[next->step];
    latest->arguments = next->arguments;
    latest->number++;
    watcher.after(watcher.user, latest);
  }
  job->is_complete = true;
}

bool run_watched(const binding *bound, void *queue, const batch *work, const atomic_bool *cancel) {
  stepping job = {bound, work, cancel,
                  .latest = {.sizes = bound->sizes, .on = bound->code->on, .queue = queue}};
  job.latest.total = bound->launches;
  FOR_EACH (earlier, bound->work.commands) {
    if (earlier == work->commands.items) break;
    job.latest.number += earlier->kind == COMMAND_LAUNCH;
  }
  failure caught;
  attempt(step_through, &job, &caught);
  arena_destroy(job.latest.scratch);
  if (caught.status != TN_OK) raise_again(&caught);
  return job.is_complete;
}
