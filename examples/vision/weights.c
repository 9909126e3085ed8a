/* Weights that timm, torchvision or transformers saved, each under names of its own. */
#include "network.h"

enum { MOST_NUMBERS = 4 };

/* Collects the numbers in a name that starts as the pattern does. Returns the start's length. */
static size_t match(const char *pattern, const char *name, long *numbers) {
  size_t length = 0;
  for (; *pattern; pattern++) {
    if (*pattern == '#') {
      *numbers++ = strtol(name + length, NULL, 10);
      length += strspn(name + length, "0123456789");
    } else if (*pattern != name[length++]) {
      return 0;
    }
  }
  return length;
}

static phrase fill(const char *pattern, const long *numbers, const char *part, const char *rest) {
  phrase name = {""};
  for (size_t plain; pattern[plain = strcspn(pattern, "#+*")]; pattern += plain + 1) {
    phrase word = pattern[plain] == '*' ? spell("%s", part)
                                        : spell("%ld", *numbers++ + (pattern[plain] == '+'));
    name = spell("%s%.*s%s", name.text, (int)plain, pattern, word.text);
  }
  return spell("%s%s%s", name.text, pattern, rest);
}

/* What the file calls one of the network's tensors. */
static phrase translate(const weights *from, const char *name, const char *part) {
  for (const alias *each = from->aliases; (*each)[from->source]; each++) {
    long numbers[MOST_NUMBERS] = {0};
    size_t length = match((*each)[TENTER], name, numbers);
    if (length) return fill((*each)[from->source], numbers, part, name + length);
  }
  return spell("%s", name);
}

static bool holds(const weights *from, const char *name) {
  return tn_check(tn_module_find(from->file, name)) == TN_OK;
}

weights open_weights(tn_context *context, const network *net, const char *path) {
  weights found = {path, tn_checkpoint_read(context, path), .aliases = net->family->aliases};
  if (!found.file) quit(FAILED, "%s", tn_error_message(context));
  phrase first = spell("%sweight", found.aliases[0][TENTER]);
  while (!holds(&found, translate(&found, first.text, "").text)) {
    if (++found.source < SOURCES) continue;
    quit(FAILED, "%s: these are not the weights of a %s from timm, torchvision or transformers",
         path, net->plan.name);
  }
  tn_tensor *head = tn_module_find(found.file, translate(&found, "head.weight", "").text);
  if (tn_dim(head, 0) > 0) found.classes = (int)tn_dim(head, 0);
  return found;
}

/* `unused` has the file's names as its keys, and loses this one. */
static tn_tensor *take(const weights *from, const char *name, json_t *unused) {
  if (!holds(from, name)) quit(FAILED, "%s: the tensor \"%s\" is missing", from->path, name);
  json_object_del(unused, name);
  return tn_module_find(from->file, name);
}

static phrase describe_shape(const tn_tensor *tensor) {
  phrase lengths = {""};
  for (int axis = 0; axis < tn_rank(tensor); axis++) {
    lengths = spell("%s%s%lld", lengths.text, axis ? ", " : "", (long long)tn_dim(tensor, axis));
  }
  return lengths;
}

static void assign(const network *net, tn_tensor *variable, const weights *from, json_t *unused) {
  const char *own_name = tn_module_name_of(net->root, variable);
  phrase name = translate(from, own_name, "query"), keys = translate(from, own_name, "key");
  if (strstr(own_name, "num_batches_tracked") && !holds(from, name.text)) return;
  tn_tensor *value = take(from, name.text, unused);
  if (strcmp(name.text, keys.text) != 0) {
    tn_tensor *key = take(from, keys.text, unused);
    value = tn_concat(
        TN_LIST(value, key, take(from, translate(from, own_name, "value").text, unused)), 0);
  }
  if (strcmp(describe_shape(value).text, describe_shape(variable).text) != 0) {
    quit(FAILED, "%s: the tensor \"%s\" gives [%s], where %s needs [%s]", from->path, name.text,
         describe_shape(value).text, net->plan.name, describe_shape(variable).text);
  }
  check(tn_context_of(variable), tn_assign(variable, tn_cast(value, tn_dtype_of(variable))));
}

void assign_weights(tn_context *context, const network *net, weights from, bool has_new_head) {
  json_t *unused = json_object();
  tn_list offered = tn_module_buffers(from.file);
  for (int n = 0; n < offered.count; n++) {
    const char *name = tn_module_name_of(from.file, offered.items[n]);
    if (strncmp(name, "tenter.", 7) != 0) json_object_set_new(unused, name, json_true());
  }
  const tn_list wanted[] = {tn_module_parameters(net->root), tn_module_buffers(net->root)};
  for (const tn_list *list = wanted; list < wanted + 2; list++) {
    for (int n = 0; n < list->count; n++) {
      const char *name = tn_module_name_of(net->root, list->items[n]);
      if (has_new_head && strncmp(name, "head.", 5) == 0) {
        json_object_del(unused, translate(&from, name, "").text);
      } else {
        assign(net, list->items[n], &from, unused);
      }
    }
  }
  if (json_object_size(unused)) {
    quit(FAILED, "%s: the tensor \"%s\" has no place in %s", from.path,
         json_object_iter_key(json_object_iter(unused)), net->plan.name);
  }
  json_decref(unused);
  tn_module_free(from.file);
  check(context, tn_evaluate(context, wanted[0]));
}
