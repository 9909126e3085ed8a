/* The pipeline, listed once. This driver alone prints and verifies. */
#include "compile/compile.h"

#include <string.h>

#include "compile/stage.h"
#include "compile/tuning_file.h"
#include "graph/passes.h"
#include "kernel/generate.h"

typedef struct pipeline {
  const compile_request *request;
  arena *memory;
  schedule_request scheduling;
  kernel_library *library;
  compilation *result;
} pipeline;

/* A text that is headed for the log, if the IR around every pass is wanted; else NULL. */
static text *pass_listing(const options *settings, arena *memory, const char *when,
                          const char *pass) {
  if (settings->ir_log_level != IR_LOG_DEBUG) return NULL;
  text *out = arena_copy(memory, &(text){.memory = memory}, sizeof(text));
  text_print(out, "==== %s %s\n", when, pass);
  return out;
}

/* ---- Graph */

static void round_operands(function *whole, const schedule_request *request) {
  bool is_gpu = request->machine->warp_size > 0;
  if (request->precision == PRECISION_BF16) lower_precision(whole, TN_BF16, is_gpu);
  if (request->precision == PRECISION_F16) lower_precision(whole, TN_F16, is_gpu);
}

static void spread_reductions(function *whole, const schedule_request *request) {
  if (request->machine->warp_size) split_scatters(whole);
  split_reductions(whole, larger(64, 2 * (int64_t)request->machine->processors));
}

static void fuse_nothing(function *whole) {
  separate_operations(whole, false);
}

static void fuse_only_elementwise(function *whole) {
  separate_operations(whole, true);
}

/* Each runs at the levels of option `opt` from `lowest` to `highest`. */
static const struct graph_pass {
  const char *name;
  int lowest, highest;
  void (*anywhere)(function *);
  void (*for_target)(function *, const schedule_request *);
} graph_passes[] = {
    {"bucket-collectives", 0, 4, .anywhere = bucket_collectives},
    {"simplify", 0, 4, .anywhere = simplify_graph},
    {"find-attention", 4, 4, .anywhere = find_attention},
    {"fold-scales", 3, 4, .anywhere = fold_scales},
    {"merge-siblings", 3, 4, .anywhere = merge_siblings},
    {"widen-channels", 3, 4, .for_target = widen_channels},
    {"thicken-convolutions", 3, 4, .for_target = thicken_convolutions},
    {"lower-convolutions", 0, 4, .anywhere = lower_convolutions},
    {"choose-layouts", 3, 4, .anywhere = choose_layouts},
    {"simplify", 0, 4, .anywhere = simplify_graph},
    {"round-operands", 0, 4, .for_target = round_operands},
    {"keep-quantised", 3, 4, .for_target = keep_quantised},
    {"align-products", 3, 4, .for_target = align_products},
    {"split-keys", 3, 4, .for_target = split_keys},
    {"split-depth", 3, 4, .for_target = split_depth},
    {"spread-reductions", 0, 4, .for_target = spread_reductions},
    {"simplify", 0, 4, .anywhere = simplify_graph},
    {"share-steps", 3, 4, .anywhere = share_steps},
    {"narrow-operands", 0, 4, .for_target = narrow_operands},
    {"orient-products", 0, 4, .for_target = orient_products},
    {"prepare-heavy-nodes", 0, 4, .for_target = prepare_heavy_nodes},
    {"fuse-nothing", 0, 0, .anywhere = fuse_nothing},
    {"fuse-only-elementwise", 1, 1, .anywhere = fuse_only_elementwise},
};

static void show_graph(const pipeline *run, const char *when, const char *pass) {
  const options *settings = run->request->settings;
  arena *scratch = arena_create_child(run->memory);
  text *listing = pass_listing(settings, scratch, when, pass);
  if (listing) function_print(listing, run->request->main);
  if (listing) log_text(settings->log, TN_LOG_DEBUG, listing);
  arena_destroy(scratch);
  if (settings->check_ir) function_verify(run->request->main);
}

static void optimise_graph(pipeline *run) {
  function *main = run->request->main;
  const options *settings = run->request->settings;
  int level = settings->lazy ? settings->opt : 0;
  show_graph(run, "before", graph_passes[0].name);
  for (const struct graph_pass *pass = graph_passes; pass < graph_passes + COUNT_OF(graph_passes);
       pass++) {
    if (level < pass->lowest || level > pass->highest) continue;
    progress_check(run->request->watcher);
    if (pass->anywhere) {
      pass->anywhere(main);
    } else {
      pass->for_target(main, &run->scheduling);
    }
    show_graph(run, "after", pass->name);
  }
  run->result->set_up = split_constants(main, run->request->machine->shares_host_memory);
  run->result->main = *main;
  if (run->request->earlier.find) borrow_prepared_values(run->result, run->request->earlier);
  show_graph(run, "after", "split-constants");
  if (settings->check_ir) function_verify(&run->result->set_up);
}

