/* Loading a model, and what can be done with it short of running it. */
#include "model/model.h"

#include <string.h>

#include "export/reopen.h"
#include "inspect/inspect.h"
#include "model/library.h"

const char *model_name(const tn_model *model) {
  return model ? model->name : NULL;
}

static const interval *allowed_sizes(const tn_model *model) {
  interval *allowed = NEW_ARRAY(model->memory, interval, model->about->sizes.count);
  for (int n = 0; n < model->about->sizes.count; n++) {
    allowed[n] = (interval){0, INT64_MAX};
    FOR_EACH (range, model->settings.dim) {
      if (strcmp(range->name, model->about->sizes.items[n]) == 0) allowed[n] = model->bounds[n];
    }
  }
  return allowed;
}

static tn_axis public_axis(const tn_model *model, const onnx_axis *axis) {
  if (!axis->name) return (tn_axis){NULL, axis->length, axis->length};
  if (axis->size_number < 0) return (tn_axis){axis->name, 0, INT64_MAX};
  interval allowed = model->allowed[axis->size_number];
  return (tn_axis){axis->name, allowed.min, allowed.max};
}

static const tn_port *public_ports(const tn_model *model, onnx_ports declared) {
  tn_port *ports = NEW_ARRAY(model->memory, tn_port, declared.count);
  for (int n = 0; n < declared.count; n++) {
    const onnx_port *from = &declared.items[n];
    tn_axis *axes = NEW_ARRAY(model->memory, tn_axis, larger(from->rank, 0));
    for (int axis = 0; axis < from->rank; axis++) {
      axes[axis] = public_axis(model, &from->axes[axis]);
    }
    ports[n] =
        (tn_port){from->name, from->dtype, from->rank, axes, from->is_sequence, from->is_optional};
  }
  return ports;
}

static void describe_ports(void *state) {
  tn_model *model = state;
  if (!model->file) {
    library_load(model);
    return;
  }
  model->file = onnx_with_options(model->file, &model->settings, model->memory);
  model->about = onnx_describe(model->file);
  model->bounds = onnx_size_bounds(model->file, model->settings.dim, model->memory);
  model->allowed = allowed_sizes(model);
  model->inputs = public_ports(model, model->about->inputs);
  model->outputs = public_ports(model, model->about->outputs);
}

typedef struct loading {
  const tn_context *context;
  bool is_from_file;
  const void *source; /* the path, or the bytes */
  size_t size_bytes;
  tn_model **result;
  arena *memory;
} loading;

static void load(arena *scratch, void *state) {
  (void)scratch;
  loading *job = state;
  require_argument(job->source, job->is_from_file ? "path" : "bytes");
  require_argument(job->result, "model");
  arena *memory = job->memory = arena_create();
  tn_model *model = NEW(memory, tn_model);
  model->memory = memory;
  model->settings = options_copy(&job->context->settings, memory);
  model->watcher = job->context->watcher;
  if (job->is_from_file) {
    model->name = format_string(memory, "%s", (const char *)job->source);
    bool is_onnx = !names_a_library(model->name);
    if (is_onnx) model->file = onnx_open(memory, model->name, model->settings.weights);
  } else {
    model->name = "model in memory";
    model->file = onnx_open_memory(memory, job->source, job->size_bytes, model->name);
  }
  failure caught;
  if (attempt(describe_ports, model, &caught) != TN_OK) raise_within(&caught, "%s", model->name);
  atomic_init(&model->references, 1);
  *job->result = model;
}

static tn_status load_with(tn_context *context, loading job) {
  if (job.result) *job.result = NULL;
  job.context = context;
  tn_status status = context_enter(context, NULL, load, &job);
  if (status != TN_OK) arena_destroy(job.memory);
  return status;
}

tn_status tn_model_load(tn_context *context, const char *path, tn_model **model) {
  return load_with(context, (loading){.is_from_file = true, .source = path, .result = model});
}

tn_status tn_model_load_memory(tn_context *context, const void *bytes, size_t size_bytes,
                               tn_model **model) {
  return load_with(context, (loading){.source = bytes, .size_bytes = size_bytes, .result = model});
}

void tn_model_free(tn_model *model) {
  if (!model || atomic_fetch_sub(&model->references, 1) != 1) return;
  library_release(model->spare_instance);
  variant_release(model->general);
  for (int place = 0; place < KEPT_VARIANTS; place++) variant_release(model->special[place]);
  arena_destroy(model->stage_memory);
  arena_destroy(model->device_memory);
  arena_destroy(model->memory);
}

int tn_model_input_count(const tn_model *model) {
  return model ? model->about->inputs.count : 0;
}

int tn_model_output_count(const tn_model *model) {
  return model ? model->about->outputs.count : 0;
}

const tn_port *tn_model_input(const tn_model *model, int index) {
  return index >= 0 && index < tn_model_input_count(model) ? &model->inputs[index] : NULL;
}

const tn_port *tn_model_output(const tn_model *model, int index) {
  return index >= 0 && index < tn_model_output_count(model) ? &model->outputs[index] : NULL;
}

void model_require_graph(const tn_model *model) {
  if (!model->library) return;
  raise_error(TN_ERROR_UNSUPPORTED,
              "an exported library can only be run; use the model that it "
              "was exported from");
}

void model_check_supported(const tn_model *model, arena *scratch) {
  /* The importer refuses such a model before it builds anything, and words the list. */
  if (model->about->unsupported.count == 0) return;
  bool goes_on = studies_asked_by(&model->settings) & STUDIES_OF_OPERATIONS;
  const onnx_model *file = goes_on ? onnx_leniently(model->file, scratch) : model->file;
  if (onnx_describe(file)->unsupported.count) onnx_import(file, model->bounds, scratch);
}

static void compile_general(arena *scratch, void *model) {
  (void)scratch;
  require_argument(model, "model");
  if (((tn_model *)model)->library) {
    library_prepare(model);
  } else {
    variant_release(variant_acquire(model, NULL, NULL));
  }
}

tn_status tn_model_compile(tn_context *context, tn_model *model) {
  return context_enter(context, model_name(model), compile_general, model);
}
