/* The pipeline, listed once. This driver alone prints and verifies. */
#include "compile/compile.h"

#include <string.h>

#include "compile/stage.h"
#include "graph/passes.h"
#include "kernel/generate.h"

typedef struct pipeline {
  const compile_request *request;
  arena *memory;
  schedule_request scheduling;
  kernel_library library;
  compilation *result;
} pipeline;

static text *listing_at(const pipeline *run, depth stage) {
  return run->request->stop_after == stage ? run->request->listing : NULL;
}

/* ---- Graph */

static void round_operands(function *whole, const schedule_request *request) {
  if (request->precision == PRECISION_BF16) lower_precision(whole, TN_BF16);
  if (request->precision == PRECISION_F16) lower_precision(whole, TN_F16);
}

static void spread_reductions(function *whole, const schedule_request *request) {
  split_reductions(whole, larger(64, 2 * (int64_t)request->machine->processors));
}

static const struct {
  void (*anywhere)(function *);
  void (*for_target)(function *, const schedule_request *);
} graph_passes[] = {
    {.anywhere = simplify_graph},        {.anywhere = find_attention},
    {.anywhere = fold_scales},           {.anywhere = merge_siblings},
    {.for_target = widen_channels},      {.anywhere = lower_convolutions},
    {.anywhere = choose_layouts},        {.anywhere = simplify_graph},
    {.for_target = round_operands},      {.for_target = spread_reductions},
    {.anywhere = simplify_graph},        {.for_target = orient_products},
    {.for_target = prepare_heavy_nodes},
};

