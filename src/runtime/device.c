/* The list of drivers, and what is done with any device alike. */
#include <inttypes.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cuda/cuda.h"
#include "runtime/driver.h"
#include "runtime/llvm/llvm.h"
#include "runtime/memory_plan.h"
#include "runtime/metal/metal.h"
#include "runtime/opencl/opencl.h"

static const driver *const DRIVERS[] = {
    [DEVICE_CPU] = &CPU_DRIVER,       [DEVICE_CUDA] = &CUDA_DRIVER,   [DEVICE_LLVM] = &LLVM_DRIVER,
    [DEVICE_OPENCL] = &OPENCL_DRIVER, [DEVICE_METAL] = &METAL_DRIVER,
};

const driver *driver_for(const options *settings) {
  return DRIVERS[settings->device == DEVICE_REFERENCE ? DEVICE_CPU : settings->device];
}

typedef struct inquiry {
  arena *memory;
  const options *settings;
  const driver *asked;
  driver_report report;
  target found;
} inquiry;

static void ask_for_target(void *state) {
  inquiry *question = state;
  question->found = question->asked->find_target(question->memory, question->settings);
}

target target_find(const options *settings) {
  inquiry question = {
      .memory = arena_create(), .settings = settings, .asked = driver_for(settings)};
  failure caught;
  attempt(ask_for_target, &question, &caught);
  arena_destroy(question.memory);
  if (caught.status != TN_OK) raise_again(&caught);
  return question.found;
}

static void ask_for_devices(void *state) {
  inquiry *question = state;
  question->asked->list_devices(question->memory, question->settings, &question->report);
}

driver_reports list_devices(arena *memory, const options *settings) {
  driver_reports reports = {0};
  for (int i = 0; i < COUNT_OF(DRIVERS); i++) {
    inquiry question = {.memory = memory, .settings = settings, .asked = DRIVERS[i]};
    failure caught;
    if (attempt(ask_for_devices, &question, &caught) != TN_OK) {
      question.report = (driver_report){.unavailable = format_string(memory, "%s", caught.message)};
    }
    question.report.name = DRIVERS[i]->name;
    PUSH(memory, reports, question.report);
  }
  return reports;
}

device *device_open(arena *memory, const options *settings, const target *machine) {
  device *opened = NEW(memory, device);
  opened->driver = driver_for(settings);
  opened->is_traced = settings->trace_driver;
  opened->log = settings->log;
  if (opened->is_traced) {
    log_line(opened->log, TN_LOG_DEBUG, "driver: open %s as %s", opened->driver->name,
             machine->architecture);
  }
  opened->context = opened->driver->open(memory, machine);
  return opened;
}

void device_perform(const device *on, void (*body)(void *state), void *state) {
  failure caught;
  on->driver->enter(on->context);
  attempt(body, state, &caught);
  on->driver->leave(on->context);
  if (caught.status != TN_OK) raise_again(&caught);
}

char *device_allocate(arena *memory, const device *on, memory_kind kind, int64_t size_bytes,
                      const char *purpose) {
  if (on->is_traced) {
    log_line(on->log, TN_LOG_DEBUG, "driver: allocate %" PRId64 " bytes for %s", size_bytes,
             purpose);
  }
  bool is_absurd = size_bytes >= ABSURD_BYTES;
  char *bytes =
      is_absurd ? NULL : on->driver->allocate(memory, on->context, kind, larger(size_bytes, 1));
  if (bytes) return bytes;
  raise_error(TN_ERROR_MEMORY, "out of %s memory: %s need %s%" PRId64 " bytes",
              kind == MEMORY_HOST ? "host" : on->driver->name, purpose,
              is_absurd ? "at least " : "", size_bytes);
}
