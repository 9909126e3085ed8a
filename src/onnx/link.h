/* A model with its names resolved: what importing walks.
 *
 * Every value is numbered once for the whole model, the model's functions are inlined, and an
 * operator that is a loop at heart, such as LSTM, is expanded into a Scan. Each step and each end
 * of a block has a *time*: its place in a walk that enters a step's blocks right after the step. */
#ifndef TENTER_ONNX_LINK_H
#define TENTER_ONNX_LINK_H

#include "onnx/model.h"

typedef struct onnx_operator onnx_operator;
typedef struct onnx_step onnx_step;

typedef struct onnx_value {
  int number;
  const onnx_block *block;
  const onnx_step *maker;    /* NULL for an initialiser, or a block's input */
  const onnx_tensor *tensor; /* of an initialiser */
  const narrow_type *narrow; /* its type in the file, if it is computed in a wider one */
  /* Above 0 if it is *derived*: it follows from constants and shapes by at most this many steps.
   * Each stage makes such a value for itself, and so knows all about it. */
  int derivation;
  int last_use, last_read; /* the times until which its shape, and its elements, are needed */
  const char *name;        /* in the file, if one of its nodes gives the value; else NULL */
} onnx_value;
typedef LIST(onnx_value *) onnx_values; /* NULL where one is skipped */

struct onnx_step {
  const char *name, *kind; /* of the user's node */
  const onnx_operator *entry;
  int64_t opset;
  onnx_attributes attributes; /* with references resolved, and graphs linked */
  onnx_values inputs, outputs;
  const onnx_block *block;
  int part; /* tells apart the steps that an expansion makes of one entry */
  int time;
  bool is_derived;
};

struct onnx_block {
  LIST(onnx_step *) steps;
  onnx_values inputs, outputs;
  onnx_values values;  /* all that it defines */
  onnx_ports declared; /* what the file says of the outputs; may be empty */
  int depth, end_time;
};

typedef struct onnx_linked {
  onnx_block main;
  int value_count, time_count;
} onnx_linked;

/* Raises if the model has something unsupported, or could not be linked. */
const onnx_linked *onnx_link_of(const onnx_model *model, arena *scratch);

/* The time of a block's step, or of its end if `place` is past the last. */
int block_time(const onnx_block *block, int place);

/* What a lenient model has for an operator that Tenter lacks. Importing it raises. */
extern const onnx_operator onnx_missing_operator;

/* ---- For expansions. They add steps that take the name, opset and attributes of `whole`. */

typedef struct linker linker;

/* Returns the values of the node's outputs. */
typedef onnx_values expander(linker *job, const onnx_step *whole);

arena *link_memory(const linker *job);
onnx_values link_step(linker *job, const onnx_step *whole, const onnx_operator *entry,
                      onnx_values inputs, int output_count);

typedef struct scan_outline {
  const onnx_operator *body; /* takes the states, a slice of each sequence, and `fixed` */
  onnx_values states, sequences, fixed;
  int results; /* how many outputs the body gives after the new states */
  bool is_reversed;
} scan_outline;

/* A Scan along the first axis. Returns the last states, then the stacked results. */
onnx_values link_scan(linker *job, const onnx_step *whole, scan_outline outline);

#endif
