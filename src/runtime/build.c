/* From sources to binaries: the disk cache first, then the driver's compiler on several threads. */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "runtime/cache.h"
#include "runtime/driver.h"
#include "runtime/host.h"

/* Each compiler may take some hundred megabytes. */
enum { MOST_COMPILERS = 16 };

typedef struct build build;

/* A unit that the cache lacks. */
typedef struct job {
  const build *whole;
  int unit;
  const char *source;
  digest key;
  arena *memory; /* for the thread that takes the job */
  binary result;
  failure outcome;
} job;

struct build {
  const driver *driver;
  toolchain tools;
  cache store;
  LIST(job) jobs;
  atomic_int taken, finished;
  atomic_bool has_failed, is_interrupted;
};

int build_parallelism(void) {
  return (int)smaller(usable_processors(), MOST_COMPILERS);
}

static digest add_string(digest so_far, const char *string) {
  return digest_add(so_far, string, strlen(string));
}

/* The compiler is known by its file, since asking it for its version takes milliseconds. */
static digest identify(const toolchain *tools, const target *machine) {
  char resolved[PATH_MAX];
  struct stat status = {0};
  digest key = add_string((digest){0}, machine->architecture);
  key = add_string(key, realpath(tools->path, resolved) ? resolved : tools->path);
  stat(tools->path, &status);
  int64_t stamp[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  key = digest_add(key, stamp, sizeof stamp);
  FOR_EACH (flag, tools->flags) key = add_string(key, *flag);
  return key;
}

static void compile_job(void *state) {
  job *mine = state;
  const build *whole = mine->whole;
  mine->result = whole->driver->compile(mine->memory, &whole->tools, mine->source);
  mine->result.cache_path = cache_put(mine->memory, &whole->store, mine->key, &mine->result);
}

static bool take_job(build *whole) {
  int number = whole->taken++;
  if (number >= whole->jobs.count || whole->has_failed || whole->is_interrupted) return false;
  job *mine = &whole->jobs.items[number];
  if (attempt(compile_job, mine, &mine->outcome) != TN_OK) whole->has_failed = true;
  whole->finished++;
  return true;
}

static void *take_jobs(void *whole) {
  while (take_job(whole)) continue;
  return NULL;
}

/* Returns how many could be started. They leave all signals to the host's own threads. */
static int start_threads(build *whole, pthread_t *threads, int wanted) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int count = 0;
  while (count < wanted && pthread_create(&threads[count], NULL, take_jobs, whole) == 0) count++;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return count;
}

/* Returns false if the thread is still at work after a tenth of a second. */
static bool join_shortly(pthread_t thread) {
  enum { SECOND = 1000 * 1000 * 1000 };
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_nsec += SECOND / 10;
  until.tv_sec += until.tv_nsec / SECOND;
  until.tv_nsec %= SECOND;
  return pthread_timedjoin_np(thread, NULL, &until) != ETIMEDOUT;
}

static void report(build *whole, progress watcher) {
  progress_report(watcher, "compiling kernels", whole->finished, whole->jobs.count);
  if (!whole->is_interrupted) whole->is_interrupted = progress_is_interrupted(watcher);
}

/* A job can take seconds, so the caller takes one only if no other thread could be started, and is
 * otherwise free to report. */
static void run_jobs(build *whole, progress watcher) {
  pthread_t threads[MOST_COMPILERS];
  report(whole, watcher);
  int count = start_threads(whole, threads, (int)smaller(build_parallelism(), whole->jobs.count));
  while (count == 0 && take_job(whole)) report(whole, watcher);
  for (int i = 0; i < count; i++) {
    while (!join_shortly(threads[i])) report(whole, watcher);
    report(whole, watcher);
  }
}

/* Destroys the build's arena first, so that its temporary files go at once. */
static _Noreturn void raise_first_failure(arena *scratch, const build *whole) {
  if (whole->is_interrupted) {
    arena_destroy(scratch);
    raise_interrupted();
  }
  const job *failed = whole->jobs.items;
  while (failed->outcome.status == TN_OK) failed++;
  failure first = failed->outcome;
  arena_destroy(scratch);
  raise_again(&first);
}

static void collect_results(arena *memory, const build *whole, binary *binaries) {
  FOR_EACH (done, whole->jobs) {
    if (done->outcome.status == TN_OK) continue;
    arena_destroy(done->memory); /* its temporary files go at once */
  }
  FOR_EACH (done, whole->jobs) {
    binary made = done->result;
    made.bytes = arena_copy(memory, made.bytes, made.size_bytes);
    if (made.cache_path) made.cache_path = format_string(memory, "%s", made.cache_path);
    binaries[done->unit] = made;
  }
}

binary *build_binaries(arena *memory, const options *settings, const target *machine,
                       const package *compiled, progress watcher) {
  binary *binaries = NEW_ARRAY(memory, binary, compiled->sources.count);
  if (compiled->sources.count == 0) return binaries;
  arena *scratch = arena_create_child(memory);
  build *whole = NEW(scratch, build);
  whole->driver = driver_for(settings);
  whole->tools = whole->driver->find_toolchain(scratch, settings, machine);
  whole->tools.cancel = &whole->is_interrupted;
  whole->store = cache_open(scratch, settings);
  digest identity = identify(&whole->tools, machine);
  for (int unit = 0; unit < compiled->sources.count; unit++) {
    const char *source = compiled->sources.items[unit];
    digest key = add_string(identity, source);
    binaries[unit] = cache_find(memory, &whole->store, key);
    if (binaries[unit].bytes) continue;
    PUSH(scratch, whole->jobs, {whole, unit, source, key, .memory = arena_create_child(scratch)});
  }
  if (whole->jobs.count > 0) {
    run_jobs(whole, watcher);
    if (whole->has_failed || whole->is_interrupted) raise_first_failure(scratch, whole);
    collect_results(memory, whole, binaries);
    cache_trim(scratch, &whole->store);
  }
  arena_destroy(scratch);
  return binaries;
}
