/* The inside of a runner. */
#ifndef TENTER_MODEL_RUNNER_H
#define TENTER_MODEL_RUNNER_H

#include "model/model.h"
#include "tenter/runner.h"

/* An array with room for its shape. */
typedef struct held_array {
  tn_array view; /* its shape is `lengths`, or NULL while there is no array */
  int64_t lengths[MAX_RANK];
  arena *memory;         /* of an input's elements, if they are the runner's own */
  const tn_array *items; /* of a container, whose view is `count` */
  int64_t count;
} held_array;

struct tn_runner {
  arena *memory;
  tn_model *model;
  failure error;
  atomic_bool cancel;

  held_array *inputs, *outputs;
  const void **input_data;
  const tn_gpu_input *gpu_inputs; /* of the run under way */
  int gpu_input_count;
  int64_t *sizes;      /* by size_number */
  int *size_sources;   /* the input that bound each size */
  bool has_new_shapes; /* so the sizes and the variant must be found again */
  bool has_outputs;    /* the last run succeeded */
  bool can_repeat;     /* and no input has been set since */

  variant *variant;
  arena *run_memory;    /* of the execution, or of the reference interpreter's results */
  execution *execution; /* NULL on the reference device */
  flow *flow;           /* in place of the variant, if the model has stages */
  struct library_instance *instance; /* likewise, for an exported library */

  LIST(tn_launch) profile;
  table kernel_names;            /* of the stages in a profile */
  table verified;                /* the sizes that have passed the checks which options ask for */
  struct stage_inquiry *inquiry; /* while its stages are visited */
  struct roofline *limits;       /* NULL until the first profile */
};

static inline bool is_container(const tn_port *of) {
  return of->is_sequence || of->is_optional;
}

/* As enter(), with the runner's error and its model's name. */
tn_status runner_enter(tn_runner *runner, entry_body *body, void *state);

/* Takes the sizes from the inputs' shapes. Raises if an input is missing or two disagree. */
void runner_bind_sizes(tn_runner *runner, arena *scratch);

/* Makes the inputs that are on a GPU ready for the variant, or for whatever runs in its place. */
void runner_meet_gpu_inputs(tn_runner *runner, arena *scratch);
/* The same from those inputs that are set. Other sizes are left with a source of -1. */
void runner_bind_given_sizes(tn_runner *runner, arena *scratch);

/* Sets an input that has been checked, whose elements last. */
void runner_hold_input(tn_runner *runner, int number, const tn_array *array);

/* invent.c: as tn_runner_invent_inputs; the first finds only the sizes. */
void runner_guess_sizes(tn_runner *runner, arena *scratch);
void runner_invent_inputs(tn_runner *runner, arena *scratch);

/* inspect.c: as inspect_as_asked. */
void runner_inspect_as_asked(tn_runner *runner, arena *scratch);

/* The model as one function, on the runner's inputs, with its device open. */
struct subject runner_subject(tn_runner *runner, arena *scratch);

/* Whether it has stages in place of that function. Raises for a model that has no kernels. */
bool runner_has_stages(const tn_runner *runner, arena *scratch);

/* Runs such a model on the runner's inputs, and shows each stage each time that it has run. */
typedef void stage_visitor(tn_runner *runner, const cached_stage *finished, void *state);
void runner_visit_stages(tn_runner *runner, stage_visitor *visit, void *state, arena *scratch);

/* The stage on the inputs that it had. Its graph is a copy, in a new child of `scratch`. */
struct subject stage_subject(const tn_model *model, const cached_stage *finished, arena *scratch);

/* tune.c: obeys option `tune`, once for each model. */
void runner_tune_as_asked(tn_runner *runner);

/* Runs the reference interpreter. The results live in `memory`. */
const void *const *runner_interpret(tn_runner *runner, arena *memory);

/* Runs a model that has stages, and sets the outputs. `observe` may be NULL. */
void runner_run_stages(tn_runner *runner, stage_observer *observe);

/* Destroys an arena that may be made again, and forgets it. */
static inline void discard_arena(arena **memory) {
  arena_destroy(*memory);
  *memory = NULL;
}

#endif
