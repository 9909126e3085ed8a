#include "eval/context.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/runtime.h"

const char *tn_version(void) {
  return TENTER_VERSION;
}

/* ---- The way in */

typedef struct entry {
  const char *subject;
  entry_body *body;
  void *state;
  arena *scratch;
} entry;

static void run_body(void *state) {
  entry *call = state;
  call->scratch = arena_create();
  call->body(call->scratch, call->state);
}

static void run_body_about_subject(void *state) {
  const entry *call = state;
  failure caught;
  if (attempt(run_body, state, &caught) != TN_OK) raise_within(&caught, "%s", call->subject);
}

tn_status enter(failure *error, const char *subject, entry_body *body, void *state) {
  entry call = {subject, body, state, NULL};
  tn_status status = attempt(subject ? run_body_about_subject : run_body, &call, error);
  arena_destroy(call.scratch);
  return status;
}

tn_status context_enter(tn_context *context, const char *subject, entry_body *body, void *state) {
  if (!context) return TN_ERROR_ARGUMENT;
  if (!context->memory) return context->error.status;
  if (*context->settings.warnings) options_give_warnings(&context->settings);
  return enter(&context->error, subject, body, state);
}

/* ---- Life and options */

static void read_environment(void *state) {
  tn_context *context = state;
  context->memory = arena_create();
  context->settings = options_create(context->memory);
}

tn_context *tn_context_create(void) {
  tn_context *context = calloc(1, sizeof *context);
  if (context) context->tensors = store_create(context);
  if (!context || !context->tensors) {
    free(context);
    return NULL;
  }
  if (attempt(read_environment, context, &context->error) != TN_OK) {
    arena_destroy(context->memory);
    context->memory = NULL;
  }
  return context;
}

arena *context_create_arena(tn_context *context) {
  if (!context->module_memory) context->module_memory = arena_create();
  return arena_create_child(context->module_memory);
}

void tn_context_free(tn_context *context) {
  if (!context) return;
  arena_destroy(context->module_memory);
  store_destroy(context->tensors);
  arena_destroy(context->device_memory);
  arena_destroy(context->memory);
  arena_destroy(context->report_memory);
  free(context);
}

const char *tn_error_message(const tn_context *context) {
  return context ? context->error.message : "";
}

const tn_option *tn_option_at(int index) {
  static const tn_option all[] = {
#define X(name, kind, type, choices, fallback, help) {#name, choices, fallback, help},
      OPTIONS(X)
#undef X
  };
  return index >= 0 && index < COUNT_OF(all) ? &all[index] : NULL;
}

typedef struct option_change {
  tn_context *context;
  const char *name, *value;
  arena *spare;
  bool reads_short_names;
} option_change;

/* The settings move to a new arena, so that setting an option again and again takes no more room.
 */
static void change_option(arena *scratch, void *state) {
  option_change *change = state;
  tn_context *context = change->context;
  options changed = context->settings;
  if (change->reads_short_names) {
    options_read_short_names(&changed, scratch);
  } else {
    require_argument(change->name, "name");
    require_argument(change->value, "value");
    options_set(&changed, scratch, change->name, change->value);
  }
  options_give_warnings(&changed);
  arena *fresh = change->spare = arena_create();
  context->settings = options_copy(&changed, fresh);
  change->spare = context->memory;
  context->memory = fresh;
}

static tn_status change_options(option_change change) {
  tn_status status = context_enter(change.context, NULL, change_option, &change);
  arena_destroy(change.spare);
  return status;
}

tn_status tn_set_option(tn_context *context, const char *name, const char *value) {
  return change_options((option_change){context, name, .value = value});
}

tn_status tn_read_short_names(tn_context *context) {
  return change_options((option_change){context, .reads_short_names = true});
}

static void write_option(text *out, const void *state) {
  const option_change *question = state;
  require_argument(question->name, "name");
  options_print(out, &question->context->settings, question->name);
}

tn_status tn_get_option(tn_context *context, const char *name, const char **value) {
  return context_report(context, NULL, write_option, &(option_change){context, .name = name},
                        value);
}

void tn_set_log(tn_context *context, tn_log_callback *callback, void *user) {
  if (context) context->settings.log = (logger){callback, user};
}

void tn_set_progress(tn_context *context, tn_progress_callback *callback, void *user) {
  if (!context) return;
  context->watcher.report = callback;
  context->watcher.user = user;
}

void tn_set_interrupt(tn_context *context, tn_interrupt_callback *callback, void *user) {
  if (!context) return;
  context->watcher.interrupts = callback;
  context->watcher.interrupt_user = user;
}

/* ---- Reports */

typedef struct report_request {
  tn_context *context;
  report_writer *write;
  const void *state;
  const char **report;
} report_request;

static void make_report(arena *scratch, void *state) {
  const report_request *request = state;
  tn_context *context = request->context;
  require_argument(request->report, "report");
  text out = {.memory = scratch};
  request->write(&out, request->state);
  arena *fresh = arena_create();
  arena_destroy(context->report_memory);
  context->report_memory = fresh;
  *request->report = arena_copy(fresh, text_string(&out), out.length + 1);
}

tn_status context_report(tn_context *context, const char *subject, report_writer *write,
                         const void *state, const char **report) {
  if (report) *report = "";
  report_request request = {context, write, state, report};
  return context_enter(context, subject, make_report, &request);
}

static void write_devices(text *out, const void *state) {
  const tn_context *context = state;
  driver_reports drivers = list_devices(out->memory, &context->settings);
  FOR_EACH (driver, drivers) {
    if (driver->unavailable) {
      text_print(out, "%-10s unavailable: %s\n", driver->name, driver->unavailable);
    }
    FOR_EACH (found, driver->devices) {
      text_print(out, "%-10s %s: %s, %d processors, %s\n", driver->name, found->name,
                 found->machine.architecture, found->machine.processors,
                 size_string(out->memory, found->memory_bytes));
    }
  }
  text_print(out, "%-10s a plain interpreter on the CPU, for checking answers\n", "reference");
}

tn_status tn_describe_devices(tn_context *context, const char **report) {
  return context_report(context, NULL, write_devices, context, report);
}

static void write_cache_report(text *out, const char *verb, cache_report cache) {
  if (!cache.folder) {
    text_append(out, "there is no cache; set HOME or option cache_dir to have one\n");
    return;
  }
  text_print(out, "%s %s %" PRId64 " %s, %s\n", cache.folder, verb, cache.entries,
             cache.entries == 1 ? "entry" : "entries", size_string(out->memory, cache.size_bytes));
}

static void write_cache(text *out, const void *state) {
  const tn_context *context = state;
  write_cache_report(out, "holds", cache_describe(out->memory, &context->settings));
}

tn_status tn_describe_cache(tn_context *context, const char **report) {
  return context_report(context, NULL, write_cache, context, report);
}

static void write_cleared_cache(text *out, const void *state) {
  const tn_context *context = state;
  write_cache_report(out, "is rid of", cache_clear(out->memory, &context->settings));
}

tn_status tn_clear_cache(tn_context *context, const char **report) {
  const char *unwanted;
  return context_report(context, NULL, write_cleared_cache, context, report ? report : &unwanted);
}
