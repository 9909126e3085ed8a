/* Loads a package's code, and runs its set-up program to make the prepared values. */
#include "runtime/binding.h"
#include "runtime/memory_plan.h"

typedef struct creation {
  arena *memory;
  executable *code;
  const binary *binaries;
} creation;

static void note_shared_bytes(const program *steps, int64_t *by_entry_point) {
  FOR_EACH (next, steps->steps) {
    if (next->kind != STEP_LAUNCH) continue;
    int64_t *most = &by_entry_point[next->launch.entry_point];
    *most = larger(*most, next->launch.shared_bytes);
  }
}

static void load_kernels(arena *memory, executable *code, const binary *binaries) {
  const package *compiled = code->compiled;
  const device *on = code->on;
  void **modules = NEW_ARRAY(memory, void *, compiled->sources.count);
  for (int unit = 0; unit < compiled->sources.count; unit++) {
    if (on->is_traced) {
      log_line(on->log, TN_LOG_DEBUG, "driver: load a module of %zu bytes",
               binaries[unit].size_bytes);
    }
    modules[unit] = on->driver->load_module(memory, on->context, &binaries[unit]);
  }
  int64_t *shared_bytes = NEW_ARRAY(memory, int64_t, compiled->entry_points.count);
  note_shared_bytes(&compiled->set_up, shared_bytes);
  note_shared_bytes(&compiled->main, shared_bytes);
  code->kernels = NEW_ARRAY(memory, void *, compiled->entry_points.count);
  for (int i = 0; i < compiled->entry_points.count; i++) {
    const entry_point *entry = &compiled->entry_points.items[i];
    code->kernels[i] =
        on->driver->find_kernel(on->context, modules[entry->unit], entry->name, shared_bytes[i]);
  }
}

static int64_t constant_size(const slot *held) {
  return clamp(expr_evaluate(held->size_bytes, NULL), 0, ABSURD_BYTES);
}

static void allocate_prepared(arena *memory, executable *code) {
  int count = code->compiled->prepared_count;
  if (count == 0) return;
  int64_t *sizes = NEW_ARRAY(memory, int64_t, count), total_bytes = 0;
  FOR_EACH (held, code->compiled->set_up.slots) {
    if (held->kind != SLOT_PREPARED) continue;
    sizes[held->number] = larger(sizes[held->number], constant_size(held));
  }
  for (int i = 0; i < count; i++) total_bytes = offset_after(total_bytes, sizes[i]);
  char *next = device_allocate(memory, code->on, MEMORY_DEVICE, total_bytes, "the weights");
  code->prepared = NEW_ARRAY(memory, char *, count);
  for (int i = 0; i < count; i++) {
    void *borrowed = code->compiled->borrowed ? code->compiled->borrowed[i] : NULL;
    code->prepared[i] = borrowed ? borrowed : next;
    next += offset_after(0, sizes[i]);
    code->constant_bytes += sizes[i];
  }
}

static void count_weights_in_place(arena *scratch, executable *code) {
  table seen = {.memory = scratch};
  FOR_EACH (held, code->compiled->main.slots) {
    if (held->kind != SLOT_WEIGHT) continue;
    const void **place = table_place(&seen, (const void *)&held->bytes, sizeof held->bytes);
    if (!*place) code->constant_bytes += constant_size(held);
    *place = held;
  }
}

static void run_set_up(arena *scratch, const executable *code) {
  const device *on = code->on;
  if (code->compiled->set_up.steps.count == 0) return;
  binding *bound = binding_plan(scratch, code, &code->compiled->set_up, NULL, NULL);
  char *blocks[COUNT_OF(bound->blocks)];
  for (int kind = 0; kind < COUNT_OF(blocks); kind++) {
    blocks[kind] = device_allocate(scratch, on, (memory_kind)kind, bound->block_bytes[kind],
                                   "the steps that prepare the weights");
  }
  binding_place(bound, blocks[MEMORY_DEVICE], blocks[MEMORY_HOST]);
  binding_run(bound, on->driver->create_queue(scratch, on->context), NULL, NULL);
}

static void create(void *state) {
  const creation *job = state;
  load_kernels(job->memory, job->code, job->binaries);
  allocate_prepared(job->memory, job->code);
  arena *scratch = arena_create_child(job->memory);
  count_weights_in_place(scratch, job->code);
  run_set_up(scratch, job->code);
  arena_destroy(scratch);
}

executable *executable_create(arena *memory, device *on, const package *compiled,
                              const binary *binaries) {
  executable *code = NEW(memory, executable);
  *code = (executable){.on = on, .compiled = compiled};
  device_perform(on, create, &(creation){memory, code, binaries});
  return code;
}

void *executable_prepared(const executable *code, int number) {
  return code->prepared[number];
}
