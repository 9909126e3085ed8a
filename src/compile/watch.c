/* What the options ask of each launch of a run: its time, the range of its results, or a halt. */
#include "base/statistics.h"
#include "compile/stage.h"
#include "graph/origin.h"
#include "schedule/workload.h"

typedef struct watch {
  options settings;
  const compilation *built;
} watch;

static const char *launch_name(const watch *job, const watched_launch *done) {
  return job->built->package.entry_points.items[done->step->launch.entry_point].name;
}

static void log_speed(const watch *job, const item *launched, const watched_launch *done) {
  arena *memory = done->scratch;
  workload work = item_workload(launched, done->sizes, memory);
  double bytes = work.bytes_read + work.bytes_written;
  log_line(job->settings.log, TN_LOG_INFO, "%4d/%d %-44s %9s us %8s GFLOP/s %7s GB/s", done->number,
           done->total, launch_name(job, done), real_string(memory, "%.1f", 1e6 * done->seconds),
           real_string(memory, "%.1f", 1e-9 * work.flops / done->seconds),
           real_string(memory, "%.1f", 1e-9 * bytes / done->seconds));
}

/* The pieces of a concatenation are shown by whatever reads the whole. */
static void log_values(const watch *job, const kernel *launched, const watched_launch *done) {
  text line = {.memory = done->scratch};
  FOR_EACH (write, launched->writes) {
    const node *value = write->value;
    if (write->buffer->alias_group != write->buffer) continue;
    int64_t size_bytes = (int64_t)node_bytes_at(value, done->sizes);
    void *elements = arena_allocate(done->scratch, (size_t)size_bytes, 1);
    int place = launched->reads.count + (int)(write - launched->writes.items);
    watched_read(done, place, elements, size_bytes);
    text_print(&line, "%s, %s: %s, ", launch_name(job, done),
               origin_string(node_origin(value), done->scratch),
               node_type_string(value, done->sizes, done->scratch));
    statistics_print(&line,
                     statistics_of(value->dtype, elements, size_bytes / dtype_bytes(value->dtype)));
    log_text(job->settings.log, TN_LOG_INFO, &line);
  }
}

static void after_launch(void *state, const watched_launch *done) {
  const watch *job = state;
  const item *launched = job->built->main_plan->items.items[done->step->item];
  if (job->settings.debug >= 2) log_speed(job, launched, done);
  if (job->settings.trace_values) log_values(job, launched->kernel, done);
  if (done->number == job->settings.early_stopping && done->number < done->total) {
    raise_error(TN_STOPPED, "stopped after kernel %d of %d, %s, as option early_stopping asks",
                done->number, done->total, launch_name(job, done));
  }
}

launch_watcher watcher_for(const options *settings, const compilation *built, arena *memory) {
  bool is_wanted = settings->debug >= 2 || settings->trace_values || settings->early_stopping;
  if (!is_wanted && settings->jit) return (launch_watcher){0};
  watch job = {options_copy(settings, memory), built};
  return (launch_watcher){after_launch, arena_copy(memory, &job, sizeof job)};
}
