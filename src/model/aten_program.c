/* A program of ATen operators: its life, the checks on its inputs, and its runs. */
#include "model/aten_program.h"

#include <inttypes.h>
#include <string.h>

#include "inspect/inspect.h"
#include "reference/reference.h"

const char *tn_aten_operators(int index) {
  return index < 0 ? NULL : aten_operator_names(index);
}

/* ---- Loading */

typedef struct loading {
  tn_context *context;
  const char *graph;
  tn_aten **result;
  arena *memory;
} loading;

/* What fails only for want of fixed sizes is no refusal: the program is compiled for each. */
static void find_refusals(tn_aten *program, arena *scratch) {
  const aten_graph *source = program->source;
  aten_request request = {.refusals = &program->refusals};
  program->declared = aten_import(source, &request, program->memory);
  if (program->refusals.count == 0 || source->sizes.count == 0) return;
  interval *bounds = NEW_ARRAY(scratch, interval, source->sizes.count);
  for (int n = 0; n < source->sizes.count; n++) {
    bounds[n].min = bounds[n].max = source->sizes.items[n].example;
  }
  request.bounds = bounds;
  program->refusals.count = 0;
  program->needs_fixed_sizes = true;
  aten_import(source, &request, program->memory);
}

static void make_room_for_runs(tn_aten *program) {
  arena *memory = program->memory;
  int inputs = program->source->inputs.count, outputs = program->source->outputs.count;
  program->sizes = NEW_ARRAY(memory, int64_t, program->source->sizes.count + inputs * MOST_PITCHES);
  program->layouts = NEW_ARRAY(memory, aten_layout, inputs);
  program->data = NEW_ARRAY(memory, void *, inputs);
  program->addresses = NEW_ARRAY(memory, void *, inputs + outputs);
  program->outputs = NEW_ARRAY(memory, tn_strided, outputs);
  FOR_EACH (output, program->declared.outputs) {
    if (output->replaces >= 0) continue;
    int rank = output->dims.rank;
    program->outputs[program->output_count++] =
        (tn_strided){output->dtype, rank, NEW_ARRAY(memory, int64_t, rank),
                     NEW_ARRAY(memory, int64_t, rank), NULL};
  }
}

static void load(arena *scratch, void *state) {
  loading *job = state;
  require_argument(job->graph, "graph");
  require_argument(job->result, "program");
  if (job->context->settings.device == DEVICE_OPENCL) {
    raise_error(TN_ERROR_UNSUPPORTED, "the device opencl cannot work on the caller's memory");
  }
  arena *memory = job->memory = arena_create();
  tn_aten *program = NEW(memory, tn_aten);
  program->memory = memory;
  program->context = job->context;
  program->settings = options_copy(&job->context->settings, memory);
  program->source = aten_parse(memory, job->graph);
  find_refusals(program, scratch);
  make_room_for_runs(program);
  *job->result = program;
}

tn_status tn_aten_load(tn_context *context, const char *graph, tn_aten **program) {
  if (program) *program = NULL;
  loading job = {context, graph, program, NULL};
  tn_status status = context_enter(context, NULL, load, &job);
  if (status != TN_OK) arena_destroy(job.memory);
  return status;
}

void tn_aten_free(tn_aten *program) {
  if (!program) return;
  for (int place = 0; place < KEPT_FORMS && program->forms[place]; place++) {
    arena_destroy(program->forms[place]->memory);
  }
  arena_destroy(program->memory);
}

const char *tn_aten_refusal(const tn_aten *program, int index, const char **reason) {
  if (!program || index < 0 || index >= program->refusals.count) return NULL;
  if (reason) *reason = program->refusals.items[index].reason;
  return program->refusals.items[index].call;
}

int64_t tn_aten_compilations(const tn_aten *program) {
  return program ? program->compilations : 0;
}

/* ---- Preparing */

