/* A copy of a module whose tensors are constants, from which the compiler prepares once whatever
 * depends on them alone: folded batch norms, rounded weights and packed panels. */
#include <stdlib.h>
#include <string.h>

#include "formats/dense.h"
#include "nn/module.h"

typedef struct freezer {
  const tn_module *source;
  tn_module *copy;
} freezer;

static void copy_layers(const tn_module *from, tn_module *to) {
  require_success(to->tree->context, tn_module_check(to));
  to->forward = from->forward;
  to->settings_bytes = from->settings_bytes;
  if (from->settings)
    to->settings = arena_copy(to->tree->memory, from->settings, from->settings_bytes);
  FOR_EACH (child, from->children) {
    const char *dot = strrchr((*child)->path, '.');
    copy_layers(*child, tn_module_group(to, dot ? dot + 1 : (*child)->path));
  }
}

static tn_tensor *constant_like(tn_tensor *variable) {
  enum { ALIGNMENT = 64 };
  tn_context *context = tn_context_of(variable);
  tn_shape shape = tn_shape_of(variable);
  tn_array array = {tn_dtype_of(variable), shape.rank, shape.dims, NULL};
  size_t size_bytes = dense_bytes(&array);
  void *elements = aligned_alloc(ALIGNMENT, (size_bytes / ALIGNMENT + 1) * ALIGNMENT);
  if (!elements) raise_error(TN_ERROR_MEMORY, "out of memory");
  tn_status status = tn_read(variable, elements, size_bytes);
  array.data = elements;
  if (status == TN_OK)
    return require_sound(tn_wrap_constant(context, &array, TN_PLAIN_MEMORY, free, elements));
  free(elements);
  raise_error(status, "%s", tn_error_message(context));
}

static void copy_member(const freezer *job, named_variable member, arena *scratch) {
  tn_tensor *constant = module_member(job->copy, tn_module_name_of(job->source, member.variable));
  if (!constant) constant = module_keep(job->copy->tree, constant_like(member.variable));
  tn_module *owner = job->copy;
  for (const char *dot; (dot = strchr(member.name, '.')); member.name = dot + 1) {
    char *name = format_string(scratch, "%.*s", (int)(dot - member.name), member.name);
    if (!tn_module_child(owner, name)) break;
    owner = tn_module_child(owner, name);
  }
  module_list_member(owner, member.name, constant, false);
}

static void freeze(arena *scratch, void *state) {
  freezer *job = state;
  const module_tree *tree = job->source->tree;
  require_success(tree->context, tn_module_check(job->source));
  job->copy =
      tn_module_create(tree->context, (tn_module_options){.compute_dtype = tree->compute_dtype});
  if (!job->copy) raise_error(TN_ERROR_MEMORY, "%s", tn_error_message(tree->context));
  require_success(tree->context, tn_assign(job->copy->tree->random_state, tree->random_state));
  copy_layers(job->source, job->copy);
  FOR_EACH (member, job->source->members) copy_member(job, *member, scratch);
}

tn_module *tn_module_freeze(const tn_module *module) {
  freezer job = {.source = module};
  if (module && nn_enter(module->tree->context, "freeze", freeze, &job) == TN_OK) return job.copy;
  tn_module_free(job.copy);
  return NULL;
}
