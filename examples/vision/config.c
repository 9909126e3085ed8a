/* The folder of a model, as the Hugging Face hub has it: model.safetensors, config.json, and from
 * transformers also preprocessor_config.json. */
#include <libgen.h>
#include <sys/stat.h>

#include "network.h"

enum { FORMAT_VERSION = 1, PILLOW_BILINEAR = 2 };

/* ---- Finding it */

static phrase hub_cache(void) {
  static const char *const places[][2] = {{"HF_HUB_CACHE", ""},
                                          {"HF_HOME", "/hub"},
                                          {"XDG_CACHE_HOME", "/huggingface/hub"},
                                          {"HOME", "/.cache/huggingface/hub"}};
  for (int n = 0; n < 4; n++) {
    const char *start = getenv(places[n][0]);
    if (start && *start) return spell("%s%s", start, places[n][1]);
  }
  return spell(".");
}

/* Where the hub's clients put a file of OWNER/NAME. */
static phrase downloaded(const char *repository, const char *name) {
  int owner = (int)strcspn(repository, "/");
  phrase folder =
      spell("%s/models--%.*s--%s", hub_cache().text, owner, repository, repository + owner + 1);
  char revision[64] = "";
  FILE *file = fopen(spell("%s/refs/main", folder.text).text, "r");
  if (file && fscanf(file, "%63[0-9a-f]", revision) != 1) *revision = 0;
  if (file) fclose(file);
  return spell("%s/snapshots/%s/%s", folder.text, revision, name);
}

phrase find_weights(const char *name) {
  struct stat about;
  if (stat(name, &about) == 0)
    return spell("%s%s", name, S_ISDIR(about.st_mode) ? "/model.safetensors" : "");
  const char *slash = strchr(name, '/');
  if (!slash || slash != strrchr(name, '/') || !isalnum((unsigned char)*name) ||
      strstr(name, ".safetensors")) {
    quit(FAILED, "%s: %s", name, strerror(errno));
  }
  phrase path = downloaded(name, "model.safetensors");
  if (access(path.text, F_OK) == 0 && access(downloaded(name, "config.json").text, F_OK) == 0)
    return path;
  quit(FAILED,
       "%s is neither a folder nor downloaded; run: hf download %s --include '*.json' "
       "--include model.safetensors",
       name, name);
}

/* ---- Reading JSON */

/* NULL if there is no such file. */
static json_t *read_json(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file && errno == ENOENT) return NULL;
  if (!file) quit(FAILED, "%s: %s", path, strerror(errno));
  char mark[3];
  if (fread(mark, 1, 3, file) != 3 || memcmp(mark, "\xef\xbb\xbf", 3) != 0) rewind(file);
  json_error_t error;
  json_t *object = json_loadf(file, 0, &error);
  fclose(file);
  if (!object) quit(FAILED, "%s:%d: %s", path, error.line, error.text);
  return object;
}

static const char *text_at(const json_t *object, const char *key) {
  return json_string_value(json_object_get(object, key));
}

static double number_of(const json_t *value, const char *key, double otherwise, double most) {
  double number = json_number_value(value);
  if (!value || json_is_null(value)) return otherwise;
  if (number > 0 && number <= most) return number;
  quit(FAILED, "in the model's configuration, \"%s\" must be above 0 and at most %g", key, most);
}

static double number_at(const json_t *object, const char *key, double otherwise, double most) {
  return number_of(json_object_get(object, key), key, otherwise, most);
}

static int count_of(const json_t *value, const char *key, int otherwise) {
  enum { MOST = 8192 };
  return (int)ceil(number_of(value, key, otherwise, MOST));
}

static int count_at(const json_t *object, const char *key, int otherwise) {
  return count_of(json_object_get(object, key), key, otherwise);
}

static void read_colours(const json_t *object, const char *key, float *colours) {
  const json_t *value = json_object_get(object, key);
  for (size_t n = 0; n < 3; n++) {
    const json_t *number = json_is_array(value) ? json_array_get(value, n) : value;
    if (json_is_number(number)) colours[n] = (float)json_number_value(number);
  }
}

/* ---- What transformers writes. Shapes that are wrong here are caught against the weights. */

