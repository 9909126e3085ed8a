#include "model/outliner.h"

#include <string.h>

#include "graph/origin.h"
#include "onnx/operators.h"
#include "ops/shapes.h"

/* ---- Steps, cells and late sizes */

static size_t node_table_bytes(const outliner *job) {
  return (size_t)job->owner.model->linked->value_count * sizeof(node *);
}

outline_mark mark_outline(const outliner *job) {
  return (outline_mark){
      *job, arena_copy(job->owner.scratch, (const void *)job->owner.nodes, node_table_bytes(job)),
      job->owner.graph->requirements};
}

void restore_values(outliner *job, const outline_mark *mark) {
  memcpy((void *)job->owner.nodes, (const void *)mark->nodes, node_table_bytes(job));
}

void rewind_outline(outliner *job, const outline_mark *mark) {
  *job = mark->then;
  restore_values(job, mark);
  swap_requirements(job->owner.graph, mark->requirements);
  job->owner.known = knowledge_create(job->owner.scratch);
}

int add_outline_step(outliner *job, outline_step step) {
  PUSH(job->owner.graph->memory, job->made.outline, step);
  return job->made.outline.count - 1;
}

const node *add_cell(outliner *job, tn_dtype dtype, const shape *dims) {
  graph *built = job->owner.graph;
  port_list *cells = &job->made.main.inputs;
  PUSH(built->memory, *cells, (port){"cell", node_input(built, cells->count, dtype, dims)});
  job->made.cell_count++;
  return LAST(*cells).value;
}

const expr *add_late_size(outliner *job, const char *name, interval bounds) {
  graph *built = job->owner.graph;
  return graph_add_size(built, format_string(built->memory, "%s_%d", name, built->sizes.count),
                        bounds);
}

void set_size(outliner *job, const expr *size, const expr *value) {
  add_outline_step(job, (outline_step){OUTLINE_SET, .assign = {size, value, NULL}});
}

static void read_element(outliner *job, const expr *size, const node *cell, int64_t index) {
  const expr *offset = graph_number(cell->graph, index * (int64_t)sizeof(int64_t));
  add_outline_step(job, (outline_step){OUTLINE_READ, .assign = {size, offset, cell}});
}

void read_size(outliner *job, const expr *size, const node *cell) {
  read_element(job, size, cell, 0);
}

/* What was known under the requirements so far is forgotten with them. */
const node *const *store_values(outliner *job, node_list values) {
  graph *built = job->owner.graph;
  outline_step step = {OUTLINE_RUN, .run = {{built, .inputs = job->made.main.inputs},
                                            swap_requirements(built, (requirement_list){0}),
                                            job->made.main.inputs.count}};
  const node **cells = NEW_ARRAY(job->owner.scratch, const node *, values.count);
  for (int n = 0; n < values.count; n++) {
    PUSH(built->memory, step.run.part.outputs, (port){"cell", values.items[n]});
    cells[n] = add_cell(job, values.items[n]->dtype, values.items[n]->shape);
  }
  add_outline_step(job, step);
  job->owner.known = knowledge_create(job->owner.scratch);
  return cells;
}

static bool is_free_to_remake(const node *x) {
  while (node_class(x) == CLASS_VIEW) x = x->inputs[0];
  return x->input_count == 0;
}

const node *const *store_live_values(outliner *job, const onnx_step *step, node_list values) {
  arena *scratch = job->owner.scratch;
  LIST(const node **) places = {0};
  node_list all = {0};
  FOR_EACH (value, values) PUSH(scratch, all, *value);
  for (const open_block *open = job->innermost; open; open = open->outer) {
    FOR_EACH (next, open->block->values) {
      const onnx_value *value = *next;
      const node **place = &job->owner.nodes[value->number];
      bool is_made = *place && (!value->maker || value->maker->time < step->time);
      if (!is_made || value->last_read < step->time || value->derivation) continue;
      if (is_free_to_remake(*place)) continue;
      PUSH(scratch, places, place);
      PUSH(scratch, all, *place);
    }
  }
  const node *const *cells = store_values(job, all);
  for (int n = 0; n < places.count; n++) *places.items[n] = cells[values.count + n];
  return cells;
}

