/* A resident program finds its inputs on the device, and leaves its outputs there. Its caller gives
 * their addresses at each run: those of the inputs, then those of the outputs. */
#ifndef TENTER_SCHEDULE_DESTINATION_H
#define TENTER_SCHEDULE_DESTINATION_H

#include "base/sync.h"

typedef enum destination_kind {
  TO_OWN_BUFFER,
  TO_INPUT, /* it takes the place of an input, whose memory nothing else shares */
  TO_HOST,  /* it is an output of the execution, and then a callback is called */
} destination_kind;

/* Where one output goes. Inputs are replaced and callbacks called only if no index was bad. */
typedef struct destination {
  destination_kind kind;
  int input;
  host_callback callback;
  bool is_cache; /* a scatter into the input need not wait for the other indices to prove good */
} destination;

#endif
