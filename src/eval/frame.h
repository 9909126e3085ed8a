/* A call of a user's function by a transformation or a trace.
 *
 * While a frame is open the graph is not replaced, evaluation drops no history, and assignments are
 * journalled so that they can be undone. A trace's frame is always the outermost. */
#ifndef TENTER_EVAL_FRAME_H
#define TENTER_EVAL_FRAME_H

#include "eval/store.h"
#include "tenter/transform.h"

/* A cell, retained, and the value that it had, held. */
typedef struct change {
  tn_tensor *tensor;
  const node *previous;
  const node *stand_in; /* the mark or hole that it was given instead, if it was not assigned */
} change;
typedef LIST(change) change_list;

typedef struct trace {
  int64_t number;
  change_list variables; /* made before it, and used in it */
  change_list constants; /* likewise, the other tensors that are not evaluated yet */
  outlet_list observed;
  expr_list handles;
  int64_t first_handle;
} trace;

struct frame {
  tensor_store *store;
  arena *memory;
  frame *outer, *outermost;
  trace *tracing;      /* of the outermost */
  bool differentiates; /* it, or one around it */
  bool has_succeeded;
  int device;       /* of all that it has taken */
  int outer_scopes; /* it has one of its own */
  change_list watched;
  change_list journal; /* of the outermost */
  int first_change;
  failure noted; /* the first failure of a call within it */
};

/* It closes when `memory` goes, and unless it has succeeded by then its assignments are undone. */
frame *frame_open(tensor_store *store, const char *name, arena *memory);

trace *current_trace(const tensor_store *store);
void frame_note_failure(frame *in, const failure *error);

/* Checks a function, and the number of its inputs. */
void require_function(tn_function function, tn_list inputs);

/* A tensor's value, which is held until the frame closes. Its device must be the frame's. */
const node *frame_take(frame *in, tn_tensor *tensor);

/* Points a cell at a mark of its value until the frame closes, and returns the mark. */
const node *frame_watch(frame *in, tn_tensor *tensor);

/* Calls the function and takes its outputs. If `may_omit`, it may leave some NULL. */
node_list frame_call(frame *in, tn_function function, tn_tensor *const *inputs, bool may_omit);

/* Makes tensors in the scope of the frame's caller, unless `results` is NULL. No tensor of the
 * frame's own scope is left afterwards, so the values must be held or made from what is. */
void frame_return(frame *in, node_list values, tn_tensor **results);

/* A whole frame that does nothing but call. */
void call_plainly(tensor_store *store, tn_function function, tn_list inputs, tn_tensor **outputs,
                  arena *scratch);

/* Records that a variable is about to lose its value, and takes over the hold on that. */
void frame_journal(frame *in, tn_tensor *variable);

/* Tells a trace of a tensor from outside it. A variable then holds a hole until the trace ends. */
void trace_meet(frame *outermost, tn_tensor *tensor);

#endif
