/* The study of a schedule: each item's work, resources and time, the critical path, and memory. */
#include <math.h>
#include <stdlib.h>

#include "inspect/studies.h"
#include "runtime/memory_plan.h"
#include "schedule/dependencies.h"

enum { PROFILE_ROUNDS = 5 };

static const column kernel_columns[] = {
    {"item", "#", .format = "%.0f"},
    {"estimated_us", "est. us", .format = "%.1f"},
    {"measured_us", "us", .format = "%.1f"},
    {"gflops", "GFLOP/s", .format = "%.1f"},
    {"gbytes_per_second", "GB/s", .format = "%.1f"},
    {"roofline_share", "% roof", "%.0f", 100},
    {"flops", "MFLOP", "%.2f", 1e-6},
    {"bytes_read", "MB read", "%.3f", 1e-6},
    {"bytes_written", "written", "%.3f", 1e-6},
    {"registers", "regs", .format = "%.0f"},
    {"shared_bytes", "shared", .format = "%.0f"},
    {"occupancy", "% occ.", "%.0f", 100},
    {.key = "blocks"},
    {.key = "peak_gflops"},
    {"needs", .title = "needs"},
    {.key = "dependents"},
    {"kernel", .title = "kernel"},
    {"operations", .title = "operations"},
};

typedef struct analysis {
  const inspection *job;
  const program *steps;
  roofline limits;
  item_graph graph;
  double *measured;  /* by step; NULL without a profile */
  double *estimated; /* by item */
  double estimated_total, measured_total, flops, bytes;
} analysis;

static int ascending(const void *a, const void *b) {
  double left = *(const double *)a, right = *(const double *)b;
  return (left > right) - (left < right);
}

static double *measure_steps(const inspection *job, int count) {
  double(*rounds)[PROFILE_ROUNDS] = arena_allocate(job->memory, (size_t)count, sizeof *rounds);
  double *seconds = NEW_ARRAY(job->memory, double, count);
  run_whole(job, (launch_watcher){0});
  for (int round = 0; round < PROFILE_ROUNDS; round++) {
    execution_time_steps(job->run, seconds);
    for (int n = 0; n < count; n++) rounds[n][round] = seconds[n];
  }
  for (int n = 0; n < count; n++) {
    qsort(rounds[n], PROFILE_ROUNDS, sizeof(double), ascending);
    seconds[n] = rounds[n][PROFILE_ROUNDS / 2];
  }
  return seconds;
}

/* On a GPU, the share of the threads that its processors can hold; on a CPU, of the threads' turns.
 */
static double occupancy(const target *machine, const built_kernel *code, int64_t blocks) {
  enum { MOST_THREADS = 2048, MOST_BLOCKS = 32, REGISTER_FILE = 65536, FEWEST_REGISTERS = 32 };
  int64_t processors = machine->processors;
  if (!machine->warp_size) return (double)blocks / (double)round_up(blocks, processors);
  int64_t registers = round_up(larger(code->registers, FEWEST_REGISTERS), 8) * code->threads;
  int64_t resident = smaller(
      smaller(MOST_THREADS / code->threads, MOST_BLOCKS),
      smaller(REGISTER_FILE / registers, machine->shared_bytes / larger(code->shared_bytes, 1)));
  double present = (double)smaller(blocks, larger(resident, 1) * processors);
  return present * code->threads / (double)(MOST_THREADS * processors);
}

/* Transfers around the body, synchronisations and callbacks have no rows. */
static cell_list list_items(const analysis *of, item_list items) {
  const schedule *planned = of->job->built->main_plan;
  cell_list ids = {0};
  FOR_EACH (next, items) {
    bool is_in_body =
        (*next)->id >= planned->first_body_item && (*next)->id < planned->end_body_item;
    if (is_in_body) PUSH(of->job->memory, ids, NUMBER((*next)->id));
  }
  return ids;
}

