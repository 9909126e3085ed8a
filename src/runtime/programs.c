/* Starting other programs, with no shell between. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "runtime/host.h"

char *const *environment_for(arena *memory, const char *folder) {
  LIST(char *) entries = {0};
  PUSH(memory, entries, format_string(memory, "TMPDIR=%s", folder));
  for (char **entry = environ; entry && *entry; entry++) {
    if (strncmp(*entry, "TMPDIR=", strlen("TMPDIR=")) != 0) PUSH(memory, entries, *entry);
  }
  PUSH(memory, entries, NULL);
  return entries.items;
}

/* The child gets no input, writes to `log`, and has its signals as a shell would leave them:
 * a compiler that inherited an ignored SIGCHLD could not wait for its own passes. It leads a
 * process group, so that they can be stopped with it, and a Ctrl-C is the host's to heed. */
int start_program(pid_t *child, char *const *words, char *const *environment, int log) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  int error = posix_spawn_file_actions_init(&actions);
  if (error) return error;
  error = posix_spawnattr_init(&attributes);
  if (!error) {
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(
        &attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
    error = posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
    if (!error) error = posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    if (!error) error = posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    if (!error) error = posix_spawn(child, words[0], &actions, &attributes, words, environment);
    posix_spawnattr_destroy(&attributes);
  }
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

/* The status is lost if the host ignores SIGCHLD or reaps children itself. It then reads as
 * success, and the output has to speak for the compiler. */
int wait_for_program(pid_t child, const atomic_bool *cancel) {
  enum { POLL_NANOSECONDS = 2 * 1000 * 1000 };
  int status = 0;
  while (cancel && !*cancel) {
    if (waitpid(child, &status, WNOHANG) != 0) return status;
    nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
  }
  if (cancel) kill(-child, SIGKILL);
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

bool run_program(arena *scratch, const char **words) {
  words[0] = find_in_folders(scratch, getenv("PATH"), words[0], X_OK);
  int log = open_in(scratch, "/dev/null", O_WRONLY);
  pid_t child;
  if (!words[0] || log < 0 || start_program(&child, (char *const *)words, environ, log) != 0)
    return false;
  return wait_for_program(child, NULL) == 0;
}
