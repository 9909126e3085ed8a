/* The inside of a context, and the way in that every public function takes. */
#ifndef TENTER_EVAL_CONTEXT_H
#define TENTER_EVAL_CONTEXT_H

#include "base/options.h"
#include "base/progress.h"
#include "tenter/context.h"

typedef struct tensor_store tensor_store;

struct tn_context {
  arena *memory; /* of the settings; NULL if the environment spoilt them */
  options settings;
  progress watcher;
  failure error;
  arena *report_memory;
  tensor_store *tensors;
  struct device_store *devices; /* NULL until the device API or a user's kernel needs it */
  arena *device_memory;
  arena *module_memory; /* the parent of each of context_create_arena's; NULL until there is one */
};

/* NULL if memory ran out. Destroying accepts that. */
tensor_store *store_create(tn_context *context);
void store_destroy(tensor_store *store);

/* The work behind a public function. `scratch` goes when it ends, whichever way. */
typedef void entry_body(arena *scratch, void *state);

/* Attempts body(scratch, state). A failure's message is headed by `subject`, unless that is NULL.
 */
tn_status enter(failure *error, const char *subject, entry_body *body, void *state);

/* The same, with the context's error, if the context is fit for use. */
tn_status context_enter(tn_context *context, const char *subject, entry_body *body, void *state);

/* An arena for something that holds tensors, which goes before they do at the latest. */
arena *context_create_arena(tn_context *context);

/* Has `write` make the context's report, and points *report at it. */
typedef void report_writer(text *out, const void *state);
tn_status context_report(tn_context *context, const char *subject, report_writer *write,
                         const void *state, const char **report);

/* Raises TN_ERROR_ARGUMENT if the caller's `argument` is NULL. */
static inline void require_argument(const void *argument, const char *name) {
  if (!argument) raise_error(TN_ERROR_ARGUMENT, "the argument `%s` is NULL", name);
}

#endif