static void read_transformers_design(network *net, const json_t *config, const char *path) {
  design *plan = &net->plan;
  bool is_vit = net->family == &vits;
  const char *activation = text_at(config, "hidden_act");
  if (activation && !equals(activation, is_vit ? "gelu" : "relu")) {
    quit(FAILED, "%s: the activation \"%s\" is not supported", path, activation);
  }
  for (int n = 0; n < 2; n++) {
    const char *key = n ? "downsample_in_first_stage" : "downsample_in_bottleneck";
    if (json_is_true(json_object_get(config, key)))
      quit(FAILED, "%s: %s is not supported", path, key);
  }
  plan->name = net->family->name;
  plan->width = count_at(config, is_vit ? "hidden_size" : "embedding_size", plan->width);
  if (is_vit) {
    plan->depths[0] = count_at(config, "num_hidden_layers", plan->depths[0]);
    plan->expansion = count_at(config, "intermediate_size", 4 * plan->width) / plan->width;
    plan->heads = count_at(config, "num_attention_heads", plan->heads);
    plan->patch = count_at(config, "patch_size", plan->patch);
    plan->side = count_at(config, "image_size", plan->side);
    plan->epsilon = number_at(config, "layer_norm_eps", 1e-12, 1);
    return;
  }
  plan->expansion = equals(text_at(config, "layer_type"), "basic") ? 1 : 4;
  for (size_t n = 0; n < 4; n++) {
    const json_t *depth = json_array_get(json_object_get(config, "depths"), n);
    plan->depths[n] = count_of(depth, "depths", plan->depths[n]);
  }
}

/* A ViT's pictures are squeezed, and so are a ResNet's from 384 pixels up. */
static void read_transformers_preparation(network *net, const json_t *notes) {
  bool is_vit = net->family == &vits;
  const json_t *size = json_object_get(notes, "size");
  if (json_is_object(size)) size = json_object_get(size, is_vit ? "height" : "shortest_edge");
  net->plan.side = count_of(size, "size", net->plan.side);
  net->frame.crop = is_vit || net->plan.side >= 384 ? 0 : number_at(notes, "crop_pct", 0.875, 1);
  const json_t *method = json_object_get(notes, "resample");
  net->frame.is_bilinear = method ? json_integer_value(method) == PILLOW_BILINEAR : is_vit;
  net->frame.floors_start = true;
  for (int n = 0; is_vit && n < 3; n++) net->mean[n] = net->deviation[n] = 0.5F;
  read_colours(notes, "image_mean", net->mean);
  read_colours(notes, "image_std", net->deviation);
}

/* ---- What timm writes, and save_network too */

static void read_timm_preparation(network *net, const json_t *notes) {
  const json_t *side = json_array_get(json_object_get(notes, "input_size"), 1);
  net->plan.side = count_of(side, "input_size", net->plan.side);
  bool is_squeezed = equals(text_at(notes, "crop_mode"), "squash");
  net->frame.crop = number_at(notes, "crop_pct", 0.875, 1) * !is_squeezed;
  net->frame.is_bilinear = equals(text_at(notes, "interpolation"), "bilinear");
  net->frame.floors_start = json_is_true(json_object_get(notes, "floors_start"));
  net->plan.epsilon = number_at(notes, "epsilon", net->plan.epsilon, 1);
  read_colours(notes, "mean", net->mean);
  read_colours(notes, "std", net->deviation);
}

/* ---- Labels */

static json_t *labels_in(const json_t *config) {
  json_t *listed = json_object_get(config, "label_names");
  if (json_is_array(listed)) return json_incref(listed);
  const json_t *numbered = json_object_get(config, "id2label");
  listed = numbered ? json_array() : NULL;
  for (size_t n = 0; n < json_object_size(numbered); n++) {
    json_t *label = json_object_get(numbered, spell("%zu", n).text);
    json_array_append(listed, label ? label : json_null());
  }
  return listed;
}

