/* The devices that a context has opened, and the programs that it has built for them. */
#ifndef TENTER_EVAL_ROUTINE_H
#define TENTER_EVAL_ROUTINE_H

#include "compile/compile.h"
#include "eval/context.h"
#include "eval/history.h"
#include "eval/ring.h"
#include "tenter/jit.h"

/* A device, under those options that change what is built for it. It lasts as the context does. */
typedef struct engine {
  struct engine *previous;
  arena *memory;
  options settings;
  target machine;
  device *opened; /* NULL for the reference */
  workspace *space;
  pool *values; /* where its programs' inputs and outputs lie */
  ring lenders; /* the routines that have prepared values from constants */
} engine;

/* A function of the graph, ready to run on resident values. */
typedef struct routine routine;

typedef struct cached_routine {
  digest key;
  routine *code;
} cached_routine;

enum { DEVICE_KINDS = DEVICE_REFERENCE + 1, KEPT_ROUTINES = 128 };

/* A zeroed one has opened nothing. */
typedef struct machinery {
  engine *latest;
  pool pools[DEVICE_KINDS];             /* the CPU's serves every device that shares its memory */
  cached_routine recent[KEPT_ROUTINES]; /* the latest first */
  int64_t compilations;
  bool is_running;
} machinery;

/* Every backing must have been released. */
void machinery_destroy(machinery *devices);

const char *device_kind_name(device_kind kind);

/* For the context's present options. */
engine *find_engine(machinery *devices, const tn_context *context, device_kind kind);

/* One output of a routine. */
typedef struct outlet {
  const node *value;
  destination_kind kind;
  int input;
  tn_host_callback *callback;
  void *user;
  bool is_cache;
} outlet;
typedef LIST(outlet) outlet_list;

typedef struct routine_request {
  machinery *devices;
  const tn_context *context;
  engine *on;
  history *nodes;
  const excerpt *part; /* the latest; its leaves are the inputs */
  outlet_list outlets;
  expr_list sizes;
  int first_requirement; /* those of the graph from here on are the routine's, if it has sizes */
  bool stays_uncompiled; /* it is only to be looked at */
} routine_request;

routine *routine_create(const routine_request *request, arena *scratch);
void routine_destroy(routine *done); /* accepts NULL */

/* For outlets with buffers of their own: a routine of the same structure that is in the cache, or
 * else a new one, which the cache then owns. It is valid until the next is asked for. */
routine *routine_find(const routine_request *request, arena *scratch);

/* Whether the requirements hold. */
bool routine_serves(const routine *code, const int64_t *sizes);

/* Of one that stays uncompiled. */
function routine_function(const routine *code);
const destination *routine_destinations(const routine *code);

/* Output `number`, in the routine's own graph. */
const node *routine_output(const routine *code, int number);

/* Memory for a value, or an error that names its operation and shape. `sizes` may be NULL. */
backing *allocate_result(pool *values, const node *result, const int64_t *sizes, arena *scratch);

/* `addresses` has one for each input, then for each output, used or not. */
void routine_run(routine *code, const int64_t *sizes, void *const *addresses, arena *scratch);

#endif
