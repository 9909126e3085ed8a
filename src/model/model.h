/* The inside of a model, and its variants: the compilations of it for some range of sizes.
 *
 * The general variant serves all ordinary sizes. A size of 0, or sizes that break one of its
 * graph's requirements, get a special variant with those sizes fixed. A few of these are kept.
 * A model that is not one program has no variants, but stages (src/flow). */
#ifndef TENTER_MODEL_MODEL_H
#define TENTER_MODEL_MODEL_H

#include "compile/compile.h"
#include "eval/context.h"
#include "flow/flow.h"
#include "tenter/model.h"

/* Immutable once made, and counted. */
typedef struct variant {
  arena *memory;
  atomic_int references;
  const interval *bounds; /* by size_number */
  function main;
  bool has_transfers;          /* the device has memory of its own */
  const compilation *compiled; /* NULL on the reference device, like `code` */
  const executable *code;
} variant;

/* Each has its own prepared weights, so there is room for few. */
enum { KEPT_VARIANTS = 4 };

struct tn_model {
  arena *memory;
  atomic_int references; /* the user's, and one for each runner */
  const char *name;      /* heads its messages */
  options settings;
  progress watcher;
  const onnx_model *file;
  const struct reopened *library; /* in place of the file, for an export; see library.h */
  _Atomic(struct library_instance *) spare_instance;
  const onnx_description *about;
  const interval *bounds;  /* of the general variant */
  const interval *allowed; /* of a run: the same, and 0 too where option `dim` says nothing */
  const tn_port *inputs, *outputs;

  _Atomic(variant *) general; /* set once, and read without the lock */
  atomic_bool has_stages;     /* it turned out not to be one program */
  atomic_bool was_tuned;
  atomic_int compilations, sources_built;

  atomic_int locked_by; /* the process that is compiling, or 0; guards what follows */
  struct tuning *tuned; /* choices that are not on disk, or NULL */
  arena *device_memory;
  device *device; /* opened by the first compilation, and shared by all */
  target machine;
  bool needs_fixed_sizes;          /* no general variant can be made */
  variant *special[KEPT_VARIANTS]; /* the last used first */
  arena *stage_memory;
  stage_cache *stages;
  table readings; /* the history of its stages' traces */
};

/* The subject of the model's messages; NULL for NULL. */
const char *model_name(const tn_model *model);

/* "[batch, 3, width=1:4096]" */
const char *port_shape_string(arena *memory, const tn_port *of);

/* Raises for an exported library, which has only its code. */
void model_require_graph(const tn_model *model);

/* Raises with the list of all that is unsupported, if anything is. */
void model_check_supported(const tn_model *model, arena *scratch);

/* Runs body(scratch, state) while holding the model's lock. `cancel` may be NULL. */
void model_enter_locked(tn_model *model, const atomic_bool *cancel, entry_body *body, void *state);

/* Compiles and loads a function, in its graph's arena, under the lock. NULL on the reference
 * device. `destinations` is as in a compile_request. */
const executable *model_compile(tn_model *model, function *main, const destination *destinations,
                                const compilation **compiled);
/* Sets `device` and `machine`, unless that is done. */
void model_open_device(tn_model *model);
void model_ensure_device(tn_model *model); /* the same, for a caller that holds the lock */

/* A variant that serves `sizes`, compiled if need be; the general one if `sizes` is NULL. The
 * caller releases it. NULL if the model has stages instead. */
variant *variant_acquire(tn_model *model, const int64_t *sizes, const atomic_bool *cancel);

/* Accepts NULL. */
void variant_release(variant *held);

bool variant_serves(const variant *candidate, const int64_t *sizes);

#endif
