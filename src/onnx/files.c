/* Opening: a model's file and its external data, and what to say when they are something else. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "onnx/model.h"

/* ---- Reading a file */

static tn_text text_of_wire(wire content) {
  return (tn_text){(const char *)content.at, content.length};
}

static wire read_file(onnx_reader *reader, const char *path) {
  tn_text content = load_file(reader->memory, path, NULL, reader->loading == WEIGHTS_MAPPED);
  PUSH(reader->memory, reader->model->files, path);
  return (wire){(const uint8_t *)content.bytes, content.size_bytes};
}

/* ---- Recognising other things */

static bool holds_at(wire content, size_t offset, const char *expected) {
  size_t length = strlen(expected);
  return content.length >= offset + length && memcmp(content.at + offset, expected, length) == 0;
}

static void refuse_other_format(wire content) {
  static const struct {
    size_t offset;
    const char *magic, *advice;
  } formats[] = {
      {0, "PK\x03\x04", "a zip archive or a PyTorch checkpoint; unpack it, or export it to ONNX"},
      {8, "{\"", "a safetensors file, which holds weights but no graph; export the model to ONNX"},
      {0, "\x80\x02", "a pickle or an old PyTorch checkpoint; export the model to ONNX"},
      {0, "\x80\x04", "a Python pickle; export the model to ONNX"},
      {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
      {0, "GGUF", "a GGUF file"},
      {0, "\x93NUMPY", "a NumPy array"},
      {0, "\x89HDF", "an HDF5 or Keras file; export the model to ONNX"},
      {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
      {4, "ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"},
      {0, "{", "JSON text"},
  };
  if (content.length == 0) raise_error(TN_ERROR_FILE, "is empty");
  refuse_failed_download(text_of_wire(content));
  for (int i = 0; i < COUNT_OF(formats); i++) {
    if (!holds_at(content, formats[i].offset, formats[i].magic)) continue;
    raise_error(TN_ERROR_FILE, "not an ONNX model: it is %s", formats[i].advice);
  }
}

/* ---- External data */

static bool leaves_folder(const char *location) {
  for (const char *part = location; *part; part += strcspn(part, "/")) {
    part += strspn(part, "/");
    if (strcspn(part, "/") == 2 && strncmp(part, "..", 2) == 0) return true;
  }
  return *location == '/';
}

static const char *beside(arena *memory, const char *path, const char *location) {
  const char *slash = strrchr(path, '/');
  return format_string(memory, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, location);
}

/* A cache of links keeps the data beside the link; a lone link to a model, beside its target. */
static const char *find_data_file(onnx_reader *reader, const char *location) {
  const char *near_name = beside(reader->memory, reader->path, location);
  char *target = access(near_name, F_OK) == 0 ? NULL : realpath(reader->path, NULL);
  if (!target) return near_name;
  arena_defer(reader->memory, free, target);
  const char *near_target = beside(reader->memory, target, location);
  return access(near_target, F_OK) == 0 ? near_target : near_name;
}

typedef struct file_request {
  onnx_reader *reader;
  const char *location;
  wire content;
} file_request;

static void load_data_file(void *state) {
  file_request *request = state;
  if (!request->reader->path) {
    raise_error(TN_ERROR_FILE, "a model in memory has no folder to look in; load it by its path");
  }
  if (leaves_folder(request->location)) {
    raise_error(TN_ERROR_FILE, "must be in the model's folder or below it");
  }
  request->content = read_file(request->reader, find_data_file(request->reader, request->location));
  refuse_failed_download(text_of_wire(request->content));
}

wire onnx_read_data_file(onnx_reader *reader, const char *location) {
  const void **place = table_place(&reader->data_files, location, strlen(location));
  if (!*place) {
    file_request request = {.reader = reader, .location = location};
    failure caught;
    if (attempt(load_data_file, &request, &caught) != TN_OK) {
      raise_within(&caught, "external data file %s", quoted_string(reader->memory, location));
    }
    *place = arena_copy(reader->memory, &request.content, sizeof request.content);
  }
  return *(const wire *)*place;
}

/* ---- Models */

static void parse_content(void *state) {
  file_request *request = state;
  onnx_parse(request->reader, request->content);
  onnx_complete_description(request->reader);
  onnx_link(request->reader->model, request->reader->memory);
}

static void load_model(void *state) {
  file_request *request = state;
  if (request->reader->path) request->content = read_file(request->reader, request->reader->path);
  failure caught;
  if (attempt(parse_content, request, &caught) == TN_OK) return;
  refuse_other_format(request->content);
  raise_again(&caught);
}

static const onnx_model *open_model(onnx_reader reader, wire content, const char *name) {
  reader.model = NEW(reader.memory, onnx_model);
  table empty = {.memory = reader.memory};
  reader.data_files = reader.types_named = reader.model->functions = reader.model->operators =
      empty;
  failure caught;
  if (attempt(load_model, &(file_request){.reader = &reader, .content = content}, &caught) !=
      TN_OK) {
    raise_within(&caught, "%s", name);
  }
  return reader.model;
}

const onnx_model *onnx_open(arena *memory, const char *path, weight_loading loading) {
  onnx_reader reader = {
      .memory = memory, .path = format_string(memory, "%s", path), .loading = loading};
  return open_model(reader, (wire){0}, path);
}

const onnx_model *onnx_open_memory(arena *memory, const void *bytes, size_t size_bytes,
                                   const char *name) {
  wire content = {arena_copy(memory, bytes, size_bytes), size_bytes};
  return open_model((onnx_reader){.memory = memory, .loading = WEIGHTS_COPIED}, content, name);
}

onnx_names onnx_files(const onnx_model *model) {
  return model->files;
}
