/* The tree of modules: names, variables, and how failures stick to it. */
#include "nn/module.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "eval/store.h"

/* Each variable is listed in every module above it, and groups run by recursion. */
enum { DEEPEST_MODULE = 64 };

/* ---- Raising */

static void raise_caught(arena *scratch, void *caught) {
  (void)scratch;
  raise_again(caught);
}

/* The public calls within `body` write the context's error, so its own is caught elsewhere. */
tn_status nn_enter(tn_context *context, const char *subject, entry_body *body, void *state) {
  if (!context) return TN_ERROR_ARGUMENT;
  failure caught;
  tn_scope_begin(context);
  tn_status status = enter(&caught, subject, body, state);
  tn_scope_end(context);
  return status == TN_OK ? TN_OK : store_enter(context, NULL, raise_caught, &caught);
}

void require_success(tn_context *context, tn_status status) {
  if (status != TN_OK) raise_error(status, "%s", tn_error_message(context));
}

tn_tensor *require_sound(tn_tensor *tensor) {
  if (!tensor) raise_error(TN_ERROR_ARGUMENT, "a tensor is NULL");
  require_success(tn_context_of(tensor), tn_check(tensor));
  return tensor;
}

tn_tensor *module_keep(module_tree *tree, tn_tensor *tensor) {
  PUSH(tree->memory, tree->kept, tensor);
  return tn_keep(tensor);
}

tn_tensor *module_keep_variable(module_tree *tree, tn_tensor *initial) {
  return module_keep(tree, require_sound(tn_variable(require_sound(initial))));
}

void assign_together(arena *scratch, assignment_list changes) {
  tn_tensor **before = NEW_ARRAY(scratch, tn_tensor *, changes.count);
  for (int n = 0; n < changes.count; n++) {
    require_sound(changes.items[n].value);
    before[n] = require_sound(tn_snapshot(changes.items[n].variable));
  }
  for (int n = 0; n < changes.count; n++) {
    tn_tensor *variable = changes.items[n].variable;
    if (tn_assign(variable, changes.items[n].value) == TN_OK) continue;
    failure cause = tn_context_of(variable)->error;
    while (n--) tn_assign(changes.items[n].variable, before[n]);
    raise_again(&cause);
  }
}

/* ---- Failure */

static bool is_sound(const tn_module *module) {
  return module && module->tree->error.status == TN_OK;
}

tn_status tn_module_check(const tn_module *module) {
  if (!module) return TN_ERROR_ARGUMENT;
  if (!is_sound(module)) module->tree->context->error = module->tree->error;
  return module->tree->error.status;
}

static tn_tensor *failure_of(const tn_module *module) {
  if (!module) return NULL;
  const module_tree *tree = module->tree;
  return tensor_failure(tree->context, tree->error.status, "%s", tree->error.message);
}

/* Runs a step of building, unless the tree has failed already. Returns whether it is still sound.
 */
static bool build(tn_module *module, entry_body *body, void *state) {
  if (!is_sound(module)) return false;
  module_tree *tree = module->tree;
  char subject[256];
  snprintf(subject, sizeof subject, *module->path ? "module \"%s\"" : "module%s", module->path);
  if (nn_enter(tree->context, subject, body, state) != TN_OK) tree->error = tree->context->error;
  return is_sound(module);
}

static void complain(arena *scratch, void *message) {
  (void)scratch;
  raise_error(TN_ERROR_ARGUMENT, "%s", (const char *)message);
}

