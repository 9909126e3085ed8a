/* Streams, their threads, and the events between them. */
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "device/device.h"

/* A point in a stream. Events and tasks share it, so that either may go first. */
typedef struct milestone {
  bool has_passed;
  double seconds;
  atomic_int holders;
} milestone;

/* In this order: it waits, runs its commands, calls, and passes. Each part may be missing. */
typedef struct task {
  handle self;
  int64_t number; /* among the device's, from 1 */
  milestone *awaited;
  LIST(command) commands;
  tn_stream_callback *callback;
  void *user;
  milestone *passed;
} task;

/* A point in each stream. The latest is kept, for the streams that are made after it. */
struct device_barrier {
  handle self;
  LIST(milestone *) points;
};

struct tn_stream {
  handle self;
  tn_device *device;
  void *queue;
  pthread_t thread;
  ring tasks; /* the first is under way */
  bool is_closing;
  allocation *scratch;
  int64_t scratch_bytes;
};

struct tn_event {
  handle self;
  tn_device *device;
  milestone *point;
};

static void let_go(void *point) {
  if (--((milestone *)point)->holders == 0) free(point);
}

static milestone *hold(arena *memory, milestone *point) {
  if (!point) return NULL;
  point->holders++;
  arena_defer(memory, let_go, point);
  return point;
}

static milestone *create_milestone(arena *memory) {
  milestone *made = calloc(1, sizeof *made);
  if (!made) raise_error(TN_ERROR_MEMORY, "out of memory for an event");
  return hold(memory, made);
}

static task *task_at(ring *link) {
  return RING_MEMBER(link, task, self.link);
}

/* ---- A stream's thread */

/* Neighbouring tasks that are only commands go to the device together, with one wait for all. */
typedef struct shift {
  tn_stream *stream;
  task *first;
  int count;
} shift;

static void run_commands(void *state) {
  const shift *job = state;
  batch work = {.memory = job->first->self.memory};
  ring *link = &job->first->self.link;
  for (int i = 0; i < job->count; i++) {
    if (i > 0) link = link->next;
    FOR_EACH (next, task_at(link)->commands) PUSH(work.memory, work.commands, *next);
  }
  job->stream->device->opened->driver->run(job->stream->queue, &work, NULL);
}

static void run_on_device(void *state) {
  device_perform(((const shift *)state)->stream->device->opened, run_commands, state);
}

/* Holds the lock before and after. */
static void take_shift(tn_stream *stream) {
  tn_device *on = stream->device;
  shift job = {stream, task_at(stream->tasks.next), 1};
  task *first = job.first;
  while (first->awaited && !first->awaited->has_passed) pthread_cond_wait(&on->changed, &on->lock);
  for (ring *link = first->self.link.next;
       first->commands.count && link != &stream->tasks && task_at(link)->commands.count;
       link = link->next) {
    job.count++;
  }
  bool runs = first->commands.count && on->fault.status == TN_OK;
  pthread_mutex_unlock(&on->lock);
  failure caught = {.status = TN_OK};
  if (runs) attempt(run_on_device, &job, &caught);
  if (first->callback) first->callback(first->user);
  pthread_mutex_lock(&on->lock);
  if (caught.status != TN_OK && on->fault.status == TN_OK) on->fault = caught;
  if (first->passed) {
    first->passed->has_passed = true;
    first->passed->seconds = clock_seconds();
  }
  for (int i = 0; i < job.count; i++) handle_destroy(&task_at(stream->tasks.next)->self);
  pthread_cond_broadcast(&on->changed);
}

static void *serve(void *state) {
  tn_stream *stream = state;
  tn_device *on = stream->device;
  pthread_mutex_lock(&on->lock);
  while (!stream->is_closing || !ring_is_empty(&stream->tasks)) {
    if (ring_is_empty(&stream->tasks)) {
      pthread_cond_wait(&on->changed, &on->lock);
    } else {
      take_shift(stream);
    }
  }
  pthread_mutex_unlock(&on->lock);
  return NULL;
}

/* ---- Queueing */

static void fill_task(void *object, void *state) {
  task *made = object;
  const task *draft = state;
  arena *memory = made->self.memory;
  made->awaited = hold(memory, draft->awaited);
  made->passed = hold(memory, draft->passed);
  made->callback = draft->callback;
  made->user = draft->user;
  FOR_EACH (next, draft->commands) {
    PUSH(memory, made->commands, *next);
    LAST(made->commands).arguments =
        arena_copy(memory, next->arguments, sizeof(argument) * (size_t)next->argument_count);
  }
}

static void add_task(tn_stream *to, task draft) {
  tn_device *on = to->device;
  ring waiting;
  ring_start(&waiting);
  task *made = handle_create(&waiting, sizeof(task), fill_task, &draft);
  ring_remove(&made->self.link);
  pthread_mutex_lock(&on->lock);
  ring_append(&to->tasks, &made->self.link);
  made->number = ++on->task_count;
  pthread_cond_broadcast(&on->changed);
  pthread_mutex_unlock(&on->lock);
}

