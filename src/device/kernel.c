/* Defines and schedules users' kernels. */
#include "device/kernel.h"

#include "compile/user_kernels.h"

typedef struct kernel_request {
  tn_context *context;
  tn_kernel *kernel;
  const char *source;
  tn_kernel **result;
  arena *scratch;
} kernel_request;

static void fill_kernel(void *object, void *state) {
  tn_kernel *made = object;
  const kernel_request *request = state;
  arena *memory = made->self.memory;
  const definition *read =
      definition_parse(expr_pool_create(request->scratch), request->source, NULL, 0);
  *made = (tn_kernel){made->self,
                      request->context,
                      format_string(memory, "%s", read->name),
                      format_string(memory, "%s", request->source),
                      {.memory = memory},
                      read->input_count,
                      read->outputs.count};
}

static void define_kernel(arena *scratch, void *state) {
  kernel_request *request = state;
  require_argument(request->source, "definition");
  require_argument(request->result, "kernel");
  request->scratch = scratch;
  *request->result = handle_create(&device_store_of(request->context)->handles, sizeof(tn_kernel),
                                   fill_kernel, request);
}

tn_status tn_kernel_define(tn_context *context, const char *definition, tn_kernel **kernel) {
  if (kernel) *kernel = NULL;
  return context_enter(context, "definition", define_kernel,
                       &(kernel_request){context, .source = definition, .result = kernel});
}

void tn_kernel_free(tn_kernel *kernel) {
  if (kernel) handle_destroy(&kernel->self);
}

int tn_kernel_output_count(const tn_kernel *kernel) {
  return kernel ? kernel->output_count : 0;
}

/* Some faults of a schedule show only as its code is made. */
static const char *source_of(arena *memory, const tn_kernel *kernel, const char *schedule) {
  const options *settings = &kernel->context->settings;
  target machine = target_find(settings);
  user_unit unit = {memory, settings, .machine = &machine};
  user_unit_add(&unit, kernel->definition, schedule);
  return user_unit_source(&unit);
}

static void add_steps(arena *scratch, void *state) {
  const kernel_request *request = state;
  text *schedule = &request->kernel->schedule;
  require_argument(request->source, "steps");
  source_of(scratch, request->kernel,
            format_string(scratch, "%s%s", text_string(schedule), request->source));
  text_print(schedule, "%s\n", request->source);
}

tn_status tn_kernel_schedule(tn_kernel *kernel, const char *steps) {
  if (!kernel) return TN_ERROR_ARGUMENT;
  return context_enter(kernel->context, kernel->name, add_steps,
                       &(kernel_request){.kernel = kernel, .source = steps});
}

static void write_source(text *out, const void *state) {
  const tn_kernel *kernel = state;
  text_append(out, source_of(out->memory, kernel, text_string(&kernel->schedule)));
}

tn_status tn_kernel_source(tn_kernel *kernel, const char **source) {
  if (!kernel) return TN_ERROR_ARGUMENT;
  return context_report(kernel->context, kernel->name, write_source, kernel, source);
}