/* ---- Schedule */

static const schedule *schedule_one(const pipeline *run, const function *whole, bool is_set_up) {
  schedule_request request = run->scheduling;
  request.is_set_up = is_set_up;
  request.destinations = is_set_up ? NULL : run->request->destinations;
  const schedule *planned = schedule_function(whole, &request);
  if (run->request->settings->check_ir) schedule_verify(planned);
  return planned;
}

/* ---- Kernels */

static const struct {
  const char *name;
  void (*run)(lowered_kernel *);
} lowered_passes[] = {
    {"legalize", legalize},           {"remove-dead-code", remove_dead_code},
    {"join-accesses", join_accesses}, {"pick-instructions", pick_instructions},
    {"hoist-indices", hoist_indices}, {"remove-dead-code", remove_dead_code},
};

static void show_lowered(const options *settings, const lowered_kernel *code, const char *when,
                         const char *pass) {
  text *listing = pass_listing(settings, code->memory, when, pass);
  if (listing) lowered_print(listing, code);
  if (listing) log_text(settings->log, TN_LOG_DEBUG, listing);
  if (settings->check_ir) lowered_verify(code);
}

void run_lowered_passes(lowered_kernel *code, const options *settings) {
  code->has_native_exp_log = settings->native_exp_log;
  show_lowered(settings, code, "before", lowered_passes[0].name);
  for (int i = 0; i < COUNT_OF(lowered_passes); i++) {
    lowered_passes[i].run(code);
    show_lowered(settings, code, "after", lowered_passes[i].name);
  }
}

static const char *keep_listing(const pipeline *run, const lowered_kernel *code) {
  const compile_request *request = run->request;
  bool is_listed = request->listing && request->stop_after == DEPTH_LOWERED;
  if (!is_listed && !request->keeps_lowered && !request->settings->ir_log_level) return NULL;
  text listing = {.memory = run->memory};
  lowered_print(&listing, code);
  return text_string(&listing);
}

static void build_kernel(pipeline *run, const kernel *group, const plan *chosen) {
  arena *scratch = arena_create_child(run->memory);
  package *made = &run->result->package;
  int number = made->entry_points.count;
  lowered_kernel *code = generate_kernel(scratch, group, chosen, run->request->machine);
  code->name = format_string(run->memory, "%s_%d", kernel_name(group, scratch),
                             run->request->first_kernel_number + number);
  run_lowered_passes(code, run->request->settings);
  PUSH(run->memory, made->entry_points, (entry_point){.name = code->name});
  PUSH(run->memory, run->library->kernels,
       (built_kernel){number, render_kernel(run->memory, code), lowered_numbers(code, run->memory),
                      code->blocks, code->threads, code->shared_bytes, code->order,
                      lowered_count_maps(code), keep_listing(run, code),
                      run->request->keeps_lowered ? lowered_count_registers(code) : 0, false});
  arena_destroy(scratch);
}

/* A user's source is a unit by itself, and comes before the others. */
static void adopt_source(pipeline *run, const node *anchor) {
  const custom_kernel *own = anchor->as.custom;
  const target *machine = run->request->machine;
  package *made = &run->result->package;
  if ((own->threads > 1 && !machine->warp_size) || own->shared_bytes > machine->shared_bytes) {
    raise_error(TN_ERROR_ARGUMENT,
                "%s asks for more threads or shared memory than a block has on %s", own->name,
                machine->architecture);
  }
  built_kernel built = {made->entry_points.count,
                        {.definition = own->source},
                        .blocks = graph_number(anchor->graph, own->blocks),
                        .threads = own->threads,
                        .shared_bytes = own->shared_bytes,
                        .listing = "",
                        .is_own_unit = true};
  for (int i = 0; i < own->number_count; i++)
    PUSH(run->memory, built.sizes, graph_number(anchor->graph, own->numbers[i]));
  PUSH(run->memory, made->entry_points, (entry_point){made->sources.count, own->name});
  PUSH(run->memory, made->sources, own->source);
  PUSH(run->memory, run->library->kernels, built);
}

