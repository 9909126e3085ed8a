/* Sets an inspection up, and runs its studies in turn. */
#include "graph/origin.h"
#include "inspect/studies.h"

void run_whole(const inspection *job, launch_watcher watcher) {
  job->built->package.main.watcher = watcher;
  execution_run(job->run, &(run_request){job->of->sizes, .inputs = job->of->inputs});
  job->built->package.main.watcher = (launch_watcher){0};
}

const kernel *launched_kernel(const inspection *job, const step *launch) {
  return job->built->main_plan->items.items[launch->item]->kernel;
}

const built_kernel *launched_code(const inspection *job, const step *launch) {
  return &job->built->library->kernels.items[launch->launch.entry_point];
}

const char *launched_name(const inspection *job, const step *launch) {
  return job->built->package.entry_points.items[launch->launch.entry_point].name;
}

static const sample *find_read(const node *x, void *in) {
  static const sample by_dtype[] = {
#define X(id, name, bytes, family) {.dtype = (id)},
      DTYPES(X)
#undef X
  };
  return kernel_find_read(in, x) ? &by_dtype[x->dtype] : NULL;
}

const char *kernel_listing(const kernel *of, arena *memory) {
  node_list roots = {0};
  FOR_EACH (write, of->writes) PUSH(memory, roots, write->value);
  piece part = piece_cut(roots, (knower){find_read, (void *)of}, TN_F32, memory);
  text out = {.memory = memory};
  function_print(&out, &part.main);
  return text_string(&out);
}

/* A node also bears the names of its neighbours, where passes have moved or cancelled their views.
 * The chief operations are those that it was first made for, and all that an anchor stands for. */
static origin_list origins_in(const kernel *of, bool only_chief, arena *memory) {
  const origin *all = NULL;
  FOR_EACH (next, of->nodes) {
    const origin *own = node_origin(*next);
    if (only_chief && node_class(*next) == CLASS_VIEW) continue;
    if (only_chief && node_class(*next) != CLASS_ANCHOR) own = origin_first(own);
    all = origin_union((*next)->graph, all, own);
  }
  return origin_members(all, memory);
}

static void note_chief_operations(inspection *job, const kernel *of) {
  origin_list chief = origins_in(of, true, job->memory);
  FOR_EACH (next, chief) *table_place(&job->chief, next, sizeof(origin *)) = *next;
}

cell_list kernel_operations(const inspection *job, const kernel *of) {
  cell_list names = {0};
  origin_list chief = origins_in(of, true, job->memory), all = origins_in(of, false, job->memory);
  FOR_EACH (next, chief) PUSH(job->memory, names, TEXT((*next)->name));
  FOR_EACH (next, all) {
    if (chief.count > 0 && table_find(&job->chief, next, sizeof(origin *))) continue;
    PUSH(job->memory, names, TEXT((*next)->name));
  }
  return names;
}

/* An inspection compiles and runs many times, and has its own report to show for it. */
static options quietened(options settings) {
  settings.debug = 0;
  settings.ir_log_level = IR_LOG_OFF;
  settings.print_source = settings.trace_values = settings.graph = false;
  settings.print_kernel = "";
  settings.early_stopping = 0;
  return settings;
}

/* Nothing has touched the graph, so this is the very program that a run gets. */
static void build_whole(inspection *job, unsigned studies) {
  const subject *of = job->of;
  function main = function_copy(&of->main);
  bool runs = studies & STUDIES_OF_THE_WHOLE & STUDIES_THAT_RUN;
  main.graph->keeps_rewrites = true;
  main.graph->rewrites.count = 0;
  job->built = compile(&(compile_request){.main = &main,
                                          .settings = &job->settings,
                                          .machine = of->machine,
                                          .watcher = of->watcher,
                                          .stop_after = runs ? DEPTH_BINARY : DEPTH_SOURCE,
                                          .keeps_lowered = true});
  job->chief.memory = job->memory;
  FOR_EACH (next, job->built->package.main.steps) {
    if (next->kind == STEP_LAUNCH && step_is_taken(&job->built->package.main, next, of->sizes)) {
      PUSH(job->memory, job->launches, next);
      note_chief_operations(job, launched_kernel(job, next));
    }
  }
  if (!runs) return;
  job->run = execution_create(
      job->memory,
      executable_create(job->memory, of->on, &job->built->package, job->built->binaries));
}

static void describe_subject(const inspection *job) {
  const subject *of = job->of;
  text precision = {.memory = job->memory};
  options_print(&precision, of->settings, "precision");
  cell_list inputs = {0};
  FOR_EACH (input, of->main.inputs) {
    const char *type = node_type_string(input->value, of->sizes, job->memory);
    PUSH(job->memory, inputs, TEXT(format_string(job->memory, "%s: %s", input->name, type)));
  }
  report_add_fact(job->report, "tenter", TEXT(TENTER_VERSION));
  report_add_fact(job->report, "model", TEXT(of->name));
  report_add_fact(job->report, "architecture", TEXT(of->machine->architecture));
  report_add_fact(job->report, "processors", NUMBER(of->machine->processors));
  report_add_fact(job->report, "precision", TEXT(text_string(&precision)));
  report_add_fact(job->report, "inputs", CELLS(inputs));
}

void inspect(const subject *of, unsigned studies, tn_report *report) {
  inspection job = {of, quietened(*of->settings), arena_create_child(of->main.graph->memory),
                    .report = report};
  job.inputs = NEW_ARRAY(job.memory, sample, of->main.inputs.count);
  for (int i = 0; i < of->main.inputs.count; i++) {
    job.inputs[i].dtype = of->main.inputs.items[i].value->dtype;
    job.inputs[i].bytes = of->inputs ? of->inputs[i] : NULL;
  }
  if (report->facts.count == 0) describe_subject(&job);
  if (studies & STUDIES_OF_OPERATIONS) study_operations(&job, studies);
  if (studies & STUDIES_OF_THE_WHOLE) build_whole(&job, studies);
  if (studies & (TN_STUDY_SCHEDULE | TN_STUDY_PROFILE))
    study_schedule(&job, studies & TN_STUDY_PROFILE);
  if (studies & TN_STUDY_VERIFY_INTERMEDIATES) study_intermediates(&job);
  arena_destroy(job.memory);
}

void require_studies(unsigned studies) {
  if (!studies || studies & ~(unsigned)(STUDIES_OF_OPERATIONS | STUDIES_OF_THE_WHOLE)) {
    raise_error(TN_ERROR_ARGUMENT, "%u is not a set of studies", studies);
  }
}

void require_kernels(const options *settings) {
  if (settings->device != DEVICE_REFERENCE) return;
  raise_error(TN_ERROR_ARGUMENT,
              "the reference device is the oracle, and has no kernels to inspect");
}
