#include "base/files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"

static _Noreturn void refuse(const char *name, tn_status status, const char *reason) {
  raise_error(status, "%s%s%s", name ? name : "", name ? ": " : "", reason);
}

static _Noreturn void raise_system_error(const char *name) {
  char buffer[128];
  int code = errno;
  refuse(name, code == ENOMEM ? TN_ERROR_MEMORY : TN_ERROR_FILE,
         strerror_r(code, buffer, sizeof buffer));
}

static void close_descriptor(void *descriptor) {
  close(*(int *)descriptor);
}

static void unmap(void *mapping) {
  const tn_text *content = mapping;
  munmap((void *)content->bytes, content->size_bytes);
}

static tn_text copy_content(arena *memory, int descriptor, size_t size_bytes, const char *name) {
  char *bytes = NEW_ARRAY(memory, char, size_bytes);
  size_t filled = 0;
  while (filled < size_bytes) {
    ssize_t count = read(descriptor, bytes + filled, size_bytes - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) raise_system_error(name);
    filled += (size_t)larger(count, 0);
  }
  return (tn_text){bytes, filled};
}

static tn_text map_content(arena *memory, int descriptor, size_t size_bytes, const char *name) {
  tn_text *content = NEW(memory, tn_text);
  *content = (tn_text){mmap(NULL, size_bytes, PROT_READ, MAP_PRIVATE, descriptor, 0), size_bytes};
  if (content->bytes == MAP_FAILED) raise_system_error(name);
  arena_defer(memory, unmap, content);
  return *content;
}

tn_text load_file(arena *memory, const char *path, const char *name, bool maps) {
  arena *while_open = arena_create_child(memory);
  int *descriptor = NEW(while_open, int);
  *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hang us */
  if (*descriptor < 0) raise_system_error(name);
  arena_defer(while_open, close_descriptor, descriptor);
  struct stat about;
  if (fstat(*descriptor, &about) != 0) raise_system_error(name);
  if (S_ISDIR(about.st_mode)) refuse(name, TN_ERROR_FILE, "is a directory, not a file");
  if (!S_ISREG(about.st_mode)) refuse(name, TN_ERROR_FILE, "is not a regular file");
  tn_text content = (maps && about.st_size > 0 ? map_content : copy_content)(
      memory, *descriptor, (size_t)about.st_size, name);
  arena_destroy(while_open);
  return content;
}

void refuse_failed_download(tn_text content) {
  static const char pointer[] = "version https://git-lfs";
  char start[64] = {0};
  memcpy(start, content.bytes, (size_t)smaller((int64_t)content.size_bytes, sizeof start - 1));
  if (strncmp(start, pointer, strlen(pointer)) == 0) {
    raise_error(TN_ERROR_FILE, "is a Git LFS pointer; fetch the real file with `git lfs pull`");
  }
  const char *text = start + strspn(start, " \t\r\n\xef\xbb\xbf");
  if (strncasecmp(text, "<!doctype html", 14) == 0 || strncasecmp(text, "<html", 5) == 0) {
    raise_error(TN_ERROR_FILE, "is an HTML page; download the raw file, not the page about it");
  }
}
