/* One node being imported, as its operator's translator sees it: inputs, attributes and outputs.
 * Whatever is missing or of the wrong type raises. */
#ifndef TENTER_ONNX_CALL_H
#define TENTER_ONNX_CALL_H

#include "onnx/model.h"
#include "ops/known.h"

typedef struct onnx_scope onnx_scope;
typedef struct onnx_operator onnx_operator;

typedef struct onnx_call {
  graph *graph;
  knowledge *known;
  const onnx_scope *scope;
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

/* ---- Attributes */

const onnx_attribute *call_attribute(const onnx_call *call, const char *name); /* or NULL */
int64_t call_integer(const onnx_call *call, const char *name, int64_t fallback);
int64_t call_required_integer(const onnx_call *call, const char *name);
double call_real(const onnx_call *call, const char *name, double fallback);
const char *call_string(const onnx_call *call, const char *name); /* required */
tn_dtype call_dtype(const onnx_call *call, const char *name);     /* required */

/* The place of a string among `choices`, such as "none|tanh". The first is the default. */
int call_choice(const onnx_call *call, const char *name, const char *choices);

/* ---- Arguments that are the attribute `name` in some opsets and the input `index` in others.
 * An index of NO_INPUT means that it was never an input. One that is not given is NULL or empty. */

enum { NO_INPUT = -1 };

const node *call_argument(const onnx_call *call, const char *name, int index);

/* These decide structure, so they may depend on sizes but not on any tensor's data. */
expr_list call_sizes(const onnx_call *call, const char *name, int index);
const expr *call_size(const onnx_call *call, const char *name, int index); /* exactly one */
shape call_shape(const onnx_call *call, const char *name, int index);      /* required */

/* These must be constant. */
number_list call_integers(const onnx_call *call, const char *name, int index);
typedef LIST(double) real_list;
real_list call_reals(const onnx_call *call, const char *name, int index);

/* Raises unless a list that was given has `expected` entries. */
void call_check_count(const char *name, int count, int expected);

/* ---- From import.c */

const node *onnx_tensor_node(graph *owner, const onnx_tensor *tensor);

/* The outputs of a subgraph that takes no inputs. */
node_list call_subgraph(const onnx_call *call, const char *name);

#endif
