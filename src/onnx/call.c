#include "onnx/call.h"

#include <string.h>

#include "graph/origin.h"

/* ---- Inputs and outputs */

const node *call_optional_input(const onnx_call *call, int index) {
  return index >= 0 && index < call->inputs.count ? call->inputs.items[index] : NULL;
}

const node *call_input(const onnx_call *call, int index) {
  const node *input = call_optional_input(call, index);
  if (!input) raise_error(TN_ERROR_FILE, "input %d is missing", index);
  return input;
}

node_list call_all_inputs(const onnx_call *call) {
  for (int i = 0; i < larger(call->inputs.count, 1); i++) call_input(call, i);
  return call->inputs;
}

void call_set_output(onnx_call *call, int index, const node *value) {
  if (index < call->outputs.count) call->outputs.items[index] = value;
}

void check_output_count(int named, int given) {
  if (given >= named) return;
  raise_error(TN_ERROR_FILE, "%d outputs are named, but it gives %d", named, given);
}

const char *step_string(arena *memory, const char *name, const char *kind) {
  return origin_string(&(origin){.name = name, .kind = kind}, memory);
}

const node *call_set_outputs(onnx_call *call, node_list values) {
  check_output_count((int)larger(call->outputs.count, 1), values.count);
  for (int i = 0; i < values.count; i++) call_set_output(call, i, values.items[i]);
  return values.items[0];
}

/* ---- Attributes */

const onnx_attribute *find_attribute(onnx_attributes among, const char *name) {
  FOR_EACH (attribute, among) {
    if (strcmp(attribute->name, name) == 0) return attribute;
  }
  return NULL;
}

const onnx_attribute *call_attribute(const onnx_call *call, const char *name) {
  return find_attribute(call->attributes, name);
}

static _Noreturn void refuse_attribute(const onnx_call *call, const char *name, const char *kind) {
  if (!call_attribute(call, name)) raise_error(TN_ERROR_FILE, "attribute \"%s\" is missing", name);
  raise_error(TN_ERROR_FILE, "attribute \"%s\" must be %s", name, kind);
}

static const onnx_tensor *lone_number(const onnx_call *call, const char *name, int families) {
  const onnx_attribute *attribute = call_attribute(call, name);
  const onnx_tensor *tensor = attribute ? attribute->tensor : NULL;
  if (!tensor || !dtype_is(tensor->dtype, families) ||
      tensor->data.size_bytes != tn_dtype_size(tensor->dtype)) {
    refuse_attribute(call, name, families & FLOATING ? "a number" : "an integer");
  }
  return tensor;
}

int64_t call_required_integer(const onnx_call *call, const char *name) {
  const onnx_tensor *number = lone_number(call, name, INTEGER);
  return scalar_load(number->dtype, number->data.bytes, 0).integer;
}

int64_t call_integer(const onnx_call *call, const char *name, int64_t fallback) {
  return call_attribute(call, name) ? call_required_integer(call, name) : fallback;
}

double call_real(const onnx_call *call, const char *name, double fallback) {
  if (!call_attribute(call, name)) return fallback;
  const onnx_tensor *number = lone_number(call, name, NUMERIC);
  return scalar_as_real(number->dtype, scalar_load(number->dtype, number->data.bytes, 0));
}

const char *call_string(const onnx_call *call, const char *name) {
  const onnx_attribute *attribute = call_attribute(call, name);
  if (!attribute || !attribute->string) refuse_attribute(call, name, "a string");
  return attribute->string;
}

tn_dtype call_dtype(const onnx_call *call, const char *name) {
  int64_t type = call_required_integer(call, name);
  tn_dtype dtype;
  if (onnx_find_dtype(type, &dtype)) return dtype;
  raise_error(TN_ERROR_UNSUPPORTED, "type %s is not supported", onnx_type_name(type));
}

