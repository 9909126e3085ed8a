/* One node being imported, as its operator's translator sees it: inputs, attributes and outputs.
 * Whatever is missing or of the wrong type raises. */
#ifndef TENTER_ONNX_CALL_H
#define TENTER_ONNX_CALL_H

#include "onnx/import.h"

/* Attributes can be read through a call that has nothing else. */
typedef struct onnx_call {
  graph *graph;
  importer *owner;
  const onnx_step *step;
  const onnx_operator *entry;
  int64_t opset;
  onnx_attributes attributes; /* with references resolved */
  node_list inputs;           /* NULL where one is skipped */
  node_list outputs;          /* as many as the node names; NULL until set */
} onnx_call;

/* ---- Inputs and outputs */

const node *call_input(const onnx_call *call, int index);
const node *call_optional_input(const onnx_call *call, int index);
node_list call_all_inputs(const onnx_call *call); /* at least one, and none skipped */

/* Does nothing if the node has no such output. */
void call_set_output(onnx_call *call, int index, const node *value);

/* Sets the outputs from the first on, which must be just as many. Returns the first. */
const node *call_set_outputs(onnx_call *call, node_list values);

/* Raises if a node names more outputs than its operator gives. */
void check_output_count(int named, int given);

/* `node "encoder/MatMul_3" (MatMul)` */
const char *step_string(arena *memory, const char *name, const char *kind);

/* ---- Attributes */

const onnx_attribute *find_attribute(onnx_attributes among, const char *name); /* or NULL */
const onnx_attribute *call_attribute(const onnx_call *call, const char *name); /* or NULL */
int64_t call_integer(const onnx_call *call, const char *name, int64_t fallback);
int64_t call_required_integer(const onnx_call *call, const char *name);
double call_real(const onnx_call *call, const char *name, double fallback);
const char *call_string(const onnx_call *call, const char *name); /* required */
tn_dtype call_dtype(const onnx_call *call, const char *name);     /* required */
tn_dtype call_dtype_or(const onnx_call *call, const char *name, tn_dtype fallback);

/* A graph, which must take so many inputs. */
const onnx_block *call_block(const onnx_call *call, const char *name, int input_count);

/* Entry `place` of a list of integers, which has one or is not given. */
int64_t call_integer_at(const onnx_call *call, const char *name, int place, int64_t fallback);

/* The place of a string among `choices`, such as "none|tanh". The first is the default. */
int call_choice(const onnx_call *call, const char *name, const char *choices);

/* ---- Arguments that are the attribute `name` in some opsets and the input `index` in others.
 * An index of NO_INPUT means that it was never an input. One that is not given is NULL or empty. */

enum { NO_INPUT = -1 };

const node *call_argument(const onnx_call *call, const char *name, int index);

/* These decide structure. If one depends on data, the stage ends and the next one reads it. */
expr_list call_sizes(const onnx_call *call, const char *name, int index);
const expr *call_size(const onnx_call *call, const char *name, int index); /* exactly one */
shape call_shape(const onnx_call *call, const char *name, int index);      /* required */
shape call_lengths(const onnx_call *call, const char *name, int index);    /* and not negative */

/* These must be constant. */
number_list call_integers(const onnx_call *call, const char *name, int index);
typedef LIST(double) real_list;
real_list call_reals(const onnx_call *call, const char *name, int index);
double call_lone_real(const onnx_call *call, const char *name, int index);
int64_t call_lone_integer(const onnx_call *call, const char *name, int index, int64_t fallback);

/* The axes of the first input that the argument "axes" names, or else the first `count`. */
number_list call_axes_or_first(const onnx_call *call, int index, int count);

/* Raises unless a list that was given has `expected` entries. */
void call_check_count(const char *name, int count, int expected);

/* ---- From import.c */

const node *onnx_tensor_node(graph *owner, const onnx_tensor *tensor);

/* Imports a subgraph in place, and returns its outputs. */
node_list call_subgraph(const onnx_call *call, const char *name, node_list inputs);

#endif
