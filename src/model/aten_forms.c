/* Chooses, compiles and keeps the forms of a program of ATen operators. */
#include <string.h>

#include "eval/store.h"
#include "model/aten_program.h"

static bool has_same_layouts(const aten_form *form, const tn_aten *program) {
  size_t size_bytes = (size_t)program->source->inputs.count * sizeof *form->layouts;
  return memcmp(form->layouts, program->layouts, size_bytes) == 0;
}

static bool serves(const aten_form *form, const tn_aten *program) {
  return has_same_layouts(form, program) &&
         graph_serves(form->imported.main.graph, form->bounds, program->sizes);
}

typedef struct construction {
  tn_aten *program;
  const interval *bounds;
  arena *memory;
  aten_form *made;
} construction;

static destination *destinations_of(const aten_function *imported, arena *memory) {
  destination *destinations = NEW_ARRAY(memory, destination, imported->outputs.count);
  for (int i = 0; i < imported->outputs.count; i++) {
    int input = imported->outputs.items[i].replaces;
    if (input >= 0) destinations[i] = (destination){TO_INPUT, .input = input};
  }
  return destinations;
}

static void construct(void *state) {
  construction *job = state;
  tn_aten *program = job->program;
  arena *memory = job->memory;
  aten_form *form = job->made = NEW(memory, aten_form);
  form->memory = memory;
  form->bounds = arena_copy(memory, job->bounds, (size_t)program->size_count * sizeof(interval));
  form->layouts = arena_copy(memory, program->layouts,
                             (size_t)program->source->inputs.count * sizeof(aten_layout));
  aten_request request = {form->bounds, form->layouts, (const void *const *)program->data, NULL};
  form->imported = aten_import(program->source, &request, memory);
  form->destinations = destinations_of(&form->imported, memory);
  tn_context *context = program->context;
  const engine *on = find_engine(&context->tensors->devices, context, program->settings.device);
  if (!on->opened) return;
  form->compiled = compile(&(compile_request){.main = &form->imported.main,
                                              .settings = &program->settings,
                                              .machine = &on->machine,
                                              .watcher = context->watcher,
                                              .stop_after = DEPTH_BINARY,
                                              .destinations = form->destinations});
  executable *code =
      executable_create(memory, on->opened, &form->compiled->package, form->compiled->binaries);
  form->run = execution_create_in(memory, code, on->space);
}

static void move_to_front(tn_aten *program, int place, aten_form *latest) {
  memmove(program->forms + 1, program->forms, (size_t)place * sizeof(aten_form *));
  program->forms[0] = latest;
}

static tn_status add_form(tn_aten *program, const interval *bounds, failure *caught) {
  construction job = {program, bounds, arena_create(), NULL};
  if (attempt(construct, &job, caught) != TN_OK) {
    arena_destroy(job.memory);
    return caught->status;
  }
  program->compilations++;
  if (program->forms[KEPT_FORMS - 1]) arena_destroy(program->forms[KEPT_FORMS - 1]->memory);
  move_to_front(program, KEPT_FORMS - 1, job.made);
  return TN_OK;
}

/* The declared bounds, but for a size that lies outside them, which is fixed. So are the pitches of
 * a program without sizes. */
static interval *widest_bounds(const tn_aten *program, arena *scratch) {
  int declared = program->source->sizes.count;
  interval *bounds = NEW_ARRAY(scratch, interval, program->size_count);
  for (int n = 0; n < program->size_count; n++) {
    int64_t value = program->sizes[n];
    bounds[n] = n < declared ? program->source->sizes.items[n].bounds : (interval){1, INT64_MAX};
    if (!declared || value < bounds[n].min || value > bounds[n].max) {
      bounds[n] = (interval){value, value};
    }
  }
  return bounds;
}

static bool is_kept(const tn_aten *program, const interval *bounds) {
  size_t size_bytes = (size_t)program->size_count * sizeof *bounds;
  for (int place = 0; place < KEPT_FORMS && program->forms[place]; place++) {
    const aten_form *form = program->forms[place];
    if (has_same_layouts(form, program) && memcmp(form->bounds, bounds, size_bytes) == 0)
      return true;
  }
  return false;
}

const aten_form *find_form(tn_aten *program, arena *scratch) {
  for (int place = 0; place < KEPT_FORMS && program->forms[place]; place++) {
    if (!serves(program->forms[place], program)) continue;
    move_to_front(program, place, program->forms[place]);
    return program->forms[0];
  }
  failure caught;
  interval *bounds = widest_bounds(program, scratch);
  if (!program->needs_fixed_sizes && !is_kept(program, bounds)) {
    tn_status status = add_form(program, bounds, &caught);
    if (status == TN_OK && serves(program->forms[0], program)) return program->forms[0];
    program->needs_fixed_sizes = status == TN_ERROR_UNSUPPORTED;
    if (status != TN_OK && status != TN_ERROR_UNSUPPORTED && status != TN_ERROR_ARGUMENT) {
      raise_again(&caught);
    }
  }
  for (int n = 0; n < program->size_count; n++) {
    bounds[n] = (interval){program->sizes[n], program->sizes[n]};
  }
  if (add_form(program, bounds, &caught) != TN_OK) raise_again(&caught);
  return program->forms[0];
}