tn_dtype call_dtype_or(const onnx_call *call, const char *name, tn_dtype fallback) {
  return call_integer(call, name, 0) ? call_dtype(call, name) : fallback;
}

const onnx_block *call_block(const onnx_call *call, const char *name, int input_count) {
  const onnx_attribute *attribute = call_attribute(call, name);
  if (!attribute || !attribute->block) refuse_attribute(call, name, "a graph");
  if (attribute->block->inputs.count != input_count) {
    raise_error(TN_ERROR_FILE, "the graph \"%s\" takes %d inputs, but is given %d", name,
                attribute->block->inputs.count, input_count);
  }
  return attribute->block;
}

int64_t call_integer_at(const onnx_call *call, const char *name, int place, int64_t fallback) {
  const onnx_attribute *attribute = call_attribute(call, name);
  if (!attribute) return fallback;
  const onnx_tensor *list = attribute->tensor;
  if (!list || list->dtype != TN_I64 || list->data.size_bytes / sizeof(int64_t) <= (size_t)place) {
    refuse_attribute(call, name, "a long enough list of integers");
  }
  return scalar_load(TN_I64, list->data.bytes, place).integer;
}

int call_choice(const onnx_call *call, const char *name, const char *choices) {
  const onnx_attribute *attribute = call_attribute(call, name);
  if (!attribute || (attribute->string && !*attribute->string)) return 0;
  const char *given = call_string(call, name);
  int place = 0;
  for (const char *choice = choices; *choice; place++) {
    size_t length = strcspn(choice, "|");
    if (length == strlen(given) && strncmp(choice, given, length) == 0) return place;
    choice += length + (choice[length] == '|');
  }
  raise_error(TN_ERROR_UNSUPPORTED, "%s %s is not supported; it may be %s", name,
              quoted_string(call->graph->memory, given), choices);
}

/* ---- Arguments */

const node *call_argument(const onnx_call *call, const char *name, int index) {
  const onnx_attribute *attribute = call_attribute(call, name);
  if (!attribute) return call_optional_input(call, index);
  if (!attribute->tensor) refuse_attribute(call, name, "a tensor or numbers");
  return onnx_tensor_node(call->graph, attribute->tensor);
}

static _Noreturn void refuse_dynamic(const char *name) {
  raise_error(TN_ERROR_UNSUPPORTED,
              "\"%s\" cannot be worked out while axes are dynamic; fix them with --dim", name);
}

static bool depends_on(const node *argument, op source, arena *scratch) {
  function needed = {.graph = argument->graph};
  PUSH(scratch, needed.outputs, (port){"", argument});
  node_list sources = function_order(&needed, scratch);
  FOR_EACH (next, sources) {
    if ((*next)->op == source) return true;
    if (source == OP_SIZE && !shape_is_constant((*next)->shape)) return true;
  }
  return false;
}

/* An input whose elements importing could not work out, as a stage finds them. */
static const node *read_input(const onnx_call *call, const char *name, int index) {
  importer *owner = call->owner;
  const onnx_value *value = call->step->inputs.items[index];
  const node *numbers = owner->as_numbers ? owner->as_numbers(owner, value) : NULL;
  if (numbers) return call->inputs.items[index] = numbers;
  const node *argument = call->inputs.items[index];
  if (!owner->as_numbers && !depends_on(argument, OP_INPUT, owner->scratch) &&
      depends_on(argument, OP_SIZE, owner->scratch)) {
    refuse_dynamic(name);
  }
  owner->needs_data = true;
  owner->wanted = value;
  raise_error(TN_ERROR_UNSUPPORTED,
              "\"%s\" depends on data, so the model runs in stages and is not one program", name);
}

typedef struct elements {
  const node *of;
  const known_value *values;
  int count;
} elements;

