/* The steps of an export: choose the targets, compile for each, gather the weights, write. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compile/stage.h"
#include "export/bundle.h"
#include "runtime/cpu/cpu.h"

enum {
  LONGEST_PREFIX = 64,
  FALLBACK_CAPABILITY = 80,        /* the oldest with matrix units */
  FALLBACK_SHARED_BYTES = 99 << 10 /* which every GPU since then has */
};

static void check_prefix(arena *memory, const char *prefix) {
  static const char ALLOWED[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  size_t length = strspn(prefix, ALLOWED);
  if (length > 0 && length <= LONGEST_PREFIX && !prefix[length] && prefix[0] > '9') return;
  raise_error(TN_ERROR_ARGUMENT,
              "option prefix cannot be %s; it takes a C identifier of at most %d characters",
              quoted_string(memory, prefix), LONGEST_PREFIX);
}

/* ---- Targets */

static target target_named(const bundle *whole, const char *name) {
  options settings = *whole->request->settings;
  settings.arch = name;
  return target_find(&settings);
}

static int capability_of(const target *machine) {
  return (int)strtol(strchr(machine->architecture, '_') + 1, NULL, 10);
}

static int newest_first(const void *left, const void *right) {
  const target *a = &((const edition *)left)->machine, *b = &((const edition *)right)->machine;
  int order = capability_of(b) - capability_of(a);
  return order ? order : strcmp(b->architecture, a->architecture);
}

/* PTX for the GPUs that were not named. It has its own plan, which keeps to what they all have. */
static void add_fallback(bundle *whole) {
  int capability = (int)smaller(capability_of(&LAST(whole->editions).machine), FALLBACK_CAPABILITY);
  target machine = target_named(whole, format_string(whole->memory, "sm_%d", capability));
  machine.shared_bytes = smaller(machine.shared_bytes, FALLBACK_SHARED_BYTES);
  snprintf(machine.architecture, sizeof machine.architecture, "compute_%hhu",
           (unsigned char)capability);
  PUSH(whole->memory, whole->editions, {.machine = machine});
}

static void choose_targets(bundle *whole) {
  char *names = format_string(whole->memory, "%s", whole->request->settings->arch);
  do {
    target machine = target_named(whole, strsep(&names, whole->uses_gpu ? "," : ""));
    bool is_new = true;
    FOR_EACH (known, whole->editions) {
      is_new &= strcmp(known->machine.architecture, machine.architecture) != 0;
    }
    if (is_new) PUSH(whole->memory, whole->editions, {.machine = machine});
  } while (names);
  if (whole->uses_gpu) {
    ENSURE(whole->editions.items);
    qsort(whole->editions.items, (size_t)whole->editions.count, sizeof(edition), newest_first);
    add_fallback(whole);
  }
  text all = {.memory = whole->memory};
  FOR_EACH (next, whole->editions) {
    next->number = (int)(next - whole->editions.items);
    text_print(&all, "%s%s", next->number ? "," : "", next->machine.architecture);
  }
  whole->targets = text_string(&all);
}

/* ---- Compiling */

static void take_ports(bundle *whole, const export_source *source) {
  const function *main = &source->main;
  whole->inputs = (port_list){main->inputs.items, .count = input_count_of(source)};
  whole->outputs = main->outputs;
  whole->outputs.count -= source->update_count;
  whole->variable_offsets = NEW_ARRAY(whole->memory, int64_t, source->variable_count + 1);
  for (int n = 0; n < source->variable_count; n++) {
    port variable = main->inputs.items[whole->inputs.count + n];
    PUSH(whole->memory, whole->variables, variable);
    store_array(&whole->weights, variable.name, variable.value, source->first_values[n]);
    whole->variable_offsets[n + 1] = whole->weights.size_bytes;
  }
}

static void store_weights(bundle *whole, segment *part) {
  arena *memory = whole->memory;
  const function *set_up = &part->compiled->set_up;
  const void *const *prepared = run_set_up(memory, set_up, whole->request);
  int user = whole->segment_count++;
  part->prepared_offsets = NEW_ARRAY(memory, int64_t, set_up->outputs.count);
  for (int n = 0; n < set_up->outputs.count; n++) {
    part->prepared_offsets[n] =
        store_once(&whole->weights, user, set_up->outputs.items[n].value, prepared[n]);
  }
  node_list order = function_order(part->whole, memory);
  FOR_EACH (next, order) {
    if ((*next)->op != OP_WEIGHT) continue;
    store_once(&whole->weights, user, *next, (*next)->as.weight->bytes);
  }
}

static void build_modules(const bundle *whole, edition *of) {
  arena *memory = whole->memory;
  int count = (int)smaller(build_parallelism(), of->kernels.count);
  for (int unit = 0; unit < count; unit++) {
    LIST(rendered_kernel) kernels = {0};
    for (int n = unit; n < of->kernels.count; n += count) {
      PUSH(memory, kernels, of->kernels.items[n]);
    }
    PUSH(memory, of->units.sources,
         render_unit(memory, &of->machine, kernels.items, kernels.count));
  }
  of->modules = build_binaries(memory, whole->request->settings, &of->machine, &of->units,
                               whole->request->watcher);
}

/* Its own kernels come first among the entry points, before the set-up function's. */
static void compile_segment(bundle *whole, edition *of, function *part, int first_cell) {
  const export_request *request = whole->request;
  segment made = {part, .first_cell = first_cell, .first_kernel = of->kernels.count};
  made.compiled = compile(&(compile_request){.main = part,
                                             .settings = request->settings,
                                             .machine = &of->machine,
                                             .watcher = request->watcher,
                                             .stop_after = DEPTH_SOURCE,
                                             .destinations = of->source.destinations,
                                             .first_kernel_number = made.first_kernel});
  const package *contents = &made.compiled->package;
  FOR_EACH (next, contents->main.steps) {
    if (next->kind != STEP_LAUNCH) continue;
    of->shared_bytes = larger(of->shared_bytes, next->launch.shared_bytes);
    for (int n = of->kernels.count - made.first_kernel; n <= next->launch.entry_point; n++) {
      PUSH(whole->memory, of->kernels, made.compiled->library->kernels.items[n].source);
      PUSH(whole->memory, of->kernel_names, contents->entry_points.items[n].name);
    }
  }
  store_weights(whole, &made);
  PUSH(whole->memory, of->segments, made);
}

static void compile_edition(bundle *whole, edition *of) {
  of->source = whole->request->build(whole->memory, whole->request->state);
  function *main = &of->source.main;
  if (of->number == 0) take_ports(whole, &of->source);
  FOR_EACH (next, of->source.outline) {
    if (next->kind != OUTLINE_RUN || next->run.part.outputs.count == 0) continue;
    requirement_list mains = swap_requirements(main->graph, next->run.requirements);
    compile_segment(whole, of, &next->run.part, next->run.first_cell);
    next->run.requirements = swap_requirements(main->graph, mains);
  }
  compile_segment(whole, of, main, main->inputs.count);
  if (whole->uses_gpu) build_modules(whole, of);
}

static void export_code(arena *scratch, const export_request *request) {
  const options *settings = request->settings;
  bool is_library = request->emit == TN_EMIT_SO;
  const char *name = name_part(request->path);
  if (settings->device == DEVICE_REFERENCE) {
    raise_error(TN_ERROR_ARGUMENT, "the reference device has no code to export");
  }
  if (is_library && !is_library_name(name)) {
    raise_error(TN_ERROR_ARGUMENT, "a library's name ends in .so, which %s does not",
                quoted_string(scratch, request->path));
  }
  if (driver_for(settings) != &CPU_DRIVER && settings->device != DEVICE_CUDA) {
    raise_error(TN_ERROR_UNSUPPORTED, "exported code is for the device cpu or cuda, not %s",
                driver_for(settings)->name);
  }
  bundle whole = {scratch,
                  request,
                  settings->prefix,
                  is_library ? stem_of(scratch, name) : settings->prefix,
                  .uses_gpu = settings->device == DEVICE_CUDA,
                  .is_freestanding = !is_library && strcmp(settings->arch, "generic") == 0,
                  .weights = weight_store_create(scratch)};
  whole.inlines_weights = whole.is_freestanding || settings->inline_parameters;
  choose_targets(&whole);
  if (is_library || !whole.uses_gpu) {
    whole.tools = cpu_find_toolchain(scratch, settings, &whole.editions.items[0].machine);
  }
  FOR_EACH (next, whole.editions) compile_edition(&whole, next);
  add_sources(&whole);
  if (is_library) {
    link_library(&whole, name);
  } else {
    add_sample(&whole);
  }
  if (!whole.inlines_weights) PUSH(scratch, whole.files, whole.weights_file);
  publish_files(scratch, is_library ? folder_part(scratch, request->path) : request->path,
                whole.files);
}

void export_function(arena *scratch, const export_request *request) {
  if (!request->path || !request->path[0]) raise_error(TN_ERROR_ARGUMENT, "the path is empty");
  check_prefix(scratch, request->settings->prefix);
  switch (request->emit) {
    case TN_EMIT_C:
    case TN_EMIT_SO: export_code(scratch, request); return;
    case TN_EMIT_STABLEHLO: export_stablehlo(scratch, request); return;
  }
  raise_error(TN_ERROR_ARGUMENT, "%d is not a kind of export", (int)request->emit);
}
