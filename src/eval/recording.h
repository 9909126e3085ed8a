/* One trace of a function, compiled, with all that replaying it needs. */
#ifndef TENTER_EVAL_RECORDING_H
#define TENTER_EVAL_RECORDING_H

#include "eval/frame.h"

/* Beside a size's number: an axis that stays fixed. */
enum { FIXED_AXIS = -1 };

typedef struct axis_sizes {
  int rank; /* how many axes were spoken of */
  int numbers[TN_MAX_RANK];
} axis_sizes;

typedef LIST(const char *) name_list;

typedef struct trace_request {
  tensor_store *store;
  tn_function function;
  tn_list inputs;         /* evaluated */
  const axis_sizes *axes; /* for each input; NULL to fix every size */
  name_list size_names;
  bool stays_uncompiled; /* it is only to be taken apart */
} trace_request;

typedef struct recording recording;

/* The result lives in `memory`. The function's assignments are left undone. */
recording *record_function(const trace_request *request, arena *memory, arena *scratch);

/* What one input of a recording's function stands for, unless it is the traced function's own. */
typedef struct recorded_leaf {
  const tn_tensor *variable; /* NULL for a constant */
  bool is_assigned;
  const void *bytes; /* its present value, copied to the host */
} recorded_leaf;

typedef struct recording_parts {
  function main;
  const destination *destinations;
  const recorded_leaf *leaves;
} recording_parts;

/* The result lasts as long as both the recording and `memory`. */
recording_parts recording_take_apart(const recording *traced, arena *memory);

/* Whether the context's options are still those that it was built for. */
bool recording_is_current(const recording *traced);

bool recording_serves(const recording *traced, const int64_t *sizes);

/* The inputs are evaluated, and like those that it was traced with. */
void replay(recording *traced, tn_list inputs, const int64_t *sizes, tn_tensor **outputs,
            arena *scratch);

/* Releases what a replay holds, whether or not it came to its end. */
void end_replay(recording *traced);

#endif