static const char *type_string(arena *memory, tn_dtype dtype, int rank, const int64_t *lengths) {
  text out = {.memory = memory};
  text_print(&out, "%s[", tn_dtype_name(dtype) ? tn_dtype_name(dtype) : "?");
  for (int axis = 0; axis < rank; axis++) {
    text_print(&out, "%s%" PRId64, axis ? ", " : "", lengths[axis]);
  }
  text_append(&out, "]");
  return text_string(&out);
}

static void evaluate_shape(const shape *dims, const int64_t *sizes, int64_t *lengths) {
  for (int axis = 0; axis < dims->rank; axis++) {
    lengths[axis] = expr_evaluate(dims->dims[axis], sizes);
  }
}

static void check_input(const tn_aten *program, int number, const tn_strided *given,
                        arena *scratch) {
  const aten_port *wanted = &program->declared.inputs.items[number];
  int64_t lengths[MAX_RANK];
  evaluate_shape(&wanted->dims, program->sizes, lengths);
  if (given->rank > 0) require_argument(given->shape, "shape");
  if (given->rank > 0) require_argument(given->strides, "strides");
  bool fits = given->dtype == wanted->dtype && given->rank == wanted->dims.rank;
  bool has_elements = true, runs_forwards = true;
  for (int axis = 0; fits && axis < given->rank; axis++) {
    fits = given->shape[axis] == lengths[axis] && lengths[axis] >= 0;
    has_elements &= lengths[axis] > 0;
    runs_forwards &= given->strides[axis] >= 0;
  }
  if (!fits) {
    raise_error(TN_ERROR_ARGUMENT, "input %s is %s, but must be %s", wanted->name,
                type_string(scratch, given->dtype, given->rank, given->shape),
                type_string(scratch, wanted->dtype, wanted->dims.rank, lengths));
  }
  if (has_elements && !(given->data && runs_forwards)) {
    raise_error(TN_ERROR_ARGUMENT, "input %s has %s", wanted->name,
                given->data ? "a negative stride" : "no memory");
  }
}

static void take_input(tn_aten *program, int number, const tn_strided *given) {
  aten_layout *how = &program->layouts[number];
  *how = layout_of(given->rank, given->shape, given->strides, program->sizes + program->size_count);
  how->is_unaligned =
      program->settings.device == DEVICE_CUDA && (uintptr_t)given->data % SLOT_ALIGNMENT != 0;
  program->size_count += layout_pitch_count(how, given->rank);
  program->data[number] = given->data;
}

static void shape_outputs(tn_aten *program, const aten_form *form) {
  tn_strided *next = program->outputs;
  FOR_EACH (output, form->imported.outputs) {
    if (output->replaces >= 0) continue;
    int64_t *strides = (int64_t *)next->strides, stride = 1;
    evaluate_shape(&output->dims, program->sizes, (int64_t *)next->shape);
    for (int place = next->rank - 1; place >= 0; place--) {
      strides[output->order.from[place]] = stride;
      stride = saturating_multiply(stride, larger(next->shape[output->order.from[place]], 1));
    }
    next++;
  }
}

typedef struct preparation {
  tn_aten *program;
  const int64_t *sizes;
  int size_count;
  const tn_strided *inputs;
  int input_count;
} preparation;

