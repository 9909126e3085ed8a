/* The inside of the tensor library: cells, and the store that each context keeps them in. */
#ifndef TENTER_EVAL_STORE_H
#define TENTER_EVAL_STORE_H

#include "eval/history.h"
#include "eval/ring.h"
#include "eval/routine.h"
#include "eval/tensor.h"

/* Beside the device_kinds: a tensor that joins whichever device it meets. */
enum { ANY_DEVICE = -1 };

typedef struct shared_failure {
  int references;
  tn_status status;
  const char *message;
} shared_failure;

struct tn_tensor {
  tn_context *context;
  const node *value; /* held; NULL if it has failed */
  shared_failure *failure;
  int device;
  int references; /* its scope's, the keeps, and the library's own */
  int keeps;
  int scope; /* the depth of the scope that owns it, or -1 */
  tn_tensor *next_in_scope;
  ring among_all;
  int64_t made_in, met_in; /* the numbers of traces */

  bool is_variable;
  bool is_cache;       /* see tn_cache_variable */
  ring among_pending;  /* linked while its value waits to be evaluated */
  int assignments;     /* since it was last evaluated */
  const node *settled; /* held: its value then, if it has been assigned since */
};

typedef struct frame frame;

struct tensor_store {
  tn_context *context;
  history nodes;
  machinery devices;
  ring all, pending, jits;
  int tensor_count;
  tn_tensor *newest_in_scope; /* the deepest scope's come first */
  int scope_depth;
  frame *innermost;  /* NULL unless a transformation or a trace is under way */
  int64_t run_bytes; /* of the inputs and outputs of the evaluation under way */
  int64_t trace_count, handle_count;
  tn_tensor exhausted; /* the result when not even a failure can be allocated */
  shared_failure out_of_memory;
};

/* The way in for whatever returns a status. A failure also fails the function that is being
 * transformed or traced. Afterwards the graph may have been replaced. */
tn_status store_enter(tn_context *context, const char *subject, entry_body *body, void *state);

/* Replaces the graph by its live part, if that is due and no frame is open. It cannot fail. */
void store_tidy(tensor_store *store);

/* ---- Cells. Those that are made belong to the innermost scope. */

tn_tensor *tensor_create(tensor_store *store, const node *value, int device);
tn_tensor *tensor_retain(tn_tensor *tensor);
void tensor_release(tn_tensor *tensor);
void tensor_repoint(tn_tensor *tensor, const node *value);

/* Sets each result to one failed tensor that carries the context's error. `results` may be NULL. */
void fail_tensors(tn_context *context, tn_tensor **results, int count);

/* Ends scopes until `depth` are left. */
void end_scopes(tensor_store *store, int depth);

/* ---- Arguments. These raise. */

/* That the tensor is there, is the store's and has not failed. */
void require_tensor(const tensor_store *store, const tn_tensor *tensor);
void require_not_running(const tensor_store *store);
void require_list(tn_list tensors, const char *role);

/* Its present value, which a trace is told about. */
const node *tensor_node(tensor_store *store, tn_tensor *tensor);

int join_devices(int a, int b);
int actual_device(const tensor_store *store, int device);

/* `value`, which must have the dtype and the shape of `model`. */
const node *require_like(const node *value, const node *model, const char *role,
                         const char *model_role);

/* ---- Evaluation */

/* Gives a backing to each of these nodes, which are held, in one run. */
void compute_nodes(tensor_store *store, node_list wanted, int device, arena *scratch);

/* The values of the nodes, in backings that go with `scratch`. No node remembers them. */
backing **run_nodes(tensor_store *store, node_list wanted, int device, arena *scratch);

/* As tn_evaluate. */
void evaluate_tensors(tensor_store *store, tn_list wanted, arena *scratch);

/* Evaluates the tensor, and returns its elements in host memory, valid while `scratch` is. */
tn_array tensor_elements(tensor_store *store, tn_tensor *tensor, arena *scratch);

/* ---- Variables */

void variable_assign(tensor_store *store, tn_tensor *variable, const node *value, int device,
                     arena *scratch);

/* Records that the variable has just lost the value `previous`, and takes over the hold on that. */
void variable_note_change(tn_tensor *variable, const node *previous);

/* Takes it off the pending list. */
void variable_settle(tn_tensor *variable);

/* Whether some variable should be evaluated before another step is built on it. */
bool has_overdue_variable(const tensor_store *store);

/* Returns whether there was anything to undo. */
bool undo_pending_assignments(tensor_store *store);

void free_jits(tensor_store *store);

#endif
