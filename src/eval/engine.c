/* Opens devices when tensors first need them. */
#include <string.h>

#include "eval/routine.h"

const char *device_kind_name(device_kind kind) {
  return (const char *[DEVICE_KINDS]){"cpu", "cuda", "llvm", "opencl", "metal", "reference"}[kind];
}

static bool suits(const engine *candidate, const options *wanted, device_kind kind) {
  const options *own = &candidate->settings;
  bool builds_alike = own->opt == wanted->opt && own->lazy == wanted->lazy &&
                      own->native_exp_log == wanted->native_exp_log &&
                      own->llvm_opt == wanted->llvm_opt && own->winograd == wanted->winograd &&
                      own->fixed_point == wanted->fixed_point && own->in_place == wanted->in_place;
  bool logs_alike = own->debug == wanted->debug && own->trace_values == wanted->trace_values &&
                    own->trace_driver == wanted->trace_driver &&
                    own->early_stopping == wanted->early_stopping &&
                    own->log.write == wanted->log.write && own->log.user == wanted->log.user;
  bool checks_alike = own->compile_depth == wanted->compile_depth &&
                      own->verify_op_by_op == wanted->verify_op_by_op &&
                      own->verify_intermediates == wanted->verify_intermediates;
  return builds_alike && checks_alike && logs_alike && own->device == kind &&
         own->threads == wanted->threads && own->precision == wanted->precision &&
         strcmp(own->arch, wanted->arch) == 0;
}

typedef struct opening {
  const options *settings;
  device_kind kind;
  arena *memory;
  engine *made;
} opening;

static void open_engine(void *state) {
  opening *job = state;
  engine *made = job->made = NEW(job->memory, engine);
  made->memory = job->memory;
  ring_start(&made->lenders);
  made->settings = options_copy(job->settings, job->memory);
  made->settings.device = job->kind;
  if (job->kind == DEVICE_REFERENCE) return;
  made->machine = target_find(&made->settings);
  made->opened = device_open(job->memory, &made->settings, &made->machine);
  made->space = workspace_create(job->memory, made->opened);
}

engine *find_engine(machinery *devices, const tn_context *context, device_kind kind) {
  for (engine *known = devices->latest; known; known = known->previous) {
    if (suits(known, &context->settings, kind)) return known;
  }
  opening job = {&context->settings, kind, arena_create(), NULL};
  failure caught;
  if (attempt(open_engine, &job, &caught) != TN_OK) {
    arena_destroy(job.memory);
    raise_again(&caught);
  }
  engine *made = job.made;
  bool has_own_memory = made->opened && !made->machine.shares_host_memory;
  made->values = &devices->pools[has_own_memory ? kind : DEVICE_CPU];
  if (has_own_memory && !made->values->space) made->values->space = made->space;
  made->previous = devices->latest;
  return devices->latest = made;
}

void machinery_destroy(machinery *devices) {
  for (int i = 0; i < KEPT_ROUTINES; i++) routine_destroy(devices->recent[i].code);
  for (int kind = 0; kind < DEVICE_KINDS; kind++) pool_drain(&devices->pools[kind]);
  while (devices->latest) {
    engine *done = devices->latest;
    devices->latest = done->previous;
    arena_destroy(done->memory);
  }
}