static void add_step(analysis *of, const step *taken) {
  const inspection *job = of->job;
  const item *own = job->built->main_plan->items.items[taken->item];
  const built_kernel *code = taken->kind == STEP_LAUNCH ? launched_code(job, taken) : NULL;
  int64_t blocks = code ? expr_evaluate(taken->launch.blocks, job->of->sizes) : 0;
  estimate guess = estimate_item(&of->limits, own, blocks, job->of->sizes, job->memory);
  double seconds = of->measured ? of->measured[taken - of->steps->steps.items] : NAN;
  double bytes = guess.work.bytes_read + guess.work.bytes_written;
  const cell row[COUNT_OF(kernel_columns)] = {
      NUMBER(own->id),
      NUMBER(1e6 * guess.seconds),
      NUMBER(1e6 * seconds),
      NUMBER(1e-9 * guess.work.flops / seconds),
      NUMBER(1e-9 * bytes / seconds),
      NUMBER(guess.roofline_seconds / seconds),
      NUMBER(guess.work.flops),
      NUMBER(guess.work.bytes_read),
      NUMBER(guess.work.bytes_written),
      NUMBER(code ? code->registers : 0),
      NUMBER(code ? code->shared_bytes : 0),
      NUMBER(code ? occupancy(job->of->machine, code, blocks) : NAN),
      NUMBER(blocks),
      NUMBER(1e-9 * guess.peak_flops),
      CELLS(list_items(of, of->graph.needs[own->id])),
      CELLS(list_items(of, of->graph.dependents[own->id])),
      TEXT(code ? launched_name(job, taken) : "transfer"),
      CELLS(code ? kernel_operations(job, own->kernel) : (cell_list){0}),
  };
  sheet_add_row(&job->report->kernels, row);
  of->estimated[own->id] = guess.seconds;
  of->estimated_total += guess.seconds;
  of->measured_total += seconds;
  of->flops += guess.work.flops;
  of->bytes += bytes;
}

/* Twins share their code, so it has a sheet of its own. */
static void report_code(const inspection *job) {
  static const column columns[] = {
      {.key = "kernel"}, {.key = "graph"}, {.key = "lowered"}, {.key = "source"}};
  job->report->code = SHEET(job->report->memory, "code", columns);
  bool *is_listed = NEW_ARRAY(job->memory, bool, job->built->library->kernels.count);
  FOR_EACH (launch, job->launches) {
    const built_kernel *code = launched_code(job, *launch);
    if (is_listed[code->entry_point]) continue;
    is_listed[code->entry_point] = true;
    arena *scratch = arena_create_child(job->memory);
    sheet_add_row(&job->report->code,
                  (cell[]){TEXT(launched_name(job, *launch)),
                           TEXT(kernel_listing(launched_kernel(job, *launch), scratch)),
                           TEXT(code->listing), TEXT(code->source.definition)});
    arena_destroy(scratch);
  }
}

static const char *milliseconds(const analysis *of, double seconds) {
  return real_string(of->job->memory, seconds < 1 ? "%.4g" : "%.0f", 1e3 * seconds);
}

