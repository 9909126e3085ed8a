/* Lists, opens and closes devices. */
#include "device/device.h"

#include <unistd.h>

static tn_device_info describe(const driver_report *driver, const device_report *found) {
  const target *machine = &found->machine;
  return (tn_device_info){
      driver->name,
      NULL,
      found->name,
      machine->architecture,
      found->memory_bytes,
      machine->shared_bytes,
      machine->processors,
      machine->warp_size,
      machine->vector_bytes,
      machine->shares_host_memory,
      (DTYPE_BIT(DTYPE_COUNT) - 1) & ~(machine->lacks_f64 ? DTYPE_BIT(TN_F64) : 0)};
}

static void list_infos(arena *scratch, void *state) {
  (void)scratch;
  tn_context *context = state;
  device_store *store = device_store_of(context);
  if (store->infos.count) return;
  driver_reports drivers = list_devices(store->memory, &context->settings);
  FOR_EACH (driver, drivers) {
    FOR_EACH (found, driver->devices) PUSH(store->memory, store->infos, describe(driver, found));
    if (!driver->unavailable) continue;
    PUSH(store->memory, store->infos,
         (tn_device_info){driver->name, driver->unavailable, .name = "", .architecture = ""});
  }
}

const tn_device_info *tn_device_info_at(tn_context *context, int index) {
  if (context_enter(context, NULL, list_infos, context) != TN_OK) return NULL;
  bool exists = index >= 0 && index < context->devices->infos.count;
  return exists ? &context->devices->infos.items[index] : NULL;
}

/* ---- Opening */

static void close_device(void *object) {
  tn_device *on = object;
  handles_destroy(&on->streams);
  handles_destroy(&on->retired);
  handles_destroy(&on->others);
  handles_destroy(&on->allocations);
  if (on->process != getpid()) return;
  pthread_cond_destroy(&on->changed);
  pthread_mutex_destroy(&on->lock);
}

static void create_queue(void *state) {
  tn_device *on = state;
  on->queue = on->opened->driver->create_queue(on->self.memory, on->opened->context);
}

static void fill_device(void *object, void *state) {
  tn_device *made = object;
  arena *memory = made->self.memory;
  made->context = state;
  made->settings = options_copy(&made->context->settings, memory);
  made->machine = target_find(&made->settings);
  made->opened = device_open(memory, &made->settings, &made->machine);
  device_perform(made->opened, create_queue, made);
  made->process = getpid();
  ring_start(&made->streams);
  ring_start(&made->others);
  ring_start(&made->retired);
  ring_start(&made->allocations);
  pthread_mutex_init(&made->lock, NULL);
  pthread_cond_init(&made->changed, NULL);
  arena_defer(memory, close_device, made);
}

typedef struct opening {
  tn_context *context;
  tn_device **result;
} opening;

static void open_device(arena *scratch, void *state) {
  (void)scratch;
  const opening *job = state;
  require_argument(job->result, "device");
  if (job->context->settings.device == DEVICE_REFERENCE) {
    raise_error(TN_ERROR_UNSUPPORTED, "the reference interpreter has no buffers or streams");
  }
  *job->result = handle_create(&device_store_of(job->context)->handles, sizeof(tn_device),
                               fill_device, job->context);
}

tn_status tn_device_open(tn_context *context, tn_device **device) {
  if (device) *device = NULL;
  return context_enter(context, NULL, open_device, &(opening){context, device});
}

/* The driver's first device is the one that it opens; options may have changed its target. */
static void describe_opened(arena *scratch, void *state) {
  tn_device *on = state;
  if (on->info.driver) return;
  driver_report own = {.name = on->opened->driver->name};
  on->opened->driver->list_devices(scratch, &on->settings, &own);
  device_report found = own.devices.count ? own.devices.items[0] : (device_report){.name = ""};
  found.name = format_string(on->self.memory, "%s", found.name);
  found.machine = on->machine;
  on->info = describe(&own, arena_copy(on->self.memory, &found, sizeof found));
}

const tn_device_info *tn_device_info_of(tn_device *device) {
  return device_enter(device, NULL, describe_opened, device) == TN_OK ? &device->info : NULL;
}

void tn_device_close(tn_device *device) {
  if (device) handle_destroy(&device->self);
}

/* ---- For the rest of the layer */

static void refuse_child(arena *scratch, void *state) {
  (void)scratch;
  (void)state;
  raise_error(TN_ERROR_DEVICE, "the device was opened before a fork; open another in this process");
}

tn_status device_enter(tn_device *on, const char *subject, entry_body *body, void *state) {
  if (!on) return TN_ERROR_ARGUMENT;
  device_sweep(on);
  return context_enter(on->context, subject, on->process == getpid() ? body : refuse_child, state);
}

void device_retire(tn_device *on, handle *gone) {
  ring_remove(&gone->link);
  gone->last_task = on->task_count;
  ring_append(&on->retired, &gone->link);
  device_sweep(on);
}

void require_same_device(const tn_device *on, const tn_device *other, const char *what) {
  if (on != other) raise_error(TN_ERROR_ARGUMENT, "%s belongs to another device", what);
}
