/* The inside of a module tree, for layers, optimisers and checkpoints.
 *
 * Layers are written as a user would write them, on the public API, where failures travel in values
 * and nothing raises. Code that allocates or reads files raises, inside nn_enter. */
#ifndef TENTER_NN_MODULE_H
#define TENTER_NN_MODULE_H

#include "base/table.h"
#include "eval/tensor.h"
#include "tenter/nn.h"

typedef LIST(tn_tensor *) variable_list;

typedef struct named_variable {
  const char *name;
  tn_tensor *variable;
  const tn_tensor *shard_of; /* a tensor like the whole, if the variable is this rank's part */
} named_variable;
typedef LIST(named_variable) named_variables;

typedef struct module_tree {
  tn_context *context;
  arena *memory;
  tn_module *root;
  tn_dtype compute_dtype;
  tn_tensor *random_state;
  variable_list kept; /* every variable that the tree or one of its optimisers holds */
  failure error;      /* the first, for good */
  bool is_distributed, shards_optimizers;
} module_tree;

typedef tn_forward_function layer_function;

struct tn_module {
  module_tree *tree;
  tn_module *parent;
  const char *path; /* "blocks.0.norm"; "" for the root */
  int depth;
  layer_function *forward;
  const void *settings; /* they point to no tensor or module, so that a copy can take them */
  size_t settings_bytes;
  const char *summary; /* of the settings that no shape shows, or NULL */
  LIST(const tn_module *) children;
  table child_names;
  /* The rest covers all that is below the module too, under names relative to it. */
  named_variables members; /* a shared variable once for each of its names */
  variable_list parameters, buffers;
  table by_name, first_names;
};

/* ---- Building. In a failed tree, or on NULL, these do nothing. */

typedef struct layer_recipe {
  layer_function *forward;
  const void *settings; /* copied */
  size_t settings_bytes;
} layer_recipe;

/* On failure, returns `parent`. */
tn_module *module_add_layer(tn_module *parent, const char *name, layer_recipe recipe);

/* Fails the tree unless the condition holds. Returns whether the tree is still sound. */
bool module_require(tn_module *layer, bool condition, const char *format, ...) PRINTF_LIKE(3);
bool module_require_size(tn_module *layer, const char *what, int64_t size);

void module_summarize(tn_module *layer, const char *format, ...) PRINTF_LIKE(2);

/* Add f32 parameters: uniform in (-bound, bound), or all of one value. */
void module_add_uniform(tn_module *layer, const char *name, tn_shape shape, double bound);
void module_add_filled(tn_module *layer, const char *name, tn_shape shape, double value);

/* ---- Running */

/* The layer's variable of that name, or NULL. */
tn_tensor *module_member(const tn_module *layer, const char *name);

/* A factor of a product: under mixed precision, floats take the compute dtype. NULL stays NULL. */
tn_tensor *module_factor(const tn_module *layer, tn_tensor *x);

/* NULL if the layer can be run on x; else the failed tensor to return. `kind`, unless NULL, is the
 * function that the layer must have, and `kind_name` says what that is. */
tn_tensor *module_refusal(const tn_module *layer, tn_tensor *x, tn_mode mode, layer_function *kind,
                          const char *kind_name);

/* `result`, with the layer's name in its message if it has failed. */
tn_tensor *module_blame(const tn_module *layer, tn_tensor *result);

/* ---- Raising */

/* As store_enter, in a scope of its own, for a body that calls public functions. */
tn_status nn_enter(tn_context *context, const char *subject, entry_body *body, void *state);

/* These raise the failure, if there is one. */
void require_success(tn_context *context, tn_status status);
tn_tensor *require_sound(tn_tensor *tensor);

/* A new variable, which the tree holds. */
tn_tensor *module_keep_variable(module_tree *tree, tn_tensor *initial);

/* The tensor itself, which the tree holds. */
tn_tensor *module_keep(module_tree *tree, tn_tensor *tensor);

/* Names a tensor that the tree holds. The name is not checked, and may have dots. */
void module_list_member(tn_module *module, const char *name, tn_tensor *tensor, bool is_parameter);

typedef struct assignment {
  tn_tensor *variable, *value;
} assignment;
typedef LIST(assignment) assignment_list;

/* Makes all of the assignments, or none. */
void assign_together(arena *scratch, assignment_list changes);

#endif