const expr *size_in(outliner *job, const node *x, const node *cell) {
  if (x->op == OP_LITERAL) return graph_number(x->graph, x->as.literal.integer);
  if (x->op == OP_SIZE) return x->as.size;
  const expr *size = add_late_size(job, "number", (interval){INT64_MIN, INT64_MAX});
  read_size(job, size, cell);
  return size;
}

/* ---- Sizes that depend on data */

/* The number is read without bounds, so that the requirement of having them is not lost. */
static const expr *read_length(outliner *job, const node *cell, int64_t index, int64_t most) {
  const expr *number = add_late_size(job, "number", (interval){INT64_MIN, INT64_MAX});
  const expr *length = add_late_size(job, "length", (interval){0, most});
  read_element(job, number, cell, index);
  graph_require(cell->graph, expr_within(number, graph_number(cell->graph, most + 1)));
  store_values(job, (node_list){0});
  set_size(job, length, number);
  return length;
}

static bool can_be_read(const node *x) {
  return dtype_is(x->dtype, SIGNED) && shape_is_constant(x->shape) &&
         node_element_count(x)->constant <= MAX_USER_RANK;
}

/* Makes the elements of a value known as late sizes. Those that are known already, such as the -1
 * in a shape, stay as they are. */
static void read_wanted(outliner *job, const onnx_step *step, const onnx_value *wanted) {
  graph *built = job->owner.graph;
  const node *x = job->owner.nodes[wanted->number], *wide = node_cast(x, TN_I64);
  const node *cell = store_live_values(job, step, (node_list){&wide, 1, 1})[0];
  bool has_pieces = x->op == OP_CONCAT && node_rank(x) == 1;
  shape one = {1, {graph_number(built, 1)}};
  node_list parts = {0};
  for (int n = 0, at = 0; n < (has_pieces ? x->input_count : 1); n++) {
    const node *piece = has_pieces ? x->inputs[n] : x;
    bool is_known = has_pieces && known_values(job->owner.known, piece);
    if (is_known) PUSH(job->owner.scratch, parts, piece);
    for (int64_t i = 0; i < node_element_count(piece)->constant; i++, at++) {
      if (is_known) continue;
      const node *length = node_size(built, read_length(job, cell, at, INT32_MAX - 1), &one);
      PUSH(job->owner.scratch, parts, node_cast(length, x->dtype));
    }
  }
  job->owner.nodes[wanted->number] = op_reshape(node_concat(parts.items, parts.count, 0), x->shape);
}

/* The places of the true elements of a vector. They come first in a stable sort. */
static const node *true_places(outliner *job, const onnx_step *step, const node *mask) {
  const node *flags = node_cast(mask, TN_I64);
  const node *values[] = {node_reduce(flags, ALU_ADD, AXIS(0)), node_sort(flags, 0, true)};
  const node *const *cells = store_live_values(job, step, (node_list){values, 2, 2});
  int64_t most = smaller(node_dim(mask, 0)->bounds.max, INT64_MAX - 1);
  return node_slice(cells[1], 0, graph_number(mask->graph, 0), 1,
                    read_length(job, cells[0], 0, most));
}

static const node *flattened(const node *x) {
  return node_reshape(x, &(shape){1, {node_element_count(x)}});
}

static node_list only(outliner *job, const node *output) {
  node_list outputs = {0};
  PUSH(job->owner.scratch, outputs, output);
  return outputs;
}

static node_list outline_non_zero(outliner *job, const onnx_call *call) {
  const node *x = call_input(call, 0);
  op_check_rank(x, "the input", 1, MAX_USER_RANK);
  const node *rest = true_places(job, call->step, flattened(node_cast(x, TN_BOOL)));
  const node *rows[MAX_RANK];
  rest = op_unsqueeze(rest, AXIS(0));
  for (int axis = node_rank(x) - 1; axis >= 0; axis--) {
    const node *length = node_size(x->graph, node_dim(x, axis), rest->shape);
    rows[axis] = node_binary(ALU_REM, rest, length);
    rest = node_binary(ALU_DIV, rest, length);
  }
  return only(job, node_concat(rows, node_rank(x), 0));
}

static node_list outline_compress(outliner *job, const onnx_call *call) {
  const node *places = true_places(job, call->step, flattened(call_input(call, 1)));
  const node *x = import_value(&job->owner, call->step->inputs.items[0]);
  if (!call_attribute(call, "axis")) x = flattened(x);
  int axis = op_axis(call_integer(call, "axis", 0), node_rank(x));
  shape dims = shape_with(x->shape, axis, node_dim(places, 0));
  return only(job, node_gather(x, axis, node_expand(op_along(places, axis, dims.rank), &dims)));
}

