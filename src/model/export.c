/* Exporting a model, or a jitted function. */
#include "export/export.h"

#include "eval/snapshot.h"
#include "model/model.h"
#include "model/outliner.h"

typedef struct exporting {
  tn_emit emit;
  const char *path;
  const tn_model *model;
  tn_jit *jit;
  tn_list inputs, variables;
} exporting;

static export_source import_model(arena *memory, void *state) {
  const tn_model *model = state;
  return outline_model(model->file, model->bounds, memory);
}

static void export_model(arena *scratch, void *state) {
  const exporting *job = state;
  const tn_model *model = job->model;
  require_argument(model, "model");
  require_argument(job->path, "path");
  model_require_graph(model);
  export_function(scratch, &(export_request){job->emit, job->path, &model->settings, model->watcher,
                                             import_model, (void *)model});
}

tn_status tn_model_export(tn_context *context, const tn_model *model, tn_emit emit,
                          const char *path) {
  exporting job = {emit, path, .model = model};
  return context_enter(context, model_name(model), export_model, &job);
}

static export_source trace_jit(arena *memory, void *state) {
  const exporting *job = state;
  snapshot taken = jit_snapshot(job->jit, job->inputs, job->variables, memory);
  return (export_source){taken.main, taken.variable_count, taken.update_count, taken.values,
                         .destinations = taken.destinations};
}

static void export_jit(arena *scratch, void *state) {
  exporting *job = state;
  const tn_context *context = jit_context(job->jit);
  require_argument(job->path, "path");
  options settings = options_copy(&context->settings, scratch);
  export_function(scratch, &(export_request){job->emit, job->path, &settings, context->watcher,
                                             trace_jit, job});
}

tn_status tn_jit_export(tn_jit *jit, tn_list inputs, tn_list variables, tn_emit emit,
                        const char *path) {
  if (!jit) return TN_ERROR_ARGUMENT;
  exporting job = {emit, path, .jit = jit, .inputs = inputs, .variables = variables};
  return store_enter(jit_context(jit), "export", export_jit, &job);
}
