#include "formats/arrays.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/npy.h"

typedef struct errand {
  arena *memory;
  array_file *file;
  int place;
  tn_array array;
} errand;

static void close_stream(void *stream) {
  fclose(stream);
}

static void list_archive(const errand *job, FILE *stream, size_t size_bytes) {
  static const char suffix[] = ".npy";
  array_file *file = job->file;
  void *bytes = arena_allocate(job->memory, size_bytes, 1);
  rewind(stream);
  file->members = zip_list(job->memory, bytes, fread(bytes, 1, size_bytes, stream));
  FOR_EACH (member, file->members) {
    int length = (int)strlen(member->name) - (int)strlen(suffix);
    if (length < 0 || strcmp(member->name + length, suffix) != 0) {
      raise_error(TN_ERROR_FILE, "this archive holds %s, so it is not one that numpy.savez wrote",
                  quoted_string(job->memory, member->name));
    }
    PUSH(job->memory, file->names, format_string(job->memory, "%.*s", length, member->name));
  }
}

/* What is not plainly another kind, a pipe for one, is left to the reader of .npy. */
static void list_arrays(void *state) {
  const errand *job = state;
  array_file *file = job->file;
  struct stat about;
  char start[9] = {0};
  if (stat(file->path, &about) == 0 && S_ISREG(about.st_mode)) {
    FILE *stream = fopen(file->path, "rbe");
    if (!stream) raise_error(TN_ERROR_FILE, "cannot open it: %s", strerror(errno));
    arena_defer(job->memory, close_stream, stream);
    if (fread(start, 1, sizeof start, stream) > 4 && memcmp(start, "PK\3\4", 4) == 0) {
      list_archive(job, stream, (size_t)about.st_size);
      return;
    }
  }
  if (start[7] != 0 || start[6] != 0 || start[8] != '{') {
    PUSH(job->memory, file->names, "");
    return;
  }
  file->tensors = safetensors_open(job->memory, file->path);
  FOR_EACH (entry, file->tensors->entries) PUSH(job->memory, file->names, entry->name);
}

const array_file *array_file_open(arena *memory, const char *path) {
  errand job = {memory, .file = NEW(memory, array_file)};
  job.file->path = path;
  failure caught;
  if (attempt(list_arrays, &job, &caught) != TN_OK) raise_within(&caught, "%s", path);
  return job.file;
}

int array_file_find(const array_file *file, const char *name) {
  for (int place = 0; place < file->names.count; place++) {
    if (strcmp(file->names.items[place], name) == 0) return place;
  }
  return -1;
}

static void read_named_array(void *state) {
  errand *job = state;
  const safetensors *tensors = job->file->tensors;
  if (tensors) {
    job->array = safetensors_read(job->memory, tensors, &tensors->entries.items[job->place]);
    return;
  }
  const zip_member *member = &job->file->members.items[job->place];
  arena *scratch = arena_create_child(job->memory);
  job->array = npy_parse(job->memory, zip_extract(scratch, member), member->size_bytes);
  arena_destroy(scratch);
}

tn_array array_file_read(arena *memory, const array_file *file, int place) {
  if (!file->tensors && !file->members.count) return npy_read(memory, file->path);
  errand job = {memory, (array_file *)file, .place = place};
  failure caught;
  if (attempt(read_named_array, &job, &caught) == TN_OK) return job.array;
  raise_within(&caught, "%s: array %s", file->path,
               quoted_string(memory, file->names.items[place]));
}
