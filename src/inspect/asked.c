/* The inspections that options ask for, in the course of a run. */
#include "inspect/inspect.h"
#include "inspect/piece.h"

unsigned studies_asked_by(const options *settings) {
  return (settings->compile_depth == DEPTH_COMPILE_OP_BY_OP ? TN_STUDY_COMPILE_OP_BY_OP : 0) |
         (settings->compile_depth == DEPTH_EXECUTE_OP_BY_OP ? TN_STUDY_EXECUTE_OP_BY_OP : 0) |
         (settings->verify_op_by_op ? TN_STUDY_VERIFY_OP_BY_OP : 0) |
         (settings->verify_intermediates ? TN_STUDY_VERIFY_INTERMEDIATES : 0);
}

bool options_ask_for_inspection(const options *settings) {
  return settings->compile_depth != DEPTH_EXECUTE || studies_asked_by(settings);
}

static void stop_unless_executing(const options *settings, arena *scratch) {
  if (settings->compile_depth == DEPTH_EXECUTE) return;
  text name = {.memory = scratch};
  options_print(&name, settings, "compile_depth");
  raise_error(TN_STOPPED, "there are no results, since option compile_depth is %s",
              text_string(&name));
}

void conclude_as_asked(const options *settings, const tn_report *report, arena *scratch) {
  text out = {.memory = scratch};
  report_write(&out, report, TN_FORMAT_TEXT);
  log_text(settings->log, TN_LOG_INFO, &out);
  if (report->first_failure && report->checks.columns) {
    if (*settings->verify_case && report->case_files.count > 0) {
      report_save_case(report, settings->verify_case, scratch);
    }
    raise_error(TN_ERROR_VERIFICATION, "verification failed, first at node %s",
                quoted_string(scratch, report->first_failure));
  }
  stop_unless_executing(settings, scratch);
}

/* Pieces are run apart and again, which the other ranks would not do in step. */
static void refuse_collectives(const function *whole, arena *scratch) {
  node_list order = function_order(whole, scratch);
  FOR_EACH (next, order) {
    if ((*next)->op != OP_COLLECTIVE) continue;
    raise_error(TN_ERROR_UNSUPPORTED,
                "a program with a collective (%s) cannot be verified; run it without the launcher",
                node_name(*next));
  }
}

void inspect_as_asked(const subject *of) {
  const options *settings = of->settings;
  arena *scratch = of->main.graph->memory;
  tn_report *report = report_create(scratch);
  if (settings->compile_depth <= DEPTH_BINARY) {
    function main = function_copy(&of->main);
    compile(&(compile_request){.main = &main,
                               .settings = settings,
                               .machine = of->machine,
                               .watcher = of->watcher,
                               .stop_after = settings->compile_depth,
                               .listing = &report->analysis});
  } else {
    refuse_collectives(&of->main, scratch);
    inspect(of, studies_asked_by(settings), report);
  }
  conclude_as_asked(settings, report, scratch);
}

const void *const *fetch_inputs(const subject *of, const workspace *space, void *const *addresses) {
  if (of->machine->shares_host_memory) return (const void *const *)addresses;
  workspace_wait_for_all(space);
  arena *memory = of->main.graph->memory;
  void **copies = NEW_ARRAY(memory, void *, of->main.inputs.count);
  for (int i = 0; i < of->main.inputs.count; i++) {
    const node *x = of->main.inputs.items[i].value;
    int64_t size_bytes = element_count_at(x, of->sizes) * dtype_bytes(x->dtype);
    copies[i] = arena_allocate(memory, (size_t)size_bytes, 1);
    workspace_copy(space, (copy_request){copies[i], addresses[i], size_bytes, .to_host = true});
  }
  return (const void *const *)copies;
}