/* Returns the set-up function. */
static function optimise_graph(const pipeline *run) {
  function *main = run->request->main;
  bool checks = run->request->settings->check_ir;
  for (int i = 0; i < COUNT_OF(graph_passes); i++) {
    if (checks) function_verify(main);
    if (graph_passes[i].anywhere) {
      graph_passes[i].anywhere(main);
    } else {
      graph_passes[i].for_target(main, &run->scheduling);
    }
  }
  function set_up = split_constants(main, run->request->machine->shares_host_memory);
  if (checks) {
    function_verify(main);
    function_verify(&set_up);
  }
  return set_up;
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

static void (*const lowered_passes[])(lowered_kernel *) = {
    legalize, remove_dead_code, join_accesses, hoist_indices, remove_dead_code,
};

static void build_kernel(pipeline *run, const kernel *group, const plan *chosen) {
  arena *scratch = arena_create_child(run->memory);
  package *made = &run->result->package;
  int number = made->entry_points.count;
  lowered_kernel *code = generate_kernel(scratch, group, chosen, run->request->machine);
  code->name = format_string(run->memory, "%s_%d", kernel_name(group, scratch), number);
  for (int i = 0; i <= COUNT_OF(lowered_passes); i++) {
    if (run->request->settings->check_ir) lowered_verify(code);
    if (i < COUNT_OF(lowered_passes)) lowered_passes[i](code);
  }
  text *listing = listing_at(run, DEPTH_LOWERED);
  if (listing) {
    text_append(listing, number ? "\n" : "");
    lowered_print(listing, code);
  }
  PUSH(run->memory, made->entry_points, (entry_point){.name = code->name});
  PUSH(run->memory, run->library.kernels,
       (built_kernel){number, render_kernel(run->memory, code), lowered_sizes(code, run->memory),
                      code->blocks, code->threads, code->shared_bytes, code->order});
  arena_destroy(scratch);
}

static void build_kernels(pipeline *run, const schedule *planned) {
  FOR_EACH (next, planned->items) {
    const kernel *group = (*next)->kind == ITEM_KERNEL ? (*next)->kernel : NULL;
    if (!group || group->twin != group) continue;
    progress_report(run->request->watcher, "generating kernels", (*next)->id, planned->items.count);
    *table_place(&run->library.first_built, &group, sizeof(kernel *)) =
        arena_copy(run->memory, &run->library.kernels.count, sizeof(int));
    FOR_EACH (variant, group->plans) build_kernel(run, group, variant);
  }
}

/* Deals the kernels out so that the files, which are compiled side by side, are about as long. */
static void gather_units(pipeline *run) {
  enum { SMALLEST_UNIT_BYTES = 6000 };
  package *made = &run->result->package;
  int64_t total_bytes = 0;
  FOR_EACH (next, run->library.kernels) total_bytes += (int64_t)strlen(next->source.definition);
  int count = (int)smaller(ceil_divide(total_bytes, SMALLEST_UNIT_BYTES),
                           smaller(build_parallelism(), run->library.kernels.count));
  struct unit {
    LIST(rendered_kernel) kernels;
    size_t size_bytes;
  } *units = NEW_ARRAY(run->memory, struct unit, count);
  FOR_EACH (next, run->library.kernels) {
    int shortest = 0;
    for (int i = 1; i < count; i++)
      shortest = units[i].size_bytes < units[shortest].size_bytes ? i : shortest;
    PUSH(run->memory, units[shortest].kernels, next->source);
    units[shortest].size_bytes += strlen(next->source.definition);
    made->entry_points.items[next->entry_point].unit = shortest;
  }
  for (int i = 0; i < count; i++) {
    PUSH(run->memory, made->sources,
         render_unit(run->memory, run->request->machine, units[i].kernels.items,
                     units[i].kernels.count));
  }
}

/* ---- Listings */

static void list_source(text *out, const pipeline *run) {
  LIST(rendered_kernel) all = {0};
  FOR_EACH (next, run->library.kernels) PUSH(run->memory, all, next->source);
  text_append(out, render_unit(run->memory, run->request->machine, all.items, all.count));
}

static void list_binaries(text *out, const pipeline *run) {
  const package *made = &run->result->package;
  for (int unit = 0; unit < made->sources.count; unit++) {
    const binary *built = &run->result->binaries[unit];
    text_print(out, "unit %d: %zu bytes for %s, %s\n", unit, built->size_bytes,
               run->request->machine->architecture,
               built->was_cached ? "from the cache" : "compiled");
    FOR_EACH (next, made->entry_points) {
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

const compilation *compile(const compile_request *request) {
  const function *main = request->main;
  arena *memory = main->graph->memory;
  pipeline run = {request,
                  memory,
                  {request->machine, .precision = request->settings->precision},
                  {.first_built = {.memory = memory}},
                  NEW(memory, compilation)};
  package *made = &run.result->package;
  text *listing = request->listing;

  function set_up = optimise_graph(&run);
  if (listing_at(&run, DEPTH_GRAPH)) LIST_BOTH(listing, function_print, &set_up, main);
  if (request->stop_after == DEPTH_GRAPH) return run.result;

  const schedule *main_plan = schedule_one(&run, main, false);
  const schedule *set_up_plan = schedule_one(&run, &set_up, true);
  if (listing_at(&run, DEPTH_SCHEDULE)) LIST_BOTH(listing, schedule_print, set_up_plan, main_plan);
  if (request->stop_after == DEPTH_SCHEDULE) return run.result;

  build_kernels(&run, main_plan);
  build_kernels(&run, set_up_plan);
  if (request->stop_after == DEPTH_LOWERED) return run.result;

  gather_units(&run);
  made->size_count = main->graph->sizes.count;
  made->input_count = main->inputs.count;
  made->output_count = main->outputs.count;
  made->prepared_count = set_up.outputs.count;
  made->set_up = build_host_program(set_up_plan, &run.library);
  made->main = build_host_program(main_plan, &run.library);
  if (listing_at(&run, DEPTH_SOURCE)) list_source(listing, &run);
  if (request->stop_after == DEPTH_SOURCE) return run.result;

  run.result->binaries =
      build_binaries(memory, request->settings, request->machine, made, request->watcher);
  if (listing) list_binaries(listing, &run);
  return run.result;
}