void stream_submit(tn_stream *to, const command *commands, int count) {
  add_task(to, (task){.commands = {(command *)commands, count, count}});
}

tn_device *stream_device(const tn_stream *of) {
  return of ? of->device : NULL;
}

char *stream_scratch(tn_stream *of, int64_t size_bytes) {
  if (size_bytes > of->scratch_bytes) {
    allocation *made =
        allocation_create(of->device, MEMORY_DEVICE, size_bytes, "the kernel's own tensors");
    if (of->scratch) device_retire(of->device, &of->scratch->self);
    of->scratch = made;
    of->scratch_bytes = size_bytes;
  }
  return of->scratch ? of->scratch->address : NULL;
}

/* ---- Waiting. Questions are asked under the lock. */

/* The number of the earliest task that is not done. */
static int64_t first_unfinished(const tn_device *on) {
  int64_t first = INT64_MAX;
  FOR_RING (link, on->streams) {
    const tn_stream *next = RING_MEMBER(link, tn_stream, self.link);
    if (!ring_is_empty(&next->tasks)) first = smaller(first, task_at(next->tasks.next)->number);
  }
  return first;
}

void device_sweep(tn_device *on) {
  if (ring_is_empty(&on->retired) || on->process != getpid()) return;
  pthread_mutex_lock(&on->lock);
  int64_t first = first_unfinished(on);
  pthread_mutex_unlock(&on->lock);
  while (!ring_is_empty(&on->retired)) {
    handle *oldest = RING_MEMBER(on->retired.next, handle, link);
    if (oldest->last_task >= first) return;
    handle_destroy(oldest);
  }
}

static bool device_is_idle(const void *on) {
  return first_unfinished(on) == INT64_MAX;
}

static bool stream_is_idle(const void *stream) {
  return ring_is_empty(&((const tn_stream *)stream)->tasks);
}

static bool has_passed(const void *point) {
  return ((const milestone *)point)->has_passed;
}

/* Returns whether it is so by now, having waited a moment at most. */
static bool wait_briefly(tn_device *on, bool (*is_so)(const void *of), const void *of) {
  enum { MOMENT_NANOSECONDS = 20 * 1000 * 1000, SECOND = 1000 * 1000 * 1000 };
  struct timespec end;
  clock_gettime(CLOCK_REALTIME, &end);
  end.tv_sec += (end.tv_nsec + MOMENT_NANOSECONDS) / SECOND;
  end.tv_nsec = (end.tv_nsec + MOMENT_NANOSECONDS) % SECOND;
  pthread_mutex_lock(&on->lock);
  if (!is_so(of)) pthread_cond_timedwait(&on->changed, &on->lock, &end);
  bool is_reached = is_so(of);
  pthread_mutex_unlock(&on->lock);
  return is_reached;
}

/* Then raises the first failure that no wait has reported. */
static void wait_until(tn_device *on, bool (*is_so)(const void *of), const void *of) {
  while (!wait_briefly(on, is_so, of)) {
    if (progress_is_interrupted(on->context->watcher))
      raise_error(TN_ERROR_CANCELLED, "the wait was interrupted; the streams go on");
  }
  device_sweep(on);
  pthread_mutex_lock(&on->lock);
  failure fault = on->fault;
  on->fault.status = TN_OK;
  pthread_mutex_unlock(&on->lock);
  if (fault.status != TN_OK) raise_again(&fault);
}

void device_synchronize(tn_device *on) {
  wait_until(on, device_is_idle, on);
}

/* ---- Streams */

/* It ends when its tasks are done. */
static void stop_thread(void *object) {
  tn_stream *stream = object;
  tn_device *on = stream->device;
  if (on->process != getpid()) return;
  pthread_mutex_lock(&on->lock);
  stream->is_closing = true;
  pthread_cond_broadcast(&on->changed);
  pthread_mutex_unlock(&on->lock);
  pthread_join(stream->thread, NULL);
}

static void create_queue(void *state) {
  tn_stream *stream = state;
  const device *opened = stream->device->opened;
  stream->queue = opened->driver->create_queue(stream->self.memory, opened->context);
}

static void await_barrier(tn_stream *stream) {
  const device_barrier *latest = stream->device->barrier;
  if (!latest) return;
  FOR_EACH (point, latest->points) add_task(stream, (task){.awaited = *point});
}

/* The thread leaves all signals to the host's own. */
static void fill_stream(void *object, void *state) {
  tn_stream *made = object;
  made->device = state;
  ring_start(&made->tasks);
  device_perform(made->device->opened, create_queue, made);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(&made->thread, NULL, serve, made);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) raise_error(TN_ERROR_MEMORY, "no thread could be started for the stream");
  arena_defer(made->self.memory, stop_thread, made);
  await_barrier(made);
}