static void report_time(const analysis *of) {
  tn_report *report = of->job->report;
  arena *memory = of->job->memory;
  item_list path = find_critical_path(&of->graph, of->estimated, memory);
  double path_seconds = 0;
  FOR_EACH (next, path) path_seconds += of->estimated[(*next)->id];
  cell_list on_path = list_items(of, path);
  report_add_fact(report, "peak_gflops", NUMBER(1e-9 * of->limits.flops_per_second));
  report_add_fact(report, "peak_gbytes_per_second", NUMBER(1e-9 * of->limits.bytes_per_second));
  report_add_fact(report, "peaks", TEXT(of->limits.is_measured ? "measured" : "nominal"));
  report_add_fact(report, "flops", NUMBER(of->flops));
  report_add_fact(report, "estimated_ms", NUMBER(1e3 * of->estimated_total));
  report_add_fact(report, "measured_ms", NUMBER(of->measured ? 1e3 * of->measured_total : NAN));
  report_add_fact(report, "critical_path_ms", NUMBER(1e3 * path_seconds));
  report_add_fact(report, "critical_path", CELLS(on_path));
  report_add_fact(report, "order", CELLS(list_items(of, of->graph.order)));
  text *out = &report->analysis;
  text_print(out, "device          %s, %d processor%s: %s GFLOP/s and %s GB/s, %s\n",
             of->limits.machine.architecture, of->limits.machine.processors,
             of->limits.machine.processors == 1 ? "" : "s",
             real_string(memory, "%.0f", 1e-9 * of->limits.flops_per_second),
             real_string(memory, "%.0f", 1e-9 * of->limits.bytes_per_second),
             of->limits.is_measured ? "measured" : "nominal");
  text_print(out, "work            %d kernels, %s GFLOP, %s read and written\n",
             of->job->launches.count, real_string(memory, "%.4g", 1e-9 * of->flops),
             size_string(memory, (int64_t)fmin(of->bytes, 1e18)));
  text_print(out, "estimated time  %s ms\n", milliseconds(of, of->estimated_total));
  if (of->measured)
    text_print(out, "measured time   %s ms\n", milliseconds(of, of->measured_total));
  text_print(out, "critical path   %s ms, through %d kernels\n", milliseconds(of, path_seconds),
             on_path.count);
}

static void report_memory(const analysis *of) {
  static const column columns[] = {
      {.key = "offset"}, {.key = "bytes"}, {.key = "first_item"}, {.key = "last_item"}};
  const inspection *job = of->job;
  tn_report *report = job->report;
  program_memory plan = plan_program(job->memory, &job->built->package, job->of->sizes);
  report->buffers = SHEET(report->memory, "buffers", columns);
  for (const placement *next = plan.buffers; next < plan.buffers + plan.count; next++) {
    if (next->size_bytes == 0) continue;
    sheet_add_row(&report->buffers, (cell[]){NUMBER(next->offset), NUMBER(next->size_bytes),
                                             NUMBER(of->steps->steps.items[next->first_step].item),
                                             NUMBER(of->steps->steps.items[next->last_step].item)});
  }
  int64_t live_bytes = peak_live_bytes(job->memory, plan.buffers, plan.count);
  report_add_fact(report, "arena_bytes", NUMBER(plan.arena_bytes));
  report_add_fact(report, "peak_live_bytes", NUMBER(live_bytes));
  report_add_fact(report, "output_bytes", NUMBER(plan.output_bytes));
  text_print(&report->analysis,
             "peak memory     %s live at once, in an arena of %s; %s of outputs\n",
             size_string(job->memory, live_bytes), size_string(job->memory, plan.arena_bytes),
             size_string(job->memory, plan.output_bytes));
}

void study_schedule(const inspection *job, bool with_profile) {
  const schedule *planned = job->built->main_plan;
  tn_report *report = job->report;
  analysis of = {job, &job->built->package.main,
                 roofline_find(&job->settings, job->of->machine, job->of->on),
                 find_dependencies(planned->items, job->memory),
                 .estimated = NEW_ARRAY(job->memory, double, planned->items.count)};
  if (with_profile) of.measured = measure_steps(job, of.steps->steps.count);
  report->kernels = SHEET(report->memory, "kernels", kernel_columns);
  for (int n = of.steps->first_body_step; n < of.steps->end_body_step; n++) {
    const step *next = &of.steps->steps.items[n];
    bool does_work = next->kind == STEP_LAUNCH || next->kind == STEP_TRANSFER;
    if (does_work && step_is_taken(of.steps, next, job->of->sizes)) add_step(&of, next);
  }
  FOR_EACH (input, job->of->main.inputs) {
    text_print(&report->analysis, "%-16s%s: %s\n", input == job->of->main.inputs.items ? "for" : "",
               printable_string(job->memory, input->name),
               node_type_string(input->value, job->of->sizes, job->memory));
  }
  report_time(&of);
  report_memory(&of);
  study_fusions(job, &of.limits);
  report_code(job);
}
