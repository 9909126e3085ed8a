#include "onnx/link.h"

#include <string.h>

#include "onnx/narrow.h"
#include "onnx/operators.h"

/* Deriving a value recurses, so a longer chain is computed like any other data. */
enum { LONGEST_DERIVATION = 200 };

typedef struct scope {
  const struct scope
      *outer; /* whose values a subgraph sees; NULL in the main graph or a function */
  table values;
  int64_t opset;
  const char *prefix;                  /* of the names of nodes */
  onnx_attributes arguments, defaults; /* what references in a function's body mean */
  int depth;
} scope;

struct linker {
  const onnx_model *model;
  arena *memory, *scratch;
  onnx_linked *result;
  onnx_block *block;       /* that is being filled */
  LIST(onnx_step *) steps; /* by time; NULL at the end of a block */
  int nodes_left;
  const char *name, *kind; /* of the node at hand */
};

arena *link_memory(const linker *job) {
  return job->memory;
}

int block_time(const onnx_block *block, int place) {
  return place < block->steps.count ? block->steps.items[place]->time : block->end_time;
}

/* ---- Values and steps */

static onnx_value *add_value(linker *job) {
  onnx_value *made = NEW(job->memory, onnx_value);
  *made = (onnx_value){job->result->value_count++, job->block, .last_use = -1, .last_read = -1};
  PUSH(job->memory, job->block->values, made);
  return made;
}

static onnx_step *begin_step(linker *job, onnx_step draft) {
  onnx_step *made = arena_copy(job->memory, &draft, sizeof draft);
  made->outputs = (onnx_values){0};
  made->block = job->block;
  made->time = job->steps.count;
  PUSH(job->scratch, job->steps, made);
  PUSH(job->memory, job->block->steps, made);
  return made;
}

static bool reads_only_shapes(const onnx_step *of) {
  return of->entry->translate == onnx_shape || of->entry->translate == onnx_size;
}

static int derivation_of(const onnx_step *of) {
  if (of->entry->translate == onnx_between_stages) return 0;
  FOR_EACH (attribute, of->attributes) {
    if (attribute->block) return 0;
  }
  int longest = 0;
  FOR_EACH (input, of->inputs) {
    if (!*input) continue;
    if (!(*input)->derivation && !reads_only_shapes(of)) return 0;
    longest = (int)larger(longest, (*input)->derivation);
  }
  return longest < LONGEST_DERIVATION ? longest + 1 : 0;
}

static onnx_values finish_step(linker *job, onnx_step *made, int output_count) {
  int derivation = derivation_of(made);
  made->is_derived = derivation > 0;
  for (int i = 0; i < output_count; i++) {
    onnx_value *output = add_value(job);
    output->maker = made;
    output->derivation = derivation;
    if (i == 0) output->narrow = narrow_result_of(made);
    PUSH(job->memory, made->outputs, output);
  }
  return made->outputs;
}

onnx_values link_step(linker *job, const onnx_step *whole, const onnx_operator *entry,
                      onnx_values inputs, int output_count) {
  onnx_step *made = begin_step(job, *whole);
  made->entry = entry;
  made->inputs = (onnx_values){0};
  FOR_EACH (input, inputs) PUSH(job->memory, made->inputs, *input);
  return finish_step(job, made, output_count);
}

/* Returns the block that was being filled. */
static onnx_block *begin_block(linker *job) {
  onnx_block *outer = job->block;
  job->block = NEW(job->memory, onnx_block);
  job->block->depth = outer->depth + 1;
  return outer;
}

static const onnx_block *end_block(linker *job, onnx_block *outer) {
  onnx_block *made = job->block;
  made->end_time = job->steps.count;
  PUSH(job->scratch, job->steps, NULL);
  FOR_EACH (output, made->outputs) (*output)->last_use = (*output)->last_read = made->end_time;
  job->block = outer;
  return made;
}

/* ---- Scans that expansions make */

static onnx_attribute repeated_integer(linker *job, const char *name, int64_t value, int count) {
  int64_t *elements = NEW_ARRAY(job->memory, int64_t, count);
  for (int i = 0; i < count; i++) elements[i] = value;
  onnx_tensor *tensor = NEW(job->memory, onnx_tensor);
  *tensor = (onnx_tensor){TN_I64, .data = {"", elements, (size_t)count * sizeof value, false}};
  PUSH(job->memory, tensor->dims, count);
  return (onnx_attribute){name, "", .tensor = tensor};
}

