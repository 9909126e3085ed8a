#include "nn/distribute.h"

#include <string.h>

#include "eval/collectives.h"
#include "formats/dense.h"
#include "runtime/world/world.h"
#include "tenter/distributed.h"

tn_tensor *module_dropout(const tn_module *layer, tn_tensor *x, double rate) {
  const module_tree *tree = layer->tree;
  return (tree->is_distributed ? dropout_over_ranks : tn_dropout)(tree->random_state, x, rate);
}

void module_agree(const module_tree *tree, const char *plan) {
  if (tree->is_distributed) world_agree(plan);
}

void module_attempt(const module_tree *tree, void (*body)(void *state), void *state) {
  if (tree->is_distributed) {
    world_attempt(body, state);
  } else {
    body(state);
  }
}

/* ---- Shards */

static int64_t shard_length(const tn_tensor *whole) {
  return ceil_divide(tn_element_count(whole), tn_world_size());
}

static tn_tensor *padded(tn_tensor *x) {
  int64_t count = tn_element_count(x);
  tn_pad_options zeros = {.after = shard_length(x) * tn_world_size() - count};
  return tn_pad(tn_reshape(x, TN_SHAPE(count)), 0, zeros);
}

tn_tensor *shard_take(tn_tensor *x) {
  int64_t first = tn_world_rank() * shard_length(x);
  return tn_slice(padded(x), 0, first, first + shard_length(x), 1);
}

tn_tensor *shard_take_sum(tn_tensor *x) {
  return lazy_collective(padded(x), (collective){REDUCE_SCATTER, ALU_ADD, 0});
}

tn_tensor *shard_gather_padded(tn_tensor *part) {
  return lazy_collective(part, (collective){ALL_GATHER, ALU_ADD, 0});
}

tn_tensor *shard_gather(tn_tensor *part, const tn_tensor *model) {
  tn_tensor *flat = tn_slice(shard_gather_padded(part), 0, 0, tn_element_count(model), 1);
  return tn_reshape(flat, tn_shape_of(model));
}

tn_array shard_of_array(arena *memory, const tn_array *whole) {
  int64_t count = tn_array_count(whole), length = ceil_divide(count, tn_world_size());
  int64_t first = smaller(tn_world_rank() * length, count);
  size_t element_bytes = tn_dtype_size(whole->dtype);
  char *bytes = arena_allocate(memory, (size_t)length + 1, element_bytes);
  memcpy(bytes, (const char *)whole->data + first * element_bytes,
         (size_t)smaller(length, count - first) * element_bytes);
  return (tn_array){whole->dtype, 1, arena_copy(memory, &length, sizeof length), bytes};
}

/* ---- Distributing */

static void describe_layers(text *out, const tn_module *module) {
  if (module->summary) {
    text_print(out, "the layer %s with %s\n", quoted_string(out->memory, module->path),
               module->summary);
  } else {
    text_print(out, "the module %s\n", quoted_string(out->memory, module->path));
  }
  FOR_EACH (child, module->children) describe_layers(out, *child);
}

static const char *describe_tree(arena *scratch, const module_tree *tree, tn_distribution options) {
  text out = {.memory = scratch};
  text_print(&out, "a model that multiplies in %s\n", tn_dtype_name(tree->compute_dtype));
  FOR_EACH (member, tree->root->members) {
    tn_shape shape = tn_shape_of(member->variable);
    tn_array form = {tn_dtype_of(member->variable), shape.rank, shape.dims, NULL};
    text_print(&out, "the variable %s as %s %s\n", quoted_string(scratch, member->name),
               tn_dtype_name(form.dtype), dense_shape_string(scratch, &form));
  }
  describe_layers(&out, tree->root);
  text_print(&out, "an optimiser that is %s\n",
             options.shard_optimizer ? "sharded" : "not sharded");
  return text_string(&out);
}

static void broadcast_variables(arena *scratch, const module_tree *tree) {
  require_success(tree->context, tn_evaluate(tree->context, TN_EMPTY_LIST));
  assignment_list changes = {0};
  FOR_EACH (variable, tree->kept) {
    if (!*variable) continue;
    tn_tensor *value = lazy_collective(*variable, (collective){BROADCAST, ALU_ADD, 0});
    PUSH(scratch, changes, (assignment){*variable, value});
  }
  assign_together(scratch, changes);
  require_success(tree->context, settle_among_ranks(tree->context, TN_EMPTY_LIST));
}

typedef struct distribution {
  tn_module *root;
  tn_distribution options;
} distribution;

static void check_request(void *state) {
  const distribution *request = state;
  const tn_module *root = request->root;
  require_success(root->tree->context, tn_module_check(root));
  if (root->parent) raise_error(TN_ERROR_ARGUMENT, "the module is not the root of its tree");
  if (root->tree->is_distributed) raise_error(TN_ERROR_ARGUMENT, "it is distributed already");
  int optimizers_variables = -1 - root->parameters.count - root->buffers.count;
  FOR_EACH (variable, root->tree->kept) optimizers_variables += *variable != NULL;
  if (optimizers_variables > 0) {
    raise_error(TN_ERROR_ARGUMENT, "it has an optimiser already; make that afterwards");
  }
}

static void distribute(arena *scratch, void *state) {
  const distribution *request = state;
  module_tree *tree = request->root->tree;
  require_success(tree->context, tn_world_join(tree->context));
  world_attempt(check_request, state);
  if (world_standing().size == 0) return;
  world_agree(describe_tree(scratch, tree, request->options));
  broadcast_variables(scratch, tree);
  tree->is_distributed = true;
  tree->shards_optimizers = request->options.shard_optimizer;
}

tn_status tn_module_distribute(tn_module *root, tn_distribution options) {
  if (!root) return TN_ERROR_ARGUMENT;
  return nn_enter(root->tree->context, "distribute", distribute, &(distribution){root, options});
}