static json_t *lines_of(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) quit(FAILED, "%s: %s", path, strerror(errno));
  json_t *lines = json_array();
  for (phrase line; fgets(line.text, sizeof line.text, file);) {
    const char *start = line.text + (strncmp(line.text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    size_t length = strcspn(start, "\r\n");
    if (length) json_array_append_new(lines, json_stringn_nocheck(start, length));
  }
  fclose(file);
  return lines;
}

void read_labels(network *net, const char *path) {
  json_t *config = equals(strrchr(path, '.'), ".json") ? read_json(path) : NULL;
  json_decref(net->labels);
  net->labels = config ? labels_in(config) : lines_of(path);
  json_decref(config);
  size_t count = json_array_size(net->labels);
  if (count != (size_t)net->classes)
    quit(FAILED, "%s: it has %zu labels, for %d classes", path, count, net->classes);
}

/* timm and torchvision keep them in their code. */
void borrow_imagenet_labels(network *net) {
  static const char *const lenders[] = {"microsoft/resnet-50", "google/vit-base-patch16-224"};
  for (int n = 0; n < 2 && !net->labels && net->classes == 1000; n++) {
    phrase path = downloaded(lenders[n], "config.json");
    if (access(path.text, R_OK) == 0) read_labels(net, path.text);
  }
}

/* ---- The whole */

void read_config(network *net, const char *weights) {
  phrase copy = spell("%s", weights);
  const char *folder = dirname(copy.text);
  phrase path = spell("%s/config.json", folder);
  const json_t *config = net->config = read_json(path.text);
  const char *type = text_at(config, "model_type"), *name = text_at(config, "architecture");
  if (!type && !name) return;
  if (count_at(config, "tenter_version", 1) > FORMAT_VERSION) {
    quit(FAILED, "%s: a newer Tenter wrote it", path.text);
  }
  if (!choose_design(net, name ? name : type, NULL) || (!name && net->family == &efficientnets)) {
    quit(FAILED,
         "%s: the architecture \"%s\" is not supported; there are ResNet and ViT from timm "
         "or transformers, and EfficientNet from timm",
         path.text, name ? name : type);
  }
  if (!name) {
    read_transformers_design(net, config, path.text);
    json_t *notes = read_json(spell("%s/preprocessor_config.json", folder).text);
    read_transformers_preparation(net, notes);
    json_decref(notes);
  }
  const json_t *notes = json_object_get(config, "pretrained_cfg");
  if (notes) read_timm_preparation(net, notes);
  net->labels = labels_in(config);
}

static json_t *describe_preparation(const network *net) {
  const float *mean = net->mean, *deviation = net->deviation;
  framing frame = net->frame;
  return json_pack("{s[iii] ss sf ss sb s[fff] s[fff] so*}", "input_size", 3, frame.side,
                   frame.side, "crop_mode", frame.crop > 0 ? "center" : "squash", "crop_pct",
                   frame.crop > 0 ? frame.crop : 1, "interpolation",
                   frame.is_bilinear ? "bilinear" : "bicubic", "floors_start", frame.floors_start,
                   "mean", mean[0], mean[1], mean[2], "std", deviation[0], deviation[1],
                   deviation[2], "epsilon",
                   net->plan.epsilon > 0 ? json_real(net->plan.epsilon) : NULL);
}

void save_network(tn_context *context, const network *net, const char *folder) {
  json_t *config = text_at(net->config, "model_type")
                       ? json_copy(net->config)
                       : json_pack("{ss}", "architecture", net->plan.name);
  json_object_del(config, "id2label");
  json_object_del(config, "label2id");
  json_object_set_new(config, "tenter_version", json_integer(FORMAT_VERSION));
  json_object_set_new(config, "pretrained_cfg", describe_preparation(net));
  json_object_set(config, "label_names", net->labels);
  phrase draft = spell("%s/config.json.new", folder), path = spell("%s/config.json", folder);
  if (json_dump_file(config, draft.text, JSON_INDENT(2) | JSON_REAL_PRECISION(9)) != 0) {
    quit(FAILED, "%s: cannot write it: %s", draft.text, strerror(errno));
  }
  save(context, spell("%s/model.safetensors", folder).text, (tn_checkpoint){.module = net->root});
  if (rename(draft.text, path.text) != 0) quit(FAILED, "%s: %s", path.text, strerror(errno));
  json_decref(config);
}
