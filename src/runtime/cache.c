/* An entry is the file KEY.tenter: the bytes, then a trailer that vouches for them. It is written
 * as KEY.tenter.XXXXXX and renamed. Its modification time is when it was last used. */
#include "runtime/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/host.h"

#define ENTRY_SUFFIX ".tenter"
#define DRAFT_SUFFIX ".XXXXXX"
enum { KEY_DIGITS = 32, FORMAT_VERSION = 1 };

typedef struct trailer {
  digest checksum; /* of the key and the bytes */
  uint64_t size_bytes;
  uint64_t version;
} trailer;

static trailer trailer_for(digest key, const void *bytes, size_t size_bytes) {
  return (trailer){digest_add(key, bytes, size_bytes), size_bytes, FORMAT_VERSION};
}

const char *cache_folder(arena *memory, const options *settings) {
  const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  if (settings->cache_dir && settings->cache_dir[0]) {
    return format_string(memory, "%s", settings->cache_dir);
  }
  if (caches && caches[0] == '/') return format_string(memory, "%s/tenter", caches);
  return home && home[0] ? format_string(memory, "%s/.cache/tenter", home) : NULL;
}

cache cache_open(arena *memory, const options *settings) {
  if (settings->cache_limit_mb <= 0 || !settings->kernel_cache) return (cache){0};
  int64_t limit_mb = smaller(settings->cache_limit_mb, INT64_MAX >> 20);
  return (cache){cache_folder(memory, settings), limit_mb << 20};
}

static char *entry_path(arena *memory, const cache *store, digest key) {
  return format_string(memory, "%s/%016" PRIx64 "%016" PRIx64 ENTRY_SUFFIX, store->folder, key.high,
                       key.low);
}

/* An entry is code that we will run, so another user's is not taken. */
static bool is_trusted(int file, const cache *store) {
  struct stat status;
  return fstat(file, &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0) &&
         status.st_size <= store->limit_bytes;
}

binary cache_find(arena *memory, const cache *store, digest key) {
  if (!store->folder) return (binary){0};
  const char *path = entry_path(memory, store, key);
  arena *scratch = arena_create_child(memory);
  int file = open_in(scratch, path, O_RDONLY | O_NONBLOCK);
  contents entry = is_trusted(file, store) ? read_contents(memory, file) : (contents){0};
  binary found = {0};
  if (entry.size_bytes >= sizeof(trailer)) {
    size_t size_bytes = entry.size_bytes - sizeof(trailer);
    trailer expected = trailer_for(key, entry.bytes, size_bytes);
    if (memcmp(entry.bytes + size_bytes, &expected, sizeof expected) == 0) {
      found = (binary){entry.bytes, size_bytes, .was_cached = true, .cache_path = path};
      futimens(file, NULL);
    }
  }
  arena_destroy(scratch);
  return found;
}

void create_folders_above(char *path) {
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, S_IRWXU);
    *slash = '/';
  }
}

const char *cache_put(arena *memory, const cache *store, digest key, const binary *code) {
  if (!store->folder) return NULL;
  const char *path = entry_path(memory, store, key);
  char *draft = format_string(memory, "%s" DRAFT_SUFFIX, path);
  create_folders_above(draft);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return NULL;
  trailer end = trailer_for(key, code->bytes, code->size_bytes);
  bool is_whole =
      write_fully(file, code->bytes, code->size_bytes) && write_fully(file, &end, sizeof end);
  if (close(file) == 0 && is_whole && rename(draft, path) == 0) return path;
  unlink(draft);
  return NULL;
}

/* ---- Upkeep. Drafts count as entries here, so that those of killed processes go in the end. */

typedef struct listed_entry {
  const char *path;
  int64_t size_bytes;
  struct timespec used;
} listed_entry;

typedef struct listing {
  LIST(listed_entry) entries;
  int64_t size_bytes;
} listing;

static bool is_entry_name(const char *name) {
  if (strspn(name, "0123456789abcdef") != KEY_DIGITS) return false;
  if (strncmp(name + KEY_DIGITS, ENTRY_SUFFIX, strlen(ENTRY_SUFFIX)) != 0) return false;
  const char *rest = name + KEY_DIGITS + strlen(ENTRY_SUFFIX);
  return rest[0] == '\0' || (rest[0] == '.' && strlen(rest) == strlen(DRAFT_SUFFIX));
}

static void close_folder(void *folder) {
  closedir(folder);
}

static listing list_entries(arena *memory, const char *path) {
  listing found = {0};
  DIR *folder = path ? opendir(path) : NULL;
  if (!folder) return found;
  arena_defer(memory, close_folder, folder);
  for (const struct dirent *file; (file = readdir(folder));) {
    struct stat status;
    if (!is_entry_name(file->d_name)) continue;
    if (fstatat(dirfd(folder), file->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    if (!S_ISREG(status.st_mode)) continue;
    PUSH(memory, found.entries,
         {format_string(memory, "%s/%s", path, file->d_name), status.st_size, status.st_mtim});
    found.size_bytes += status.st_size;
  }
  return found;
}

static int by_last_use(const void *left, const void *right) {
  struct timespec a = ((const listed_entry *)left)->used, b = ((const listed_entry *)right)->used;
  if (a.tv_sec != b.tv_sec) return a.tv_sec < b.tv_sec ? -1 : 1;
  return (a.tv_nsec > b.tv_nsec) - (a.tv_nsec < b.tv_nsec);
}

void cache_trim(arena *memory, const cache *store) {
  arena *scratch = arena_create_child(memory);
  listing held = list_entries(scratch, store->folder);
  if (held.entries.count > 0 && held.size_bytes > store->limit_bytes) {
    qsort(held.entries.items, (size_t)held.entries.count, sizeof(listed_entry), by_last_use);
    for (int i = 0; i < held.entries.count && held.size_bytes > store->limit_bytes; i++) {
      unlink(held.entries.items[i].path);
      held.size_bytes -= held.entries.items[i].size_bytes;
    }
  }
  arena_destroy(scratch);
}

cache_report cache_describe(arena *memory, const options *settings) {
  const char *folder = cache_folder(memory, settings);
  arena *scratch = arena_create_child(memory);
  listing held = list_entries(scratch, folder);
  arena_destroy(scratch);
  return (cache_report){folder, held.entries.count, held.size_bytes};
}

cache_report cache_clear(arena *memory, const options *settings) {
  cache_report deleted = {.folder = cache_folder(memory, settings)};
  arena *scratch = arena_create_child(memory);
  listing held = list_entries(scratch, deleted.folder);
  FOR_EACH (entry, held.entries) {
    if (unlink(entry->path) == 0) {
      deleted.entries++;
      deleted.size_bytes += entry->size_bytes;
    } else if (errno != ENOENT) {
      raise_error(TN_ERROR_FILE, "cannot delete %s: %s", entry->path, strerror(errno));
    }
  }
  arena_destroy(scratch);
  return deleted;
}
