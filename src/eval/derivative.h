/* The first half of every derivative: a call in which some values are watched. */
#ifndef TENTER_EVAL_DERIVATIVE_H
#define TENTER_EVAL_DERIVATIVE_H

#include "eval/frame.h"

typedef struct watched_call {
  node_list watched, outputs; /* held until the frame closes */
} watched_call;

/* If `with_respect_to` is empty, the function gets watched copies of its inputs. */
watched_call call_watching(frame *in, tn_function function, tn_list inputs,
                           tn_list with_respect_to);

#endif
