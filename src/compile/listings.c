/* The stages of a compilation as text, and the logging of them that the options ask for. */
#include <string.h>

#include "compile/stage.h"

const char *depth_name(depth stage) {
  return (const char *[]){"graph", "schedule", "lowered", "source", "binary"}[stage];
}

static void list_lowered(text *out, const compilation *built) {
  FOR_EACH (next, built->library->kernels) {
    text_print(out, "%s%s", next == built->library->kernels.items ? "" : "\n", next->listing);
  }
}

static void list_source(text *out, const compilation *built) {
  LIST(rendered_kernel) all = {0};
  FOR_EACH (next, built->library->kernels) PUSH(out->memory, all, next->source);
  text_append(out, render_unit(out->memory, &built->machine, all.items, all.count));
}

static void list_binaries(text *out, const compilation *built) {
  for (int unit = 0; unit < built->package.sources.count; unit++) {
    const binary *code = &built->binaries[unit];
    text_print(out, "unit %d: %zu bytes for %s, %s\n", unit, code->size_bytes,
               built->machine.architecture, code->was_cached ? "from the cache" : "compiled");
    FOR_EACH (next, built->package.entry_points) {
      if (next->unit == unit) text_print(out, "  %s\n", next->name);
    }
  }
}

#define LIST_BOTH(out, print, set_up, main) \
  do {                                      \
    text_append(out, "# set-up\n");         \
    print(out, set_up);                     \
    text_append(out, "\n# main\n");         \
    print(out, main);                       \
  } while (0)

void list_stage(text *out, const compilation *built, depth stage) {
  if (stage == DEPTH_GRAPH) LIST_BOTH(out, function_print, &built->set_up, &built->main);
  if (stage == DEPTH_SCHEDULE) LIST_BOTH(out, schedule_print, built->set_up_plan, built->main_plan);
  if (stage == DEPTH_LOWERED) list_lowered(out, built);
  if (stage == DEPTH_SOURCE) list_source(out, built);
  if (stage == DEPTH_BINARY) list_binaries(out, built);
}

/* ---- Logs */

/* "contract_add" names contract_add_3 and contract_add_12. */
static bool is_called(const char *kernel, const char *wanted) {
  size_t stem = (size_t)(strrchr(kernel, '_') - kernel);
  return !strcmp(kernel, wanted) || (strlen(wanted) == stem && !strncmp(kernel, wanted, stem));
}

static void log_named_kernels(const options *settings, const compilation *built, text *out) {
  FOR_EACH (next, built->library->kernels) {
    const char *name = built->package.entry_points.items[next->entry_point].name;
    if (is_called(name, settings->print_kernel)) text_append(out, next->source.definition);
  }
  log_text(settings->log, TN_LOG_INFO, out);
}

void log_stage(const options *settings, const compilation *built, depth stage) {
  bool is_wanted = settings->ir_log_level != IR_LOG_OFF;
  if (stage == DEPTH_SCHEDULE) is_wanted |= settings->debug >= 3;
  if (stage == DEPTH_SOURCE) is_wanted |= settings->debug >= 4 || settings->print_source;
  bool wants_named = stage == DEPTH_SOURCE && *settings->print_kernel;
  if (!is_wanted && !wants_named) return;
  text out = {.memory = arena_create_child(built->main.graph->memory)};
  if (is_wanted) {
    text_print(&out, "==== %s\n", depth_name(stage));
    list_stage(&out, built, stage);
    log_text(settings->log, TN_LOG_INFO, &out);
  } else {
    log_named_kernels(settings, built, &out);
  }
  arena_destroy(out.memory);
}

void log_summary(const options *settings, const compilation *built, double seconds) {
  if (settings->debug < 1) return;
  int kernels = 0, cached = 0, units = built->package.sources.count;
  FOR_EACH (next, built->main_plan->items) kernels += (*next)->kind == ITEM_KERNEL;
  for (int unit = 0; unit < units; unit++) cached += built->binaries[unit].was_cached;
  log_line(settings->log, TN_LOG_INFO,
           "compiled %d kernels for %s in %d ms; %d of %d source files came from the cache",
           kernels, built->machine.architecture, (int)(1e3 * seconds), cached, units);
}
