#include "formats/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

enum { NAMING_TRIES = 1000 };

/* The new content, until it takes the path. */
typedef struct draft {
  int descriptor;
  const char *name; /* NULL while it has none */
} draft;

static void check(bool succeeded) {
  char buffer[128];
  if (succeeded) return;
  raise_error(TN_ERROR_FILE, "cannot write it: %s", strerror_r(errno, buffer, sizeof buffer));
}

static void discard(void *object) {
  const draft *file = object;
  if (file->descriptor >= 0) close(file->descriptor);
  if (file->name) unlink(file->name);
}

static const char *through_links(arena *memory, const char *path) {
  char *target = realpath(path, NULL);
  if (!target) return path;
  arena_defer(memory, free, target);
  return target;
}

static const char *folder_of(arena *memory, const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? format_string(memory, "%.*s", (int)(slash + 1 - path), path) : ".";
}

static const char *handle_of(arena *memory, int descriptor) {
  return format_string(memory, "/proc/self/fd/%d", descriptor);
}

/* Gives the draft an unused name in `folder`, and creates it if it is not yet open. */
static void name_draft(arena *memory, draft *file, const char *folder) {
  for (int n = 0; !file->name; n++) {
    const char *name = format_string(memory, "%s/.tenter-%d-%d.part", folder, (int)getpid(), n);
    int result = 0;
    if (file->descriptor >= 0) {
      const char *handle = handle_of(memory, file->descriptor);
      result = linkat(AT_FDCWD, handle, AT_FDCWD, name, AT_SYMLINK_FOLLOW);
    } else {
      result = file->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    }
    check(result >= 0 || (errno == EEXIST && n < NAMING_TRIES));
    if (result >= 0) file->name = name;
  }
}

/* Where the system allows, the draft has no name until it is whole, so a kill leaves no litter. */
static draft *open_draft(arena *memory, const char *folder) {
  draft *file = NEW(memory, draft);
  file->descriptor = -1;
  arena_defer(memory, discard, file);
  if (access("/proc/self/fd", X_OK) == 0) {
    file->descriptor = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  }
  if (file->descriptor < 0) name_draft(memory, file, folder);
  return file;
}

static void write_piece(int descriptor, file_piece piece) {
  for (size_t done = 0; done < piece.size_bytes;) {
    ssize_t count = write(descriptor, (const char *)piece.bytes + done, piece.size_bytes - done);
    check(count >= 0 || errno == EINTR);
    if (count > 0) done += (size_t)count;
  }
}

/* Makes the rename last. Some file systems cannot, and the file is in place by now in any case. */
static void sync_folder(const char *folder) {
  int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

typedef struct replacement {
  arena *memory;
  new_file wanted;
  const char *path, *folder; /* once links are followed */
  draft *file;
} replacement;

static void write_draft(void *state) {
  replacement *job = state;
  job->path = through_links(job->memory, job->wanted.path);
  struct stat old;
  bool exists = stat(job->path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    raise_error(TN_ERROR_FILE, "cannot write it: it is not a regular file");
  }
  job->folder = folder_of(job->memory, job->path);
  job->file = open_draft(job->memory, job->folder);
  int descriptor = job->file->descriptor;
  if (exists) fchmod(descriptor, old.st_mode & 0777); /* not every file system has modes */
  for (int n = 0; n < job->wanted.piece_count; n++) write_piece(descriptor, job->wanted.pieces[n]);
  check(fsync(descriptor) == 0);
}

static void give_name(void *state) {
  const replacement *job = state;
  name_draft(job->memory, job->file, job->folder);
}

static void move_into_place(void *state) {
  const replacement *job = state;
  check(rename(job->file->name, job->path) == 0);
  job->file->name = NULL;
  sync_folder(job->folder);
}

static void (*const stages[])(void *) = {write_draft, give_name, move_into_place};

void replace_file(arena *scratch, const char *path, const file_piece *pieces, int count) {
  replacement job = {arena_create_child(scratch), .wanted = {path, pieces, count}};
  for (int stage = 0; stage < COUNT_OF(stages); stage++) stages[stage](&job);
  arena_destroy(job.memory);
}

void replace_files(arena *scratch, const new_file *files, int count) {
  arena *memory = arena_create_child(scratch);
  replacement *jobs = NEW_ARRAY(memory, replacement, count);
  for (int n = 0; n < count; n++) jobs[n] = (replacement){memory, .wanted = files[n]};
  for (int stage = 0; stage < COUNT_OF(stages); stage++) {
    for (int n = 0; n < count; n++) {
      failure caught;
      if (attempt(stages[stage], &jobs[n], &caught) == TN_OK) continue;
      arena_destroy(memory);
      raise_within(&caught, "%s", files[n].path);
    }
  }
  arena_destroy(memory);
}