/* The arguments of any of the calls below. */
typedef struct stream_request {
  tn_device *device;
  tn_stream *stream;
  tn_event *event;
  tn_stream_callback *callback;
  void *pointer; /* the user's, or where the result goes */
} stream_request;

static void create_stream(arena *scratch, void *state) {
  (void)scratch;
  const stream_request *request = state;
  require_argument(request->pointer, "stream");
  *(tn_stream **)request->pointer =
      handle_create(&request->device->streams, sizeof(tn_stream), fill_stream, request->device);
}

tn_status tn_stream_create(tn_device *device, tn_stream **stream) {
  if (stream) *stream = NULL;
  return device_enter(device, NULL, create_stream, &(stream_request){device, .pointer = stream});
}

void tn_stream_free(tn_stream *stream) {
  if (!stream) return;
  tn_device *on = stream->device;
  allocation *scratch = stream->scratch;
  handle_destroy(&stream->self);
  if (scratch) device_retire(on, &scratch->self);
}

static void synchronize_stream(arena *scratch, void *stream) {
  (void)scratch;
  wait_until(stream_device(stream), stream_is_idle, stream);
}

tn_status tn_stream_synchronize(tn_stream *stream) {
  return device_enter(stream_device(stream), NULL, synchronize_stream, stream);
}

static void queue_call(arena *scratch, void *state) {
  (void)scratch;
  const stream_request *request = state;
  if (!request->callback) require_argument(NULL, "callback");
  add_task(request->stream, (task){.callback = request->callback, .user = request->pointer});
}

tn_status tn_stream_call(tn_stream *stream, tn_stream_callback *callback, void *user) {
  stream_request request = {.stream = stream, .callback = callback, .pointer = user};
  return device_enter(stream_device(stream), NULL, queue_call, &request);
}

static void fill_barrier(void *object, void *state) {
  device_barrier *made = object;
  tn_device *on = state;
  FOR_RING (link, on->streams) {
    PUSH(made->self.memory, made->points, create_milestone(made->self.memory));
    add_task(RING_MEMBER(link, tn_stream, self.link), (task){.passed = LAST(made->points)});
  }
}

/* All the points are queued before any wait, so that no stream waits for another's waiting. */
static void queue_barrier(arena *scratch, void *state) {
  (void)scratch;
  tn_device *on = state;
  device_barrier *made = handle_create(&on->others, sizeof *made, fill_barrier, on);
  if (on->barrier) handle_destroy(&on->barrier->self);
  on->barrier = made;
  FOR_RING (link, on->streams) await_barrier(RING_MEMBER(link, tn_stream, self.link));
}

tn_status tn_device_barrier(tn_device *device) {
  return device_enter(device, NULL, queue_barrier, device);
}

/* ---- Events */

static void fill_event(void *object, void *state) {
  tn_event *made = object;
  made->device = stream_device(state);
  made->point = create_milestone(made->self.memory);
  add_task(state, (task){.passed = made->point});
}

static void record_event(arena *scratch, void *state) {
  (void)scratch;
  const stream_request *request = state;
  require_argument(request->pointer, "event");
  *(tn_event **)request->pointer = handle_create(&request->stream->device->others, sizeof(tn_event),
                                                 fill_event, request->stream);
}

tn_status tn_event_record(tn_stream *stream, tn_event **event) {
  if (event) *event = NULL;
  return device_enter(stream_device(stream), NULL, record_event,
                      &(stream_request){.stream = stream, .pointer = event});
}

void tn_event_free(tn_event *event) {
  if (event) handle_destroy(&event->self);
}

static void queue_wait(arena *scratch, void *state) {
  (void)scratch;
  const stream_request *request = state;
  require_argument(request->event, "event");
  require_same_device(request->stream->device, request->event->device, "the event");
  add_task(request->stream, (task){.awaited = request->event->point});
}

tn_status tn_stream_wait(tn_stream *stream, tn_event *event) {
  return device_enter(stream_device(stream), NULL, queue_wait,
                      &(stream_request){.stream = stream, .event = event});
}

int tn_event_has_passed(tn_event *event) {
  if (!event || event->device->process != getpid()) return 0;
  pthread_mutex_lock(&event->device->lock);
  bool is_past = has_passed(event->point);
  pthread_mutex_unlock(&event->device->lock);
  return is_past;
}

static void synchronize_event(arena *scratch, void *state) {
  (void)scratch;
  const stream_request *request = state;
  tn_device *on = request->event->device;
  const milestone *point = request->event->point;
  wait_until(on, has_passed, point);
  if (request->pointer) *(double *)request->pointer = point->seconds;
}

tn_status tn_event_synchronize(tn_event *event, double *seconds) {
  stream_request request = {.event = event};
  request.pointer = seconds;
  return device_enter(event ? event->device : NULL, NULL, synchronize_event, &request);
}
