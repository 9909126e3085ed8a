/* An ONNX model as an export's outline. The JIT traces stages with a run's data at hand (src/flow).
 * An export has none, so every branch and body is imported once, for all the sizes that it may see.
 */
#ifndef TENTER_MODEL_OUTLINER_H
#define TENTER_MODEL_OUTLINER_H

#include "export/outline.h"
#include "onnx/call.h"

export_source outline_model(const onnx_model *model, const interval *bounds, arena *memory);

/* ---- The inside, which outliner.c and outline_control.c share */

typedef struct open_block {
  const onnx_block *block;
  const struct open_block *outer;
} open_block;

typedef struct outliner {
  importer owner;
  export_source made;
  const open_block *innermost;
} outliner;

/* A moment to go back to. */
typedef struct outline_mark {
  outliner then;
  const node **nodes;
  requirement_list requirements;
} outline_mark;

outline_mark mark_outline(const outliner *job);
void rewind_outline(outliner *job, const outline_mark *mark);
void restore_values(outliner *job, const outline_mark *mark); /* and keep the steps */

/* Returns the step's place. */
int add_outline_step(outliner *job, outline_step step);
const node *add_cell(outliner *job, tn_dtype dtype, const shape *dims);
const expr *add_late_size(outliner *job, const char *name, interval bounds);
void set_size(outliner *job, const expr *size, const expr *value);
void read_size(outliner *job, const expr *size, const node *cell);

/* Computes the values into new cells, and returns those. */
const node *const *store_values(outliner *job, node_list values);

/* Likewise, and also replaces by cells all that is needed after the step. */
const node *const *store_live_values(outliner *job, const onnx_step *step, node_list values);

/* An integer as a size: known, or else read from a cell that holds it as an i64. */
const expr *size_in(outliner *job, const node *x, const node *cell);

node_list walk_block(outliner *job, const onnx_block *block, node_list inputs);

/* Each returns the step's outputs. */
typedef node_list step_outliner(outliner *job, const onnx_call *call);
step_outliner outline_if, outline_loop, outline_scan;

#endif
