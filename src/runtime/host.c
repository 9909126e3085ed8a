#include "runtime/host.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/text.h"

int64_t host_memory_bytes(bool with_swap) {
  struct sysinfo system;
  if (sysinfo(&system) != 0) return INT64_MAX;
  return (int64_t)((system.totalram + (with_swap ? system.totalswap : 0)) * system.mem_unit);
}

/* ---- Files */

contents read_contents(arena *memory, int file) {
  struct stat status;
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return (contents){0};
  contents whole = {arena_allocate(memory, (size_t)status.st_size + 1, 1), (size_t)status.st_size};
  for (size_t done = 0; done < whole.size_bytes;) {
    ssize_t count = pread(file, whole.bytes + done, whole.size_bytes - done, (off_t)done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return (contents){0};
    done += (size_t)count;
  }
  return whole;
}

bool write_fully(int file, const void *bytes, size_t size_bytes) {
  for (size_t done = 0; done < size_bytes;) {
    ssize_t count = write(file, (const char *)bytes + done, size_bytes - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += (size_t)count;
  }
  return true;
}

static void close_file(void *file) {
  if (*(int *)file >= 0) close(*(int *)file);
}

int open_in(arena *memory, const char *path, int flags) {
  int *file = NEW(memory, int);
  *file = -1;
  arena_defer(memory, close_file, file);
  *file = open(path, flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
  return *file;
}

static void remove_folder(void *path) {
  DIR *folder = opendir(path);
  if (!folder) return;
  for (const struct dirent *file; (file = readdir(folder));) {
    if (file->d_name[0] != '.') unlinkat(dirfd(folder), file->d_name, 0);
  }
  closedir(folder);
  rmdir(path);
}

const char *create_private_folder(arena *memory) {
  const char *parents[] = {getenv("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
  for (int i = 0; i < COUNT_OF(parents); i++) {
    if (!parents[i] || parents[i][0] != '/') continue;
    char *path = format_string(memory, "%s/tenter-XXXXXX", parents[i]);
    if (!mkdtemp(path)) continue;
    arena_defer(memory, remove_folder, path);
    return path;
  }
  raise_error(TN_ERROR_FILE,
              "cannot make a temporary folder (%s); set TMPDIR to a folder that can be written",
              strerror(errno));
}

bool is_file_for(const char *path, int mode) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, mode) == 0;
}

const char *find_in_folders(arena *memory, const char *folders, const char *name, int mode) {
  while (folders && *folders) {
    int length = (int)strcspn(folders, ":");
    const char *path = format_string(memory, "%.*s/%s", length, folders, name);
    if (length > 0 && is_file_for(path, mode)) return path;
    folders += length + (folders[length] == ':');
  }
  return NULL;
}

const char *first_lines(arena *memory, const char *output) {
  enum { MOST_LINES = 12, MOST_COLUMNS = 200 };
  text kept = {.memory = memory};
  for (int line = 0; line < MOST_LINES && *output; line++) {
    int length = (int)strcspn(output, "\n");
    text_print(&kept, "\n%.*s", (int)smaller(length, MOST_COLUMNS), output);
    output += length + (output[length] == '\n');
  }
  return text_string(&kept);
}
