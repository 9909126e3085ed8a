/* The inside of an opened model: the parts of onnx.proto that matter, as plain structs.
 * No string is NULL; one that the file leaves out is "". */
#ifndef TENTER_ONNX_MODEL_H
#define TENTER_ONNX_MODEL_H

#include "graph/origin.h"
#include "onnx/onnx.h"
#include "onnx/wire.h"
#include "ops/shapes.h"

enum { NEWEST_OPSET = 29, DEEPEST_NESTING = 64, MOST_NODES = 1 << 20 };

/* ---- Element types, by their number in the file */

bool onnx_find_dtype(int64_t type, tn_dtype *dtype); /* false if it is no dtype */
const char *onnx_type_name(int64_t type);

/* ---- Messages */

typedef struct onnx_tensor {
  tn_dtype dtype;
  number_list dims;
  weight data;
  const narrow_type *narrow; /* if set, the data is packed codes, and `dtype` is u8 */
} onnx_tensor;

typedef struct onnx_graph onnx_graph;
typedef struct onnx_block onnx_block;

/* A number or list of numbers is held as a tensor of i64 or f32. */
typedef struct onnx_attribute {
  const char *name;
  const char *reference; /* in a function's body: the caller's attribute that this one is */
  const onnx_tensor *tensor;
  const char *string;      /* or NULL */
  onnx_names strings;      /* for a list of them */
  const onnx_graph *graph; /* or NULL */
  const onnx_block *block; /* the graph, in a step */
} onnx_attribute;
typedef LIST(onnx_attribute) onnx_attributes;

typedef struct onnx_node {
  const char *name; /* never empty */
  const char *kind; /* as onnx_operator_use names it */
  const char *overload;
  onnx_names inputs, outputs; /* "" skips an optional one */
  onnx_names captures;        /* what its subgraphs read from outside */
  onnx_attributes attributes;
} onnx_node;

struct onnx_graph {
  LIST(onnx_node) nodes; /* each after those that it reads */
  LIST(const onnx_tensor *) initializers;
  onnx_ports inputs, outputs;
  onnx_ports declared; /* the values between, where the file has their types */
};

/* An operator that the model defines for itself. */
typedef struct onnx_function {
  onnx_graph body;
  onnx_attributes defaults;
  int64_t opset;
} onnx_function;

struct onnx_model {
  onnx_graph main;
  table functions; /* by kind, and then overload, as onnx_find_function spells them */
  table operators; /* of each supported kind that is used, its onnx_operator */
  onnx_description description;
  onnx_names files;
  const struct onnx_linked *linked; /* or NULL, for what is unsupported or this fault: */
  const char *link_fault;
  tn_status link_status;
  const logger *trace; /* of its imports, or NULL */
  bool is_lenient;
};

/* debugging.c */
void onnx_trace_node(const onnx_model *model, const operation_record *done, arena *scratch);

const onnx_function *onnx_find_function(const onnx_model *model, const onnx_node *call,
                                        arena *scratch);

/* ---- Opening */

typedef struct onnx_reader {
  arena *memory;
  onnx_model *model;
  const char *path; /* NULL for a model in memory */
  weight_loading loading;
  table data_files;                /* by location, the wire of its content */
  table types_named;               /* the missing types that the description has so far */
  LIST(const onnx_graph *) graphs; /* all of them: main, nested and functions' */
  int depth;
} onnx_reader;

/* parse.c: fills the model, but for the description's inputs, sizes and operators. */
void onnx_parse(onnx_reader *reader, wire bytes);

/* tensors.c */
const onnx_tensor *onnx_read_tensor(onnx_reader *reader, wire message);

/* The elements in every field `number` of a message: f32, f64, or integers narrowed to `dtype`. */
weight onnx_read_array(onnx_reader *reader, wire message, uint64_t number, tn_dtype dtype);

/* files.c: the whole of an external data file. */
wire onnx_read_data_file(onnx_reader *reader, const char *location);

/* order.c: sorts the nodes, and sets their captures. Subgraphs must be done first. */
void onnx_order_nodes(onnx_graph *body, arena *memory);

/* link.c: the last step of opening. */
void onnx_link(onnx_model *model, arena *memory);

/* describe.c */
void onnx_note_missing_type(onnx_reader *reader, const char *type, const char *role,
                            const char *name);
void onnx_complete_description(onnx_reader *reader);

/* Gives the inputs' dynamic axes their size variables. An axis that `dims` names by its input and
 * position, like "pixels_0", gets one of its own. */
void onnx_number_sizes(onnx_description *about, dim_ranges dims, arena *memory);

#endif
