/* The messages of onnx.proto, from the model down to attributes. Unknown fields are skipped. */
#include <string.h>

#include "onnx/narrow.h"

/* Field numbers */
enum { MODEL_IR_VERSION = 1, MODEL_PRODUCER = 2, MODEL_PRODUCER_VERSION = 3, MODEL_GRAPH = 7 };
enum { MODEL_OPSETS = 8, MODEL_FUNCTIONS = 25 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { GRAPH_NODES = 1, GRAPH_INITIALIZERS = 5, GRAPH_INPUTS = 11, GRAPH_OUTPUTS = 12 };
enum { GRAPH_VALUES = 13, GRAPH_SPARSE_INITIALIZERS = 15 };
enum { FUNCTION_NAME = 1, FUNCTION_INPUTS = 4, FUNCTION_OUTPUTS = 5, FUNCTION_NODES = 7 };
enum { FUNCTION_OPSETS = 9, FUNCTION_DOMAIN = 10, FUNCTION_DEFAULTS = 11, FUNCTION_OVERLOAD = 13 };
enum { NODE_INPUTS = 1, NODE_OUTPUTS = 2, NODE_NAME = 3, NODE_TYPE = 4, NODE_ATTRIBUTES = 5 };
enum { NODE_DOMAIN = 7, NODE_OVERLOAD = 8 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_FLOAT = 2, ATTRIBUTE_INT = 3, ATTRIBUTE_STRING = 4 };
enum { ATTRIBUTE_TENSOR = 5, ATTRIBUTE_GRAPH = 6, ATTRIBUTE_FLOATS = 7, ATTRIBUTE_INTS = 8 };
enum { ATTRIBUTE_STRINGS = 9, ATTRIBUTE_TYPE = 20, ATTRIBUTE_REFERENCE = 21 };
enum { VALUE_NAME = 1, VALUE_TYPE = 2, CONTAINER_ELEMENT = 1 };
enum { TYPE_TENSOR = 1, TYPE_SEQUENCE = 4, TYPE_MAP = 5, TYPE_SPARSE = 8, TYPE_OPTIONAL = 9 };
enum {
  TENSOR_TYPE_ELEMENT = 1,
  TENSOR_TYPE_SHAPE = 2,
  SHAPE_DIMS = 1,
  DIM_VALUE = 1,
  DIM_NAME = 2
};

static const onnx_graph *read_subgraph(onnx_reader *reader, wire message);

/* ---- Inputs and outputs */

static bool is_placeholder(const char *name) {
  static const char *const placeholders[] = {"", "?", "*", "-1", "None"};
  for (int i = 0; i < COUNT_OF(placeholders); i++) {
    if (strcmp(name, placeholders[i]) == 0) return true;
  }
  return false;
}

static onnx_axis read_axis(onnx_reader *reader, wire message) {
  onnx_axis axis = {.length = -1, .name = "?", .size_number = -1};
  for (wire_field field; wire_next(&message, &field);) {
    if (field.number == DIM_VALUE) axis.length = larger(wire_integer(field), -1);
    if (field.number == DIM_NAME) axis.name = wire_string(field, reader->memory);
  }
  if (is_placeholder(axis.name)) axis.name = "?";
  if (axis.length >= 0) axis.name = NULL;
  return axis;
}

static void read_shape(onnx_reader *reader, wire message, onnx_port *port) {
  LIST(onnx_axis) axes = {0};
  for (wire_field field; wire_next(&message, &field);) {
    if (field.number == SHAPE_DIMS)
      PUSH(reader->memory, axes, read_axis(reader, wire_bytes(field)));
  }
  port->rank = axes.count;
  port->axes = axes.items;
}

static void read_tensor_type(onnx_reader *reader, wire message, onnx_port *port) {
  for (wire_field field; wire_next(&message, &field);) {
    if (field.number == TENSOR_TYPE_SHAPE) read_shape(reader, wire_bytes(field), port);
    if (field.number != TENSOR_TYPE_ELEMENT) continue;
    port->type_name = onnx_type_name(wire_integer(field));
    port->narrow = narrow_find(wire_integer(field));
    if (port->narrow) port->dtype = TN_U8;
    onnx_find_dtype(wire_integer(field), &port->dtype);
  }
}

static void read_type(onnx_reader *reader, wire message, onnx_port *port);

/* An optional may hold a sequence. Other containers in containers are not supported. */
static void read_container(onnx_reader *reader, wire message, onnx_port *port, bool *kind) {
  if (*kind || port->is_sequence) {
    port->type_name = "nested sequence or optional";
    return;
  }
  *kind = true;
  for (wire_field field; wire_next(&message, &field);) {
    if (field.number == CONTAINER_ELEMENT) read_type(reader, wire_bytes(field), port);
  }
  port->rank = -1;
  if (port->narrow)
    port->type_name = format_string(reader->memory, "container of %s", port->type_name);
  port->narrow = NULL;
}

static void read_type(onnx_reader *reader, wire message, onnx_port *port) {
  for (wire_field field; wire_next(&message, &field);) {
    switch (field.number) {
      case TYPE_TENSOR: read_tensor_type(reader, wire_bytes(field), port); break;
      case TYPE_SEQUENCE:
        read_container(reader, wire_bytes(field), port, &port->is_sequence);
        break;
      case TYPE_OPTIONAL:
        read_container(reader, wire_bytes(field), port, &port->is_optional);
        break;
      case TYPE_MAP: port->type_name = "map"; break;
      case TYPE_SPARSE: port->type_name = "sparse tensor"; break;
      default: break;
    }
  }
}

static onnx_port untyped_port(const char *name) {
  return (onnx_port){.name = name, .type_name = onnx_type_name(0), .rank = -1};
}

static onnx_port read_port(onnx_reader *reader, wire message) {
  onnx_port port = untyped_port("");
  for (wire_field field; wire_next(&message, &field);) {
    if (field.number == VALUE_NAME) port.name = wire_string(field, reader->memory);
    if (field.number == VALUE_TYPE) read_type(reader, wire_bytes(field), &port);
  }
  return port;
}

/* ---- Attributes */

/* `number` is the field that holds them. Writers may leave out a lone zero. */
static const onnx_tensor *read_numbers(onnx_reader *reader, wire message, uint64_t number) {
  static const int64_t zero = 0;
  onnx_tensor *tensor = NEW(reader->memory, onnx_tensor);
  tensor->dtype = number == ATTRIBUTE_INT || number == ATTRIBUTE_INTS ? TN_I64 : TN_F32;
  tensor->data = onnx_read_array(reader, message, number, tensor->dtype);
  size_t unit_bytes = tn_dtype_size(tensor->dtype);
  if (number == ATTRIBUTE_INTS || number == ATTRIBUTE_FLOATS) {
    PUSH(reader->memory, tensor->dims, (int64_t)(tensor->data.size_bytes / unit_bytes));
  } else {
    if (tensor->data.size_bytes == 0) tensor->data.bytes = &zero;
    tensor->data.size_bytes = unit_bytes;
  }
  return tensor;
}

static onnx_attribute read_attribute(onnx_reader *reader, wire message) {
  onnx_attribute attribute = {.name = "", .reference = ""};
  uint64_t used = 0; /* the field that holds the value, which is one above the declared type */
  wire_field field;
  for (wire rest = message; wire_next(&rest, &field);) {
    switch (field.number) {
      case ATTRIBUTE_NAME: attribute.name = wire_string(field, reader->memory); break;
      case ATTRIBUTE_REFERENCE: attribute.reference = wire_string(field, reader->memory); break;
      case ATTRIBUTE_STRING: attribute.string = wire_string(field, reader->memory); break;
      case ATTRIBUTE_STRINGS:
        PUSH(reader->memory, attribute.strings, wire_string(field, reader->memory));
        break;
      case ATTRIBUTE_TENSOR: attribute.tensor = onnx_read_tensor(reader, wire_bytes(field)); break;
      case ATTRIBUTE_GRAPH: attribute.graph = read_subgraph(reader, wire_bytes(field)); break;
      case ATTRIBUTE_TYPE: used = (uint64_t)wire_integer(field) + 1; break;
      case ATTRIBUTE_FLOAT:
      case ATTRIBUTE_INT:
      case ATTRIBUTE_FLOATS:
      case ATTRIBUTE_INTS: used = field.number; break;
      default: break;
    }
  }
  if (used == ATTRIBUTE_FLOAT || used == ATTRIBUTE_INT || used == ATTRIBUTE_FLOATS ||
      used == ATTRIBUTE_INTS) {
    attribute.tensor = read_numbers(reader, message, used);
  }
  return attribute;
}

/* ---- Nodes and graphs */

static bool is_standard(const char *domain) {
  return !*domain || strcmp(domain, "ai.onnx") == 0;
}

static const char *kind_of(arena *memory, const char *domain, const char *type) {
  return is_standard(domain) ? type : format_string(memory, "%s.%s", domain, type);
}

static onnx_node read_node(onnx_reader *reader, wire message) {
  arena *memory = reader->memory;
  onnx_node read = {.name = "", .kind = "", .overload = ""};
  const char *domain = "";
  if (++reader->model->description.node_count > MOST_NODES) {
    raise_error(TN_ERROR_UNSUPPORTED, "a model may have at most %d nodes", MOST_NODES);
  }
  for (wire_field field; wire_next(&message, &field);) {
    switch (field.number) {
      case NODE_INPUTS: PUSH(memory, read.inputs, wire_string(field, memory)); break;
      case NODE_OUTPUTS: PUSH(memory, read.outputs, wire_string(field, memory)); break;
      case NODE_NAME: read.name = wire_string(field, memory); break;
      case NODE_TYPE: read.kind = wire_string(field, memory); break;
      case NODE_DOMAIN: domain = wire_string(field, memory); break;
      case NODE_OVERLOAD: read.overload = wire_string(field, memory); break;
      case NODE_ATTRIBUTES:
        PUSH(memory, read.attributes, read_attribute(reader, wire_bytes(field)));
        break;
      default: break;
    }
  }
  read.kind = kind_of(memory, domain, read.kind);
  if (!*read.name && read.outputs.count > 0) read.name = read.outputs.items[0];
  if (!*read.name) read.name = "unnamed";
  return read;
}

static void finish_graph(onnx_reader *reader, onnx_graph *body) {
  onnx_order_nodes(body, reader->memory);
  PUSH(reader->memory, reader->graphs, body);
}

static void read_graph(onnx_reader *reader, wire message, onnx_graph *body) {
  arena *memory = reader->memory;
  for (wire_field field; wire_next(&message, &field);) {
    switch (field.number) {
      case GRAPH_NODES: PUSH(memory, body->nodes, read_node(reader, wire_bytes(field))); break;
      case GRAPH_INPUTS: PUSH(memory, body->inputs, read_port(reader, wire_bytes(field))); break;
      case GRAPH_OUTPUTS: PUSH(memory, body->outputs, read_port(reader, wire_bytes(field))); break;
      case GRAPH_VALUES: PUSH(memory, body->declared, read_port(reader, wire_bytes(field))); break;
      case GRAPH_INITIALIZERS:
        PUSH(memory, body->initializers, onnx_read_tensor(reader, wire_bytes(field)));
        break;
      case GRAPH_SPARSE_INITIALIZERS:
        onnx_note_missing_type(reader, "sparse tensor", "initializer", "");
        break;
      default: break;
    }
  }
}

static const onnx_graph *read_subgraph(onnx_reader *reader, wire message) {
  if (++reader->depth > DEEPEST_NESTING) {
    raise_error(TN_ERROR_UNSUPPORTED, "graphs may nest at most %d deep", DEEPEST_NESTING);
  }
  onnx_graph *body = NEW(reader->memory, onnx_graph);
  read_graph(reader, message, body);
  finish_graph(reader, body);
  reader->depth--;
  return body;
}

/* Sets `opset` if the entry is for the standard domain. */
static void read_opset(onnx_reader *reader, wire message, int64_t *opset) {
  const char *domain = "";
  int64_t version = 0;
  for (wire_field field; wire_next(&message, &field);) {
    if (field.number == OPSET_DOMAIN) domain = wire_string(field, reader->memory);
    if (field.number == OPSET_VERSION) version = wire_integer(field);
  }
  if (is_standard(domain)) *opset = version;
}

/* ---- Functions */

static const char *function_key(arena *memory, const char *kind, const char *overload) {
  return *overload ? format_string(memory, "%s:%s", kind, overload) : kind;
}

const onnx_function *onnx_find_function(const onnx_model *model, const onnx_node *call,
                                        arena *scratch) {
  const char *key = function_key(scratch, call->kind, call->overload);
  return table_find(&model->functions, key, strlen(key));
}

static void read_function(onnx_reader *reader, wire message) {
  arena *memory = reader->memory;
  onnx_function *defined = NEW(memory, onnx_function);
  onnx_graph *body = &defined->body;
  const char *name = "";
  const char *domain = "";
  const char *overload = "";
  for (wire_field field; wire_next(&message, &field);) {
    switch (field.number) {
      case FUNCTION_NAME: name = wire_string(field, memory); break;
      case FUNCTION_DOMAIN: domain = wire_string(field, memory); break;
      case FUNCTION_OVERLOAD: overload = wire_string(field, memory); break;
      case FUNCTION_OPSETS: read_opset(reader, wire_bytes(field), &defined->opset); break;
      case FUNCTION_NODES: PUSH(memory, body->nodes, read_node(reader, wire_bytes(field))); break;
      case FUNCTION_INPUTS:
        PUSH(memory, body->inputs, untyped_port(wire_string(field, memory)));
        break;
      case FUNCTION_OUTPUTS:
        PUSH(memory, body->outputs, untyped_port(wire_string(field, memory)));
        break;
      case FUNCTION_DEFAULTS:
        PUSH(memory, defined->defaults, read_attribute(reader, wire_bytes(field)));
        break;
      default: break;
    }
  }
  finish_graph(reader, body);
  const char *key = function_key(memory, kind_of(memory, domain, name), overload);
  *table_place(&reader->model->functions, key, strlen(key)) = defined;
}

/* ---- The model */

void onnx_parse(onnx_reader *reader, wire bytes) {
  arena *memory = reader->memory;
  onnx_model *model = reader->model;
  const char *producer = "";
  const char *version = "";
  int64_t ir_version = 0;
  bool has_opsets = false;
  for (wire_field field; wire_next(&bytes, &field);) {
    switch (field.number) {
      case MODEL_IR_VERSION: ir_version = wire_integer(field); break;
      case MODEL_PRODUCER: producer = wire_string(field, memory); break;
      case MODEL_PRODUCER_VERSION: version = wire_string(field, memory); break;
      case MODEL_GRAPH: read_graph(reader, wire_bytes(field), &model->main); break;
      case MODEL_FUNCTIONS: read_function(reader, wire_bytes(field)); break;
      case MODEL_OPSETS:
        read_opset(reader, wire_bytes(field), &model->description.opset);
        has_opsets = true;
        break;
      default: break;
    }
  }
  if (model->main.outputs.count == 0) {
    raise_error(TN_ERROR_FILE, "cut short, or not an ONNX model: it has no graph with outputs");
  }
  if (!has_opsets && ir_version >= 3) {
    raise_error(TN_ERROR_FILE, "cut short or damaged: it names no operator set");
  }
  if (!has_opsets) model->description.opset = 1;
  finish_graph(reader, &model->main);
  model->description.producer =
      format_string(memory, "%s%s%s", producer, *producer && *version ? " " : "", version);
}