static void build_kernels(pipeline *run, const schedule *planned) {
  FOR_EACH (next, planned->items) {
    const kernel *group = (*next)->kind == ITEM_KERNEL ? (*next)->kernel : NULL;
    if (!group || group->twin != group) continue;
    progress_check(run->request->watcher);
    progress_report(run->request->watcher, "generating kernels", (*next)->id, planned->items.count);
    *table_place(&run->library->first_built, &group, sizeof(kernel *)) =
        arena_copy(run->memory, &run->library->kernels.count, sizeof(int));
    if (kernel_is_source(group)) {
      adopt_source(run, group->anchor);
    } else {
      FOR_EACH (variant, group->plans) build_kernel(run, group, variant);
    }
  }
}

/* Deals the kernels out so that the files, which are compiled side by side, are about as long. */
static void gather_units(pipeline *run) {
  enum { SMALLEST_UNIT_BYTES = 6000 };
  package *made = &run->result->package;
  int64_t total_bytes = 0;
  int first = made->sources.count;
  FOR_EACH (next, run->library->kernels)
    total_bytes += next->is_own_unit ? 0 : (int64_t)strlen(next->source.definition);
  int count = (int)smaller(ceil_divide(total_bytes, SMALLEST_UNIT_BYTES),
                           smaller(build_parallelism(), run->library->kernels.count - first));
  struct unit {
    LIST(rendered_kernel) kernels;
    size_t size_bytes;
  } *units = NEW_ARRAY(run->memory, struct unit, count);
  FOR_EACH (next, run->library->kernels) {
    if (next->is_own_unit) continue;
    int shortest = 0;
    for (int i = 1; i < count; i++)
      shortest = units[i].size_bytes < units[shortest].size_bytes ? i : shortest;
    PUSH(run->memory, units[shortest].kernels, next->source);
    units[shortest].size_bytes += strlen(next->source.definition);
    made->entry_points.items[next->entry_point].unit = first + shortest;
  }
  for (int i = 0; i < count; i++) {
    PUSH(run->memory, made->sources,
         render_unit(run->memory, run->request->machine, units[i].kernels.items,
                     units[i].kernels.count));
  }
}

/* ---- The stages */

static void build_schedules(pipeline *run) {
  compilation *built = run->result;
  const compile_request *request = run->request;
  const char *path =
      request->tuning ? NULL : tuning_path(run->memory, request->settings, request->machine);
  run->scheduling.tuning =
      request->tuning ? request->tuning : tuning_from(run->memory, tuning_read(run->memory, path));
  built->main_plan = schedule_one(run, &built->main, false);
  built->set_up_plan = schedule_one(run, &built->set_up, true);
  if (run->request->settings->graph) save_picture(run->request->settings, built);
}

static void lower_kernels(pipeline *run) {
  build_kernels(run, run->result->main_plan);
  build_kernels(run, run->result->set_up_plan);
}

static void build_package(pipeline *run) {
  compilation *built = run->result;
  package *made = &built->package;
  gather_units(run);
  made->size_count = built->main.graph->sizes.count;
  made->input_count = built->main.inputs.count;
  made->output_count = built->main.outputs.count;
  made->prepared_count = built->set_up.outputs.count;
  made->set_up = build_host_program(built->set_up_plan, run->library, run->request->machine);
  made->main = build_host_program(built->main_plan, run->library, run->request->machine);
  made->main.watcher = watcher_for(run->request->settings, built, run->memory);
}

static void compile_sources(pipeline *run) {
  const compile_request *request = run->request;
  run->result->binaries = build_binaries(run->memory, request->settings, request->machine,
                                         &run->result->package, request->watcher);
}

compilation *compile(const compile_request *request) {
  static void (*const stages[])(pipeline *) = {[DEPTH_GRAPH] = optimise_graph,
                                               [DEPTH_SCHEDULE] = build_schedules,
                                               [DEPTH_LOWERED] = lower_kernels,
                                               [DEPTH_SOURCE] = build_package,
                                               [DEPTH_BINARY] = compile_sources};
  double start = clock_seconds();
  const options *settings = request->settings;
  arena *memory = request->main->graph->memory;
  pipeline run = {request,
                  memory,
                  {request->machine, settings->precision, .forbids_in_place = !settings->in_place,
                   .forbids_fixed_point = !settings->fixed_point,
                   .forbids_winograd = !settings->winograd || settings->opt < 3},
                  NEW(memory, kernel_library),
                  NEW(memory, compilation)};
  run.library->first_built.memory = memory;
  *run.result = (compilation){*request->machine, .library = run.library};
  for (depth stage = DEPTH_GRAPH; stage <= request->stop_after; stage++) {
    stages[stage](&run);
    if (request->stages_done) ++*request->stages_done;
    log_stage(settings, run.result, stage);
  }
  if (request->listing) list_stage(request->listing, run.result, request->stop_after);
  if (request->stop_after == DEPTH_BINARY)
    log_summary(settings, run.result, clock_seconds() - start);
  return run.result;
}
