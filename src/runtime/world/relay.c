#include "runtime/world/relay.h"

#include <inttypes.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cuda/cuda.h"
#include "runtime/llvm/llvm.h"
#include "runtime/world/courier.h"
#include "runtime/world/timeline.h"
#include "runtime/world/world.h"

/* Some commands, perhaps none, and the junction that they lead to. */
typedef struct leg {
  batch work;
  const junction *then; /* NULL after the last */
  moment began, ended;
} leg;

struct relay {
  const device *on;
  const carrier *by;
  void *line; /* NULL until the first run */
  batch *whole;
  LIST(leg) legs;
  const char *plan;

  /* Of the run under way: */
  leg_runner *run;
  void *state;
  arena *scratch;
};

static const carrier *carrier_for(const device *on) {
  if (on->driver == &CUDA_DRIVER) return &NCCL_CARRIER;
  if (on->driver == &CPU_DRIVER || on->driver == &LLVM_DRIVER) return &MPI_CARRIER;
  raise_error(TN_ERROR_UNSUPPORTED, "there are no collectives on the device %s; use cpu or cuda",
              on->driver->name);
}

static void describe_exchange(text *out, const exchange *what, const int64_t *sizes,
                              const char *carried_by) {
  FOR_EACH (member, what->members) {
    collective_print(out, what->how);
    text_print(out, " of %s[", tn_dtype_name(what->dtype));
    for (int axis = 0; axis < member->dims->rank; axis++) {
      text_print(out, "%s%" PRId64, axis ? ", " : "",
                 expr_evaluate(member->dims->dims[axis], sizes));
    }
    text_print(out, "] (bucket %d, over %s)\n", what->number, carried_by);
  }
}

static void add_leg(relay *course, int first, int end, const junction *then) {
  const batch *whole = course->whole;
  batch work = {.memory = whole->memory,
                .commands = {whole->commands.items + first, end - first, end - first},
                .first_body = (int)clamp(whole->first_body, first, end) - first,
                .end_body = (int)clamp(whole->end_body, first, end) - first};
  work.kept = NEW(whole->memory, recording);
  work.kept->memory = whole->memory;
  PUSH(whole->memory, course->legs, (leg){work, .then = then});
}

relay *relay_create(const device *on, batch *whole, junction_list junctions, const int64_t *sizes) {
  relay *made = NEW(whole->memory, relay);
  *made = (relay){on, carrier_for(on), .whole = whole};
  text plan = {.memory = whole->memory};
  int first = 0;
  FOR_EACH (next, junctions) {
    const char *carried_by = made->by == &NCCL_CARRIER ? "NCCL" : "MPI";
    if (next->is_start) describe_exchange(&plan, next->cargo->what, sizes, carried_by);
    if (next->is_start && made->by->prepare) made->by->prepare(whole->memory, next->cargo);
    add_leg(made, first, next->command, next);
    first = next->command;
  }
  add_leg(made, first, whole->commands.count, NULL);
  made->plan = text_string(&plan);
  return made;
}

/* ---- The timeline */

static void add_span(relay *course, timed_spans *spans, timed_span added, moment *from,
                     moment *to) {
  moment *first = &course->legs.items[0].began;
  if (course->by->read) {
    course->by->read(course->line, first, from);
    course->by->read(course->line, first, to);
  }
  added.start_seconds = from->seconds;
  added.seconds = to->seconds - from->seconds;
  PUSH(course->scratch, *spans, added);
}

static const char *name_leg(const leg *of, arena *scratch) {
  int launches = 0;
  const char *last = "";
  FOR_EACH (next, of->work.commands) {
    launches += next->kind == COMMAND_LAUNCH;
    if (next->kind == COMMAND_LAUNCH) last = next->launch.name;
  }
  return launches ? format_string(scratch, "%d kernels, up to %s", launches, last) : "copies";
}

static void record_timeline(relay *course) {
  arena *scratch = course->scratch = arena_create();
  timed_spans spans = {0};
  FOR_EACH (next, course->legs) {
    if (next->work.commands.count > 0) {
      timed_span kernels = {TRACK_KERNELS, .name = name_leg(next, scratch)};
      add_span(course, &spans, kernels, &next->began, &next->ended);
    }
    if (!next->then) break;
    shipment *cargo = next->then->cargo;
    const exchange *what = cargo->what;
    timed_span span = {
        next->then->is_start ? TRACK_COLLECTIVES : TRACK_WAITS,
        .name = format_string(scratch, "%s %d", collective_name(what->how.kind), what->number)};
    for (int n = 0; n < what->members.count; n++) {
      span.size_bytes += cargo->parcels[n].count * dtype_bytes(what->dtype);
    }
    if (next->then->is_start) {
      add_span(course, &spans, span, &cargo->started, &cargo->landed);
    } else {
      add_span(course, &spans, span, &next->ended, &next[1].began);
    }
  }
  timeline_add_run(spans, scratch);
}

/* ---- Running */

static void run_legs(void *state) {
  relay *course = state;
  const carrier *by = course->by;
  bool is_timed = timeline_is_open();
  course->legs.items[0].began.seconds = clock_seconds();
  FOR_EACH (next, course->legs) {
    /* A driver waits by itself for commands that reach the host, and would not see NCCL fail. */
    if (!next->then && by->finish && course->whole->end_body < course->whole->commands.count) {
      by->finish(course->line);
    }
    if (is_timed) by->mark(course->line, &next->began);
    next->work.stream = by->stream ? by->stream(course->line) : NULL;
    if (next->work.commands.count > 0) course->run(course->state, &next->work);
    if (is_timed) by->mark(course->line, &next->ended);
    if (next->then) (next->then->is_start ? by->start : by->wait)(course->line, next->then->cargo);
  }
  if (by->finish) by->finish(course->line);
  if (is_timed) record_timeline(course);
}

void relay_run(relay *course, leg_runner *run, void *state) {
  world_agree(course->plan);
  if (!course->line) course->line = course->by->open(course->whole->memory, course->on);
  course->run = run;
  course->state = state;
  failure caught;
  attempt(run_legs, course, &caught);
  arena_destroy(course->scratch);
  course->scratch = NULL;
  if (caught.status == TN_OK) return;
  courier_stop();
  raise_again(&caught);
}