/* ---- The walk */

static const struct {
  const char *name;
  step_outliner *outline;
} OUTLINERS[] = {
    {"If", outline_if},
    {"Loop", outline_loop},
    {"Scan", outline_scan},
    {"NonZero", outline_non_zero},
    {"Compress", outline_compress},
};

static void outline_with(outliner *job, const onnx_step *step, step_outliner *outline) {
  importer *owner = &job->owner;
  onnx_call call = {owner->graph, owner,       step,
                    step->entry,  step->opset, .attributes = step->attributes};
  const origin *own = owner->graph->current_origin =
      origin_create(owner->graph, step->name, step->kind);
  FOR_EACH (input, step->inputs) {
    PUSH(owner->scratch, call.inputs, *input ? import_value(owner, *input) : NULL);
  }
  node_list outputs = outline(job, &call);
  owner->graph->current_origin = own;
  if (outputs.count < step->outputs.count) check_output_count(step->outputs.count, outputs.count);
  for (int n = 0; n < step->outputs.count && n < outputs.count; n++) {
    owner->nodes[step->outputs.items[n]->number] = outputs.items[n];
  }
}

typedef struct trial {
  importer *owner;
  const onnx_step *step;
} trial;

static void try_step(void *state) {
  const trial *one = state;
  import_step(one->owner, one->step);
}

static void import_or_outline(outliner *job, const onnx_step *step) {
  importer *owner = &job->owner;
  for (int n = 0; n < COUNT_OF(OUTLINERS); n++) {
    if (strcmp(step->entry->name, OUTLINERS[n].name) != 0) continue;
    outline_with(job, step, OUTLINERS[n].outline);
    return;
  }
  for (int readings = 0;; readings++) {
    failure caught;
    owner->needs_data = false;
    owner->wanted = NULL;
    if (attempt(try_step, &(trial){owner, step}, &caught) == TN_OK) return;
    bool wants_constants = readings > 0 && caught.status == TN_ERROR_UNSUPPORTED;
    if (!owner->needs_data && !wants_constants) raise_again(&caught);
    const node *wanted = owner->wanted ? owner->nodes[owner->wanted->number] : NULL;
    if (!wanted || !can_be_read(wanted) || readings > step->inputs.count) {
      raise_error(TN_ERROR_UNSUPPORTED, "%s, so it runs only under the JIT and cannot be exported",
                  owner->wanted || readings ? "data decides more of it than a length"
                                            : "Tenter's own library does this operator's work");
    }
    read_wanted(job, step, owner->wanted);
  }
}

node_list walk_block(outliner *job, const onnx_block *block, node_list inputs) {
  importer *owner = &job->owner;
  const origin *caller = owner->graph->current_origin;
  open_block open = {block, job->innermost};
  job->innermost = &open;
  for (int n = 0; n < inputs.count; n++) {
    owner->nodes[block->inputs.items[n]->number] = inputs.items[n];
  }
  FOR_EACH (step, block->steps) import_or_outline(job, *step);
  owner->graph->current_origin = caller;
  node_list outputs = {0};
  for (int n = 0; n < block->outputs.count; n++) {
    PUSH(owner->scratch, outputs, import_output(owner, block, n));
  }
  job->innermost = open.outer;
  return outputs;
}

typedef struct whole_outline {
  outliner job;
  const interval *bounds;
} whole_outline;

static void outline_whole(void *state) {
  whole_outline *whole = state;
  outliner *job = &whole->job;
  const onnx_model *model = job->owner.model;
  job->made.main = import_inputs(&job->owner, whole->bounds);
  node_list outputs = walk_block(job, &model->linked->main, (node_list){0});
  for (int n = 0; n < outputs.count; n++) {
    PUSH(job->owner.graph->memory, job->made.main.outputs,
         (port){onnx_describe(model)->outputs.items[n].name, outputs.items[n]});
  }
}

export_source outline_model(const onnx_model *model, const interval *bounds, arena *memory) {
  whole_outline whole = {{.owner = importer_create(model, graph_create(memory), memory)}, bounds};
  failure caught;
  if (attempt(outline_whole, &whole, &caught) != TN_OK) import_blame(&whole.job.owner, &caught);
  return whole.job.made;
}
