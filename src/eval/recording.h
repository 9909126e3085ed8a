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
} trace_request;

typedef struct recording recording;

/* The result lives in `memory`. The function's assignments are left undone. */
recording *record_function(const trace_request *request, arena *memory, arena *scratch);

/* Whether the context's options are still those that it was built for. */
bool recording_is_current(const recording *traced);

bool recording_serves(const recording *traced, const int64_t *sizes);

/* The inputs are evaluated, and like those that it was traced with. */
void replay(recording *traced, tn_list inputs, const int64_t *sizes, tn_tensor **outputs,
            arena *scratch);

/* Releases what a replay holds, whether or not it came to its end. */
void end_replay(recording *traced);

#endif