static void prepare(arena *scratch, void *state) {
  const preparation *job = state;
  tn_aten *program = job->program;
  const aten_graph *source = program->source;
  program->is_prepared = false;
  FOR_EACH (refusal, program->refusals) {
    raise_error(TN_ERROR_UNSUPPORTED, "node \"%s\": %s", refusal->call, refusal->reason);
  }
  if (job->size_count != source->sizes.count || job->input_count != source->inputs.count) {
    raise_error(TN_ERROR_ARGUMENT, "the graph takes %d sizes and %d tensors, not %d and %d",
                source->sizes.count, source->inputs.count, job->size_count, job->input_count);
  }
  if (job->size_count > 0) require_argument(job->sizes, "sizes");
  if (job->input_count > 0) require_argument(job->inputs, "inputs");
  for (int n = 0; n < job->size_count; n++) program->sizes[n] = job->sizes[n];
  program->size_count = job->size_count;
  for (int n = 0; n < job->input_count; n++) {
    check_input(program, n, &job->inputs[n], scratch);
    take_input(program, n, &job->inputs[n]);
  }
  if (program->settings.compile_depth != DEPTH_EXECUTE)
    aten_inspect_as_asked(program, NULL, scratch);
  const aten_form *form = find_form(program, scratch);
  if (!form->is_verified && form->run && studies_asked_by(&program->settings)) {
    aten_inspect_as_asked(program, form, scratch);
    program->forms[0]->is_verified = true;
  }
  shape_outputs(program, form);
  program->is_prepared = true;
}

tn_status tn_aten_prepare(tn_aten *program, const int64_t *sizes, int size_count,
                          const tn_strided *inputs, int input_count) {
  preparation job = {program, sizes, size_count, inputs, input_count};
  return program ? context_enter(program->context, NULL, prepare, &job) : TN_ERROR_ARGUMENT;
}

const tn_strided *tn_aten_output(const tn_aten *program, int index) {
  bool exists = program && program->is_prepared && index >= 0 && index < program->output_count;
  return exists ? &program->outputs[index] : NULL;
}

/* ---- Running */

static size_t output_bytes(const tn_aten *program, int number) {
  const node *value = program->forms[0]->imported.main.outputs.items[number].value;
  return (size_t)expr_evaluate(node_element_count(value), program->sizes) *
         tn_dtype_size(value->dtype);
}

/* A result may be an input's own memory, so all are set aside before any input is replaced. */
static void interpret(const tn_aten *program, arena *scratch) {
  const function *main = &program->forms[0]->imported.main;
  reference_request request = {program->sizes, .inputs = (const void *const *)program->addresses};
  const void *const *results = reference_evaluate(main, &request, scratch);
  const void **copies = NEW_ARRAY(scratch, const void *, main->outputs.count);
  for (int i = 0; i < main->outputs.count; i++) {
    if (output_bytes(program, i))
      copies[i] = arena_copy(scratch, results[i], output_bytes(program, i));
  }
  for (int i = 0; i < main->outputs.count; i++) {
    if (copies[i])
      memcpy(program->addresses[main->inputs.count + i], copies[i], output_bytes(program, i));
  }
}

typedef struct errand {
  tn_aten *program;
  void *const *outputs;
  void *stream;
} errand;

static void run(arena *scratch, void *state) {
  const errand *job = state;
  tn_aten *program = job->program;
  if (!program->is_prepared) raise_error(TN_ERROR_ARGUMENT, "no run has been prepared");
  program->is_prepared = false;
  if (program->output_count > 0) require_argument(job->outputs, "outputs");
  const aten_form *form = program->forms[0];
  int inputs = form->imported.main.inputs.count;
  for (int n = 0; n < inputs; n++) program->addresses[n] = program->data[n];
  for (int i = 0, given = 0; i < form->imported.outputs.count; i++) {
    int replaced = form->imported.outputs.items[i].replaces;
    program->addresses[inputs + i] = replaced < 0 ? job->outputs[given++] : program->data[replaced];
    if (output_bytes(program, i) > 0) require_argument(program->addresses[inputs + i], "outputs");
  }
  if (!form->run) {
    interpret(program, scratch);
    return;
  }
  run_request request = {program->sizes, .inputs = (const void *const *)program->addresses,
                         .stream = &job->stream};
  execution_run(form->run, &request);
}

tn_status tn_aten_run(tn_aten *program, void *const *outputs, void *stream) {
  errand job = {program, outputs, stream};
  return program ? context_enter(program->context, NULL, run, &job) : TN_ERROR_ARGUMENT;
}