onnx_values link_scan(linker *job, const onnx_step *whole, scan_outline outline) {
  arena *memory = job->memory;
  onnx_step *scan = begin_step(job, (onnx_step){whole->name, whole->kind,
                                                onnx_find_operator("Scan"), .opset = NEWEST_OPSET});
  FOR_EACH (state, outline.states) PUSH(memory, scan->inputs, *state);
  FOR_EACH (sequence, outline.sequences) PUSH(memory, scan->inputs, *sequence);
  int output_count = outline.states.count + outline.results;

  onnx_block *outer = begin_block(job);
  onnx_values arguments = {0};
  for (int i = 0; i < scan->inputs.count; i++) {
    PUSH(memory, job->block->inputs, add_value(job));
    PUSH(job->scratch, arguments, LAST(job->block->inputs));
  }
  FOR_EACH (fixed, outline.fixed) PUSH(job->scratch, arguments, *fixed);
  job->block->outputs = link_step(job, whole, outline.body, arguments, output_count);
  onnx_attribute attributes[] = {
      {"body", "", .block = end_block(job, outer)},
      repeated_integer(job, "num_scan_inputs", outline.sequences.count, 1),
      repeated_integer(job, "scan_input_directions", outline.is_reversed, outline.sequences.count),
      repeated_integer(job, "scan_output_directions", outline.is_reversed, outline.results),
  };
  for (int i = 0; i < COUNT_OF(attributes); i++) PUSH(memory, scan->attributes, attributes[i]);
  return finish_step(job, scan, output_count);
}

/* ---- Names */

/* What an optional input of a function is bound to when the caller leaves it out. */
static const onnx_value absent;

static void bind(scope *within, const char *name, const onnx_value *value) {
  *table_place(&within->values, name, strlen(name)) = value ? value : &absent;
}

/* NULL for an input that is skipped. */
static onnx_value *look_up(linker *job, const scope *within, const char *name) {
  if (!*name) return NULL;
  for (; within; within = within->outer) {
    const onnx_value *value = table_find(&within->values, name, strlen(name));
    if (value) return value == &absent ? NULL : (onnx_value *)value;
  }
  raise_error(TN_ERROR_FILE, "nothing defines the value %s", quoted_string(job->scratch, name));
}

static scope nested_scope(const scope *within) {
  if (within->depth == DEEPEST_NESTING) {
    raise_error(TN_ERROR_UNSUPPORTED, "functions and graphs may nest at most %d deep",
                DEEPEST_NESTING);
  }
  scope inner = *within;
  inner.values = (table){.memory = within->values.memory};
  inner.depth++;
  return inner;
}

/* A reference to an attribute that the caller left out, and that has no default, is dropped. */
static onnx_attributes resolve_attributes(linker *job, const scope *within,
                                          const onnx_node *source) {
  onnx_attributes resolved = {0};
  FOR_EACH (attribute, source->attributes) {
    const onnx_attribute *meant = attribute;
    if (*attribute->reference) meant = find_attribute(within->arguments, attribute->reference);
    if (!meant) meant = find_attribute(within->defaults, attribute->reference);
    if (!meant) continue;
    PUSH(job->memory, resolved, *meant);
    LAST(resolved).name = attribute->name;
  }
  return resolved;
}

/* ---- Nodes and graphs */

static onnx_values link_graph(linker *job, scope *within, const onnx_graph *body);

static void fill_block(linker *job, scope *within, const onnx_graph *body, onnx_ports inputs) {
  FOR_EACH (input, inputs) {
    PUSH(job->memory, job->block->inputs, add_value(job));
    LAST(job->block->inputs)->narrow = input->narrow;
    bind(within, input->name, LAST(job->block->inputs));
  }
  job->block->declared = body->outputs;
  job->block->outputs = link_graph(job, within, body);
}

static onnx_values link_operator(linker *job, const scope *within, onnx_step draft,
                                 int output_count) {
  if (!draft.entry->translate) return draft.entry->expand(job, &draft);
  onnx_step *made = begin_step(job, draft);
  FOR_EACH (attribute, made->attributes) {
    if (!attribute->graph) continue;
    scope inner = nested_scope(within);
    inner.outer = within;
    onnx_block *outer = begin_block(job);
    fill_block(job, &inner, attribute->graph, attribute->graph->inputs);
    attribute->block = end_block(job, outer);
  }
  return finish_step(job, made, output_count);
}

static onnx_values inline_function(linker *job, const scope *within, const onnx_step *call,
                                   const onnx_function *called) {
  if (!called) raise_error(TN_ERROR_UNSUPPORTED, "the operator is not supported");
  scope inner = nested_scope(within);
  inner.outer = NULL;
  inner.prefix = format_string(job->scratch, "%.200s/", call->name);
  inner.arguments = call->attributes;
  inner.defaults = called->defaults;
  if (called->opset) inner.opset = called->opset;
  for (int i = 0; i < called->body.inputs.count; i++) {
    bind(&inner, called->body.inputs.items[i].name,
         i < call->inputs.count ? call->inputs.items[i] : NULL);
  }
  return link_graph(job, &inner, &called->body);
}

