#include "export/publish.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/integer.h"
#include "base/text.h"
#include "runtime/host.h"

enum { MARK_WITHIN_BYTES = 256 };

void add_text_file(arena *memory, file_list *files, const char *name, const char *content) {
  file_piece whole = {content, strlen(content)};
  PUSH(memory, *files, (new_file){name, arena_copy(memory, &whole, sizeof whole), 1});
}

const char *name_part(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

const char *path_within(arena *memory, const char *folder, const char *name) {
  return format_string(memory, "%s%s%s", folder, *name_part(folder) ? "/" : "", name);
}

const char *folder_part(arena *memory, const char *path) {
  int length = (int)(name_part(path) - path);
  return length ? format_string(memory, "%.*s", length, path) : ".";
}

static const char *library_ending(const char *name) {
  for (const char *at = name; (at = strstr(at, ".so")); at++) {
    const char *version = at + strlen(".so");
    if (!*version || (*version == '.' && !version[strspn(version, ".0123456789")])) return at;
  }
  return NULL;
}

bool is_library_name(const char *name) {
  return library_ending(name);
}

const char *stem_of(arena *memory, const char *name) {
  const char *ending = is_library_name(name) ? library_ending(name) : strrchr(name, '.');
  return ending ? format_string(memory, "%.*s", (int)(ending - name), name) : name;
}

const char *weights_name(arena *memory, const char *stem) {
  return format_string(memory, "%s.weights.safetensors", stem);
}

static void unmap(void *object) {
  const file_piece *file = object;
  munmap((void *)file->bytes, file->size_bytes);
}

file_piece map_whole_file(arena *memory, const char *path) {
  struct stat about;
  int descriptor = open_in(memory, path, O_RDONLY | O_NONBLOCK);
  if (fstat(descriptor, &about) != 0 || !S_ISREG(about.st_mode)) return (file_piece){0};
  file_piece *file = NEW(memory, file_piece);
  *file = (file_piece){mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0),
                       (size_t)about.st_size};
  if (file->bytes == MAP_FAILED) return (file_piece){0};
  arena_defer(memory, unmap, file);
  return *file;
}

bool is_exported_library(file_piece file) {
  return file.bytes && file.size_bytes > SELFMAG && memcmp(file.bytes, ELFMAG, SELFMAG) == 0 &&
         memmem(file.bytes, file.size_bytes, EXPORT_SYMBOL, sizeof EXPORT_SYMBOL);
}

/* What is not a regular file is refused later, and an empty one has nothing to lose. */
static void check_replaceable(arena *scratch, const char *path) {
  struct stat about;
  if (stat(path, &about) != 0 || !S_ISREG(about.st_mode) || about.st_size == 0) return;
  file_piece old = map_whole_file(scratch, path);
  size_t start_bytes = (size_t)smaller((int64_t)old.size_bytes, MARK_WITHIN_BYTES);
  if (old.bytes && memmem(old.bytes, start_bytes, EXPORT_MARK, strlen(EXPORT_MARK))) return;
  if (is_exported_library(old)) return;
  raise_error(TN_ERROR_FILE,
              "%s is in the way, and no export wrote it; remove it, or export "
              "to another place",
              path);
}

/* Only an empty folder can go, so one that got its files stays. */
static void remove_if_empty(void *path) {
  rmdir(path);
}

static void create_folders(arena *memory, const char *path) {
  for (const char *end = path; *end;) {
    end = strchrnul(end + 1, '/');
    char *above = format_string(memory, "%.*s", (int)(end - path), path), reason[128];
    struct stat about;
    if (stat(above, &about) == 0 && S_ISDIR(about.st_mode)) continue;
    if (mkdir(above, 0777) != 0) {
      raise_error(TN_ERROR_FILE, "%s: cannot create the folder: %s", above,
                  strerror_r(errno, reason, sizeof reason));
    }
    arena_defer(memory, remove_if_empty, above);
  }
}

void publish_files(arena *scratch, const char *folder, file_list files) {
  new_file *placed = NEW_ARRAY(scratch, new_file, files.count);
  for (int n = 0; n < files.count; n++) {
    placed[n] = files.items[n];
    placed[n].path = path_within(scratch, folder, placed[n].path);
    check_replaceable(scratch, placed[n].path);
    for (int earlier = 0; earlier < n; earlier++) {
      if (strcmp(placed[earlier].path, placed[n].path) != 0) continue;
      raise_error(TN_ERROR_ARGUMENT, "two of the export's files would be %s; choose another name",
                  placed[n].path);
    }
  }
  create_folders(scratch, folder);
  replace_files(scratch, placed, files.count);
}