bool module_require(tn_module *layer, bool condition, const char *format, ...) {
  if (condition) return is_sound(layer);
  char message[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return build(layer, complain, message);
}

bool module_require_size(tn_module *layer, const char *what, int64_t size) {
  return module_require(layer, size >= 1 && size <= INT32_MAX,
                        "the number of %s is %" PRId64 ", and must be from 1 to %d", what, size,
                        INT32_MAX);
}

typedef struct summary_request {
  tn_module *layer;
  char words[256];
} summary_request;

static void keep_summary(arena *scratch, void *state) {
  (void)scratch;
  const summary_request *request = state;
  request->layer->summary = format_string(request->layer->tree->memory, "%s", request->words);
}

void module_summarize(tn_module *layer, const char *format, ...) {
  summary_request request = {.layer = layer};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(request.words, sizeof request.words, format, arguments);
  va_end(arguments);
  build(layer, keep_summary, &request);
}

/* ---- Modules */

static tn_tensor *run_children(const tn_module *group, tn_tensor *x, tn_mode mode) {
  FOR_EACH (child, group->children) x = tn_forward(*child, x, mode);
  return x;
}

static tn_module *new_module(module_tree *tree, const char *path) {
  tn_module *module = NEW(tree->memory, tn_module);
  *module = (tn_module){.tree = tree, .path = path, .forward = run_children};
  module->child_names = module->by_name = module->first_names = (table){.memory = tree->memory};
  return module;
}

typedef struct tree_request {
  tn_context *context;
  tn_module_options options;
  arena *memory;
  tn_module *root;
} tree_request;

static void create_tree(arena *scratch, void *state) {
  (void)scratch;
  tree_request *request = state;
  tn_dtype dtype = request->options.compute_dtype ? request->options.compute_dtype : TN_F32;
  if (dtype != TN_F32 && dtype != TN_BF16 && dtype != TN_F16) {
    raise_error(TN_ERROR_ARGUMENT, "the compute dtype must be TN_F32, TN_BF16 or TN_F16");
  }
  tn_tensor *random_state = require_sound(tn_random_state(request->context, request->options.seed));
  request->memory = context_create_arena(request->context);
  module_tree *tree = NEW(request->memory, module_tree);
  *tree =
      (module_tree){.context = request->context, .memory = request->memory, .compute_dtype = dtype};
  tree->root = new_module(tree, "");
  tree->random_state = module_keep_variable(tree, random_state);
  request->root = tree->root;
}

tn_module *tn_module_create(tn_context *context, tn_module_options options) {
  tree_request request = {.context = context, .options = options};
  if (nn_enter(context, "module", create_tree, &request) != TN_OK) arena_destroy(request.memory);
  return request.root;
}

void tn_module_free(tn_module *root) {
  if (!root || root->parent) return;
  FOR_EACH (variable, root->tree->kept) tn_release(*variable);
  arena_destroy(root->tree->memory);
}

static const char *path_within(const tn_module *parent, const char *name) {
  return format_string(parent->tree->memory, "%s%s%s", parent->path, parent->parent ? "." : "",
                       name);
}

/* Of a child or a variable. */
static void check_new_name(const tn_module *parent, const char *name) {
  arena *memory = parent->tree->memory;
  require_argument(name, "name");
  if (!*name || strchr(name, '.')) {
    raise_error(TN_ERROR_ARGUMENT, "the name %s is empty or has a dot",
                quoted_string(memory, name));
  }
  if (module_member(parent, name) || table_find(&parent->child_names, name, strlen(name))) {
    raise_error(TN_ERROR_ARGUMENT, "the name %s is taken", quoted_string(memory, name));
  }
}

typedef struct layer_request {
  tn_module *parent;
  const char *name;
  layer_recipe recipe;
  tn_module *layer;
} layer_request;

static void add_layer(arena *scratch, void *state) {
  layer_request *request = state;
  tn_module *parent = request->parent;
  arena *memory = parent->tree->memory;
  if (parent->depth == DEEPEST_MODULE) {
    raise_error(TN_ERROR_UNSUPPORTED, "modules nest more than %d deep", DEEPEST_MODULE);
  }
  const char *name = request->name;
  if (!name) name = format_string(scratch, "%d", parent->children.count);
  check_new_name(parent, name);
  tn_module *layer = request->layer = new_module(parent->tree, path_within(parent, name));
  layer->parent = parent;
  layer->depth = parent->depth + 1;
  layer->forward = request->recipe.forward;
  layer->settings_bytes = request->recipe.settings_bytes;
  if (request->recipe.settings) {
    layer->settings = arena_copy(memory, request->recipe.settings, request->recipe.settings_bytes);
  }
  PUSH(memory, parent->children, layer);
  *table_place(&parent->child_names, name, strlen(name)) = layer;
}

tn_module *module_add_layer(tn_module *parent, const char *name, layer_recipe recipe) {
  layer_request request = {.parent = parent, .name = name, .recipe = recipe};
  return build(parent, add_layer, &request) ? request.layer : parent;
}

tn_module *tn_module_group(tn_module *parent, const char *name) {
  return module_add_layer(parent, name, (layer_recipe){.forward = run_children});
}

static tn_tensor *run_custom(const tn_module *group, tn_tensor *x, tn_mode mode) {
  tn_forward_function *const *forward = (tn_forward_function *const *)group->settings;
  return (*forward)(group, x, mode);
}

tn_module *tn_nn_custom(tn_module *parent, const char *name, tn_forward_function *forward) {
  layer_recipe recipe = {run_custom, (const void *)&forward, sizeof forward};
  tn_module *group = module_add_layer(parent, name, recipe);
  module_require(group, forward, "the function is NULL");
  return group;
}

/* ---- Variables */

typedef struct member_request {
  tn_module *module;
  const char *name;
  tn_tensor *tensor;
  bool is_parameter;
} member_request;

static void list_member(tn_module *module, named_variable member, bool is_parameter) {
  arena *memory = module->tree->memory;
  PUSH(memory, module->members, member);
  *table_place(&module->by_name, member.name, strlen(member.name)) = member.variable;
  const void **first_name =
      table_place(&module->first_names, (const void *)&member.variable, sizeof member.variable);
  if (*first_name) return;
  *first_name = member.name;
  variable_list *list = is_parameter ? &module->parameters : &module->buffers;
  PUSH(memory, *list, member.variable);
}

void module_list_member(tn_module *module, const char *name, tn_tensor *tensor, bool is_parameter) {
  const char *path = path_within(module, name);
  for (tn_module *above = module; above; above = above->parent) {
    const char *own_name = path + (above->parent ? strlen(above->path) + 1 : 0);
    list_member(above, (named_variable){own_name, tensor, NULL}, is_parameter);
  }
}

static void add_member(arena *scratch, void *state) {
  member_request *request = state;
  module_tree *tree = request->module->tree;
  check_new_name(request->module, request->name);
  if (tn_context_of(require_sound(request->tensor)) != tree->context) {
    raise_error(TN_ERROR_ARGUMENT, "%s belongs to another context",
                quoted_string(scratch, request->name));
  }
  tn_dtype dtype = tn_dtype_of(request->tensor);
  if (request->is_parameter && !dtype_is(dtype, FLOATING)) {
    raise_error(TN_ERROR_ARGUMENT, "the parameter %s is %s, and must be floating; or make a buffer",
                quoted_string(scratch, request->name), tn_dtype_name(dtype));
  }
  if (!tn_module_name_of(tree->root, request->tensor)) {
    request->tensor = module_keep_variable(tree, request->tensor);
  }
  module_list_member(request->module, request->name, request->tensor, request->is_parameter);
}

tn_tensor *tn_module_parameter(tn_module *module, const char *name, tn_tensor *initial) {
  member_request request = {module, name, initial, .is_parameter = true};
  return build(module, add_member, &request) ? request.tensor : failure_of(module);
}

tn_tensor *tn_module_buffer(tn_module *module, const char *name, tn_tensor *initial) {
  member_request request = {module, name, initial, .is_parameter = false};
  return build(module, add_member, &request) ? request.tensor : failure_of(module);
}

void module_add_uniform(tn_module *layer, const char *name, tn_shape shape, double bound) {
  if (!is_sound(layer)) return;
  tn_scope_begin(layer->tree->context);
  tn_tensor *uniform = tn_uniform(layer->tree->random_state, TN_F32, shape);
  tn_module_parameter(layer, name, tn_times(tn_plus(uniform, -0.5), 2 * bound));
  tn_scope_end(layer->tree->context);
}

void module_add_filled(tn_module *layer, const char *name, tn_shape shape, double value) {
  if (!is_sound(layer)) return;
  tn_scope_begin(layer->tree->context);
  tn_module_parameter(layer, name, tn_full(layer->tree->context, TN_F32, shape, value));
  tn_scope_end(layer->tree->context);
}

/* ---- Questions */

tn_tensor *module_member(const tn_module *layer, const char *name) {
  return (tn_tensor *)table_find(&layer->by_name, name, strlen(name));
}

tn_tensor *tn_module_find(const tn_module *module, const char *name) {
  if (!is_sound(module)) return failure_of(module);
  tn_tensor *found = name ? module_member(module, name) : NULL;
  if (found) return found;
  return tensor_failure(module->tree->context, TN_ERROR_ARGUMENT,
                        "no parameter or buffer is named \"%s%s%s\"", module->path,
                        module->parent ? "." : "", name ? name : "");
}

tn_module *tn_module_child(const tn_module *module, const char *name) {
  return module && name ? (tn_module *)table_find(&module->child_names, name, strlen(name)) : NULL;
}

const char *tn_module_name_of(const tn_module *module, const tn_tensor *tensor) {
  return module ? table_find(&module->first_names, (const void *)&tensor, sizeof tensor) : NULL;
}

tn_list tn_module_parameters(const tn_module *module) {
  return module ? (tn_list){module->parameters.items, module->parameters.count} : TN_EMPTY_LIST;
}

tn_list tn_module_buffers(const tn_module *module) {
  return module ? (tn_list){module->buffers.items, module->buffers.count} : TN_EMPTY_LIST;
}

tn_tensor *tn_module_random_state(const tn_module *module) {
  return is_sound(module) ? module->tree->random_state : failure_of(module);
}

/* ---- Running */

tn_tensor *module_factor(const tn_module *layer, tn_tensor *x) {
  tn_dtype dtype = layer->tree->compute_dtype;
  return x && dtype != TN_F32 && dtype_is(tn_dtype_of(x), FLOATING) ? tn_cast(x, dtype) : x;
}

tn_tensor *module_blame(const tn_module *layer, tn_tensor *result) {
  tn_context *context = layer->tree->context;
  if (!result) result = tensor_failure(context, TN_ERROR_ARGUMENT, "a tensor is NULL");
  if (tn_check(result) == TN_OK) return result;
  failure cause = tn_context_of(result)->error;
  static const char blame[] = "module \"";
  if (strncmp(cause.message, blame, strlen(blame)) == 0) return result; /* a child has it */
  return tensor_failure(context, cause.status, "module \"%s\": %s", layer->path, cause.message);
}

tn_tensor *module_refusal(const tn_module *layer, tn_tensor *x, tn_mode mode, layer_function *kind,
                          const char *kind_name) {
  if (!is_sound(layer) && layer) return failure_of(layer);
  if (x && tn_check(x) != TN_OK) return x;
  tn_context *context = layer ? layer->tree->context : tn_context_of(x);
  if (!layer || !x) {
    return tensor_failure(context, TN_ERROR_ARGUMENT, "forward: the %s is NULL",
                          layer ? "input" : "module");
  }
  if (kind && layer->forward != kind) {
    return tensor_failure(context, TN_ERROR_ARGUMENT, "module \"%s\" is not %s", layer->path,
                          kind_name);
  }
  if (mode == TN_TRAINING || mode == TN_EVALUATING) return NULL;
  return tensor_failure(context, TN_ERROR_ARGUMENT, "forward: %d is not a mode", (int)mode);
}

tn_tensor *tn_forward(const tn_module *module, tn_tensor *x, tn_mode mode) {
  tn_tensor *refusal = module_refusal(module, x, mode, NULL, NULL);
  if (refusal || !module) return refusal;
  tn_scope_begin(module->tree->context);
  tn_tensor *y = module->forward(module, x, mode);
  if (module->forward != run_children) y = module_blame(module, y);
  return tn_scope_return(module->tree->context, y);
}
