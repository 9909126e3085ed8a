/* From flags to a network. */
#include "network.h"

enum { FAMILIES = 3, IMAGENET_CLASSES = 1000 };
static const family *const families[FAMILIES] = {&resnets, &vits, &efficientnets};

static bool is_chosen(const family *kin, const design *plan, const char *name, const char *size) {
  if (name && !equals(name, kin->name)) return equals(name, plan->name);
  if (equals(size, "large")) return equals(plan->size, kin->large_size);
  return equals(plan->size, size ? size : kin->usual_size);
}

bool choose_design(network *net, const char *name, const char *size) {
  for (int n = 0; n < FAMILIES; n++) {
    for (const design *plan = families[n]->designs; plan->name; plan++) {
      if (!is_chosen(families[n], plan, name, size)) continue;
      net->family = families[n];
      net->plan = *plan;
      return true;
    }
  }
  return false;
}

static _Noreturn void refuse_design(const settings *run) {
  phrase known = {""};
  for (int n = 0; n < FAMILIES; n++) {
    known = spell("%s%s %s in sizes", known.text, n ? ";" : "", families[n]->name);
    for (const design *plan = families[n]->designs; plan->name; plan++) {
      known = spell("%s %s", known.text, plan->size);
    }
  }
  quit(MISUSED, "there is no model \"%s%s%s\", only%s", run->model ? run->model : "",
       run->model && run->size ? " " : "", run->size ? run->size : "", known.text);
}

static json_t *list_labels(int classes, char *const *labels) {
  json_t *list = json_array();
  for (int n = 0; labels && n < classes; n++) {
    if (json_array_append_new(list, json_string(labels[n])) != 0) {
      quit(FAILED, "the name of the class \"%s\" is not UTF-8", labels[n]);
    }
  }
  return list;
}

static weights find_and_open(tn_context *context, network *net, const char *name, phrase *path) {
  if (equals(name, "pretrained")) name = net->plan.repository;
  if (!name)
    quit(MISUSED, "%s has no pretrained weights; give --weights a file or seeded", net->plan.name);
  *path = find_weights(name);
  read_config(net, path->text);
  weights found = open_weights(context, net, path->text);
  if (found.source == TORCHVISION && net->plan.torchvision_epsilon > 0) {
    net->plan.epsilon = net->plan.torchvision_epsilon;
  }
  net->classes = found.classes;
  return found;
}

network open_network(tn_context *context, const settings *run, int classes, char *const *labels) {
  network net = {.root = create_root(context, run),
                 .frame.crop = 0.875,
                 .mean = {0.485F, 0.456F, 0.406F},
                 .deviation = {0.229F, 0.224F, 0.225F},
                 .classes = IMAGENET_CLASSES};
  if (!choose_design(&net, run->model, run->size)) refuse_design(run);
  phrase path;
  weights found = run->weights ? find_and_open(context, &net, run->weights, &path) : (weights){0};
  net.frame.side = net.plan.side = run->side ? run->side : net.plan.side;

  json_t *wanted = list_labels(classes, labels);
  bool has_new_head = classes && !(classes == net.classes && json_equal(wanted, net.labels));
  if (has_new_head) {
    json_decref(net.labels);
    net.labels = json_incref(wanted);
    net.classes = classes;
  }
  json_decref(wanted);

  tn_scope_begin(context);
  int features = net.family->build(net.root, &net.plan);
  tn_nn_linear(net.root, "head", features, net.classes, (tn_linear_layer){0});
  check(context, tn_module_check(net.root));
  if (found.file) assign_weights(context, &net, found, has_new_head);
  tn_scope_end(context);
  return net;
}

void freeze_network(tn_context *context, network *net) {
  tn_module *frozen = tn_module_freeze(net->root);
  if (!frozen) quit(FAILED, "%s", tn_error_message(context));
  tn_module_free(net->root);
  net->root = frozen;
}

void free_network(network net) {
  tn_module_free(net.root);
  json_decref(net.labels);
  json_decref(net.config);
}

tn_tensor *predict(const network *net, tn_tensor *pictures, tn_mode mode) {
  tn_context *context = tn_context_of(pictures);
  const int64_t colours[] = {3};
  tn_tensor *mean = tn_from_array(context, &(tn_array){TN_F32, 1, colours, net->mean});
  tn_tensor *deviation = tn_from_array(context, &(tn_array){TN_F32, 1, colours, net->deviation});
  tn_tensor *x = tn_divide(tn_subtract(tn_times(pictures, 1.0 / 255), mean), deviation);
  x = tn_permute(x, TN_AXES(0, 3, 1, 2));
  int side = net->frame.side;
  if (tn_dim(x, 2) != side)
    x = tn_resize(x, (tn_resize_options){TN_SHAPE(side, side), .method = TN_LINEAR});
  return tn_cast(tn_forward(net->root, x, mode), TN_F32);
}
