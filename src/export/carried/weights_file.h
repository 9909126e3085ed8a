/* ---- The weights' file. It is a safetensors file, but only its notes and its length are read:
 * where the layout's digest is the right one, the places of the tensors are known. */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NOTES_BYTES = 512, LONGEST_NOTE = 128 };

/* Beside the library or the program that holds this code, or else in the current folder. */
static const char *usual_weights(char path[PATH_MAX]) {
  const char *name = Prefix_about.weights_file;
#ifdef IS_SHARED_LIBRARY
  Dl_info library;
  if (!dladdr(PROGRAMS, &library) || !realpath(library.dli_fname, path)) return name;
#else
  if (!realpath("/proc/self/exe", path)) return name;
#endif
  size_t folder_length = (size_t)(strrchr(path, '/') + 1 - path);
  if (folder_length + strlen(name) >= PATH_MAX) return name;
  strcpy(path + folder_length, name);
  return access(path, F_OK) != 0 && access(name, F_OK) == 0 ? name : path;
}

/* `key` is spelled as in the header, up to the value's opening quote. */
static const char *read_note(const char *notes, const char *key, char value[LONGEST_NOTE]) {
  const char *at = strstr(notes, key);
  at = at ? at + strlen(key) : "";
  int length = 0;
  for (; length < LONGEST_NOTE - 1 && *at >= ' ' && *at != '"'; at++) value[length++] = *at;
  value[length] = '\0';
  return value;
}

static tnx_status check_weights(Prefix_instance *self, const char *path, int file,
                                int64_t size_bytes) {
  char start[8 + NOTES_BYTES + 1] = "", value[LONGEST_NOTE];
  const char *notes = start + 8;
  if (pread(file, start, sizeof start - 1, 0) < 0) {
    return fail(self, TNX_ERROR_FILE, "%s: cannot read it: %s", path, strerror(errno));
  }
  long long format = strtoll(read_note(notes, "\"tenter_export\":\"", value), NULL, 10);
  if (format > TNX_FORMAT) {
    return fail(self, TNX_ERROR_UNSUPPORTED,
                "%s: these weights have format %lld, and this code reads format %lld", path, format,
                (long long)TNX_FORMAT);
  }
  bool is_ours = strcmp(read_note(notes, "\"layout\":\"", value), Prefix_about.layout) == 0;
  int64_t whole_bytes = WEIGHTS_START + Prefix_about.weight_bytes;
  if (is_ours ? size_bytes != whole_bytes : size_bytes < ALIGNMENT) {
    return fail(self, TNX_ERROR_FILE, "%s: the file is %s: it has %lld bytes, not %lld", path,
                size_bytes < whole_bytes ? "cut short" : "too long", (long long)size_bytes,
                (long long)whole_bytes);
  }
  if (format < 1) {
    return fail(self, TNX_ERROR_FILE, "%s: these are not the weights of a Tenter export", path);
  }
  if (is_ours) return TNX_OK;
  return fail(self, TNX_ERROR_FILE,
              "%s: these are the weights of another export (for %s); this one (for %s) has "
              "another layout",
              path, read_note(notes, "\"target\":\"", value), Prefix_about.target);
}

static tnx_status map_weights(Prefix_instance *self, const char *path, int file) {
  struct stat about;
  if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode)) {
    return fail(self, TNX_ERROR_FILE, "%s: it is not a regular file", path);
  }
  TRY(check_weights(self, path, file, about.st_size));
  char *bytes = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  if (bytes == MAP_FAILED) {
    return fail(self, TNX_ERROR_FILE, "%s: cannot map it: %s", path, strerror(errno));
  }
  self->file = (tnx_block){bytes, (size_t)about.st_size};
  self->weights = bytes + WEIGHTS_START;
  return TNX_OK;
}

static tnx_status find_weights(Prefix_instance *self, const char *path) {
  char usual[PATH_MAX];
  if (!path) path = usual_weights(usual);
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) {
    return fail(self, TNX_ERROR_FILE, "%s: cannot read the weights: %s", path, strerror(errno));
  }
  tnx_status status = map_weights(self, path, file);
  close(file);
  return status;
}

static void forget_weights(Prefix_instance *self) {
  if (self->file.bytes) munmap(self->file.bytes, self->file.size_bytes);
}