static elements known_argument(const onnx_call *call, const char *name, int index) {
  const node *argument = call_argument(call, name, index);
  if (!argument || expr_is(node_element_count(argument), 0)) return (elements){0};
  const known_value *values = known_values(call->owner->known, argument);
  if (!values && !call_attribute(call, name)) {
    argument = read_input(call, name, index);
    if (expr_is(node_element_count(argument), 0)) return (elements){0};
    values = known_values(call->owner->known, argument);
  }
  if (!values) {
    raise_error(TN_ERROR_UNSUPPORTED, "\"%s\" may hold at most %d plain numbers", name,
                KNOWN_ELEMENT_LIMIT);
  }
  return (elements){argument, values, (int)node_element_count(argument)->constant};
}

expr_list call_sizes(const onnx_call *call, const char *name, int index) {
  elements given = known_argument(call, name, index);
  expr_list sizes = {0};
  for (int i = 0; i < given.count; i++) {
    const expr *size = known_integer(given.of, given.values[i]);
    if (!size && given.values[i].size) refuse_dynamic(name);
    if (!size) raise_error(TN_ERROR_ARGUMENT, "\"%s\" must hold whole numbers", name);
    PUSH(call->graph->memory, sizes, size);
  }
  return sizes;
}

const expr *call_size(const onnx_call *call, const char *name, int index) {
  expr_list sizes = call_sizes(call, name, index);
  if (sizes.count != 1) raise_error(TN_ERROR_ARGUMENT, "\"%s\" must be one number", name);
  return sizes.items[0];
}

shape call_shape(const onnx_call *call, const char *name, int index) {
  if (!call_attribute(call, name)) call_input(call, index);
  expr_list sizes = call_sizes(call, name, index);
  shape dims = {0};
  FOR_EACH (size, sizes) shape_append(&dims, *size);
  return dims;
}

shape call_lengths(const onnx_call *call, const char *name, int index) {
  shape dims = call_shape(call, name, index);
  for (int axis = 0; axis < dims.rank; axis++) {
    if (graph_require(call->graph, expr_nonnegative(dims.dims[axis]))) continue;
    raise_error(TN_ERROR_ARGUMENT, "the shape %s has a negative length",
                shape_string(call->graph->memory, &dims));
  }
  return dims;
}

number_list call_integers(const onnx_call *call, const char *name, int index) {
  expr_list sizes = call_sizes(call, name, index);
  number_list numbers = {0};
  FOR_EACH (size, sizes) {
    if (!expr_is_constant(*size)) refuse_dynamic(name);
    PUSH(call->graph->memory, numbers, (*size)->constant);
  }
  return numbers;
}

real_list call_reals(const onnx_call *call, const char *name, int index) {
  elements given = known_argument(call, name, index);
  real_list reals = {0};
  for (int i = 0; i < given.count; i++) {
    if (given.values[i].size) refuse_dynamic(name);
    PUSH(call->graph->memory, reals, scalar_as_real(given.of->dtype, given.values[i].number));
  }
  return reals;
}

double call_lone_real(const onnx_call *call, const char *name, int index) {
  real_list given = call_reals(call, name, index);
  if (given.count != 1) raise_error(TN_ERROR_ARGUMENT, "\"%s\" must be one number", name);
  return given.items[0];
}

int64_t call_lone_integer(const onnx_call *call, const char *name, int index, int64_t fallback) {
  number_list given = call_integers(call, name, index);
  if (given.count > 1) raise_error(TN_ERROR_ARGUMENT, "\"%s\" must be one number", name);
  return given.count ? given.items[0] : fallback;
}

number_list call_axes_or_first(const onnx_call *call, int index, int count) {
  number_list axes = call_integers(call, "axes", index);
  if (axes.count == 0) {
    for (int axis = 0; axis < count; axis++) PUSH(call->graph->memory, axes, axis);
  }
  op_axes(axes, node_rank(call_input(call, 0)));
  return axes;
}

void call_check_count(const char *name, int count, int expected) {
  if (count == expected) return;
  raise_error(TN_ERROR_ARGUMENT, "\"%s\" has %d entries, but needs %d", name, count, expected);
}