static void link_node(linker *job, scope *within, const onnx_node *source) {
  job->kind = source->kind;
  job->name = *within->prefix ? format_string(job->memory, "%s%s", within->prefix, source->name)
                              : source->name;
  if (job->nodes_left-- == 0) {
    raise_error(TN_ERROR_UNSUPPORTED, "functions may expand to at most %d nodes", MOST_NODES);
  }
  onnx_step draft = {job->name, job->kind,
                     table_find(&job->model->operators, source->kind, strlen(source->kind)),
                     within->opset, .attributes = resolve_attributes(job, within, source)};
  FOR_EACH (name, source->inputs) PUSH(job->memory, draft.inputs, look_up(job, within, *name));
  const onnx_function *called =
      draft.entry ? NULL : onnx_find_function(job->model, source, job->scratch);
  if (!draft.entry && !called && job->model->is_lenient) draft.entry = &onnx_missing_operator;
  draft.outputs.count = source->outputs.count; /* for an expansion to go by */
  onnx_values outputs = draft.entry ? link_operator(job, within, draft, source->outputs.count)
                                    : inline_function(job, within, &draft, called);
  check_output_count(source->outputs.count, outputs.count);
  for (int i = 0; i < source->outputs.count; i++) {
    if (!*source->outputs.items[i]) continue;
    bind(within, source->outputs.items[i], outputs.items[i]);
    if (outputs.items[i]) outputs.items[i]->name = source->outputs.items[i];
  }
}

static onnx_values link_graph(linker *job, scope *within, const onnx_graph *body) {
  const char *name = job->name, *kind = job->kind;
  FOR_EACH (tensor, body->initializers) {
    const char *own = (*tensor)->data.name;
    if (table_find(&within->values, own, strlen(own))) continue;
    onnx_value *constant = add_value(job);
    constant->tensor = *tensor;
    constant->narrow = (*tensor)->narrow;
    constant->derivation = 1;
    bind(within, own, constant);
  }
  FOR_EACH (source, body->nodes) link_node(job, within, source);
  job->name = name;
  job->kind = kind;
  onnx_values outputs = {0};
  FOR_EACH (output, body->outputs) {
    PUSH(job->memory, outputs, look_up(job, within, output->name));
    if (!LAST(outputs)) raise_error(TN_ERROR_FILE, "an output has no value");
  }
  return outputs;
}

/* A derived step runs whenever a stage wants its result, so its inputs must last as long. */
static void extend_lives(const onnx_step *user) {
  int time = user->is_derived ? -1 : user->time;
  FOR_EACH (output, user->outputs) {
    if (user->is_derived) time = (int)larger(time, (*output)->last_use);
  }
  FOR_EACH (input, user->inputs) {
    if (!*input) continue;
    (*input)->last_use = (int)larger((*input)->last_use, time);
    if (!reads_only_shapes(user)) (*input)->last_read = (int)larger((*input)->last_read, time);
  }
}

static void link_model(void *state) {
  linker *job = state;
  const onnx_description *about = &job->model->description;
  scope top = {.values = {.memory = job->scratch}, .opset = about->opset, .prefix = ""};
  job->block = &job->result->main;
  fill_block(job, &top, &job->model->main, about->inputs);
  end_block(job, NULL);
  job->result->time_count = job->steps.count;
  for (int time = job->steps.count - 1; time >= 0; time--) {
    if (job->steps.items[time]) extend_lives(job->steps.items[time]);
  }
}

/* A model that cannot be linked can still be described, so the failure waits for an import. */
void onnx_link(onnx_model *model, arena *memory) {
  model->linked = NULL;
  model->link_fault = NULL;
  if (model->description.unsupported.count) return;
  linker job = {model, memory, arena_create_child(memory), NEW(memory, onnx_linked),
                .nodes_left = model->description.node_count + MOST_NODES};
  failure caught;
  tn_status status = attempt(link_model, &job, &caught);
  arena_destroy(job.scratch);
  if (status == TN_ERROR_MEMORY) raise_again(&caught);
  if (status == TN_OK) {
    model->linked = job.result;
    return;
  }
  model->link_status = status;
  model->link_fault =
      format_string(memory, "%s%s%s", job.name ? step_string(memory, job.name, job.kind) : "",
                    job.name ? ": " : "", caught.message);
}

const onnx_linked *onnx_link_of(const onnx_model *model, arena *scratch) {
  if (model->linked) return model->linked;
  if (model->link_fault) raise_error(model->link_status, "%s", model->link_fault);
  onnx_names unsupported = model->description.unsupported;
  text all = {.memory = scratch};
  FOR_EACH (what, unsupported) {
    text_print(&all, "%s%s", what == unsupported.items ? "" : ", ", *what);
  }
  raise_error(TN_ERROR_UNSUPPORTED, "unsupported: %s", text_string(&all));
}
