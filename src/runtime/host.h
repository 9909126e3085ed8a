/* What the runtime needs from the operating system, whatever the device. */
#ifndef TENTER_RUNTIME_HOST_H
#define TENTER_RUNTIME_HOST_H

#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/arena.h"
#include "runtime/processors.h"

int64_t host_memory_bytes(bool with_swap);

typedef struct contents {
  char *bytes; /* followed by a zero; NULL if the file could not be read */
  size_t size_bytes;
} contents;

/* Reads all of an open regular file. */
contents read_contents(arena *memory, int file);

bool write_fully(int file, const void *bytes, size_t size_bytes);

/* As open(), but the file is closed with the arena, and is not inherited by other programs. */
int open_in(arena *memory, const char *path, int flags);

/* A new folder that only this user can enter. It goes with the arena, and so do its files. */
const char *create_private_folder(arena *memory);

/* Whether there is a regular file that access() allows for `mode`. */
bool is_file_for(const char *path, int mode);

/* The first such file of that name, or NULL. `folders` is separated by colons, and may be NULL. */
const char *find_in_folders(arena *memory, const char *folders, const char *name, int mode);

/* The first few lines of a compiler's output, each after a line break. */
const char *first_lines(arena *memory, const char *output);

/* `words` start with the program's path and end with NULL. Returns 0, or an errno. */
int start_program(pid_t *child, char *const *words, char *const *environment, int log);

/* Its status, as waitpid has it. Once *cancel is true it is killed; `cancel` may be NULL. */
int wait_for_program(pid_t child, const atomic_bool *cancel);

/* The host's environment, but a program's temporary files go into the folder, and so with it. */
char *const *environment_for(arena *memory, const char *folder);

/* Whether a program that is on the PATH succeeded. Its output is dropped. */
bool run_program(arena *scratch, const char **words);

#endif
