/* The CPU as a device: memory is mapped pages, and a queue is the calling thread, which the pool's
 * workers help with each launch. */
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/host.h"
#include "runtime/llvm/llvm.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

typedef struct mapping {
  char *start;
  size_t size_bytes;
} mapping;

static void unmap(void *object) {
  const mapping *pages = object;
  munmap(pages->start, pages->size_bytes);
}

/* Pages become resident as kernels first touch them, on all threads. A large block gets huge pages:
 * they take a 512th of the faults and TLB entries, and lie evenly over the sets of the L2 cache. */
static void *allocate(arena *memory, void *context, memory_kind kind, int64_t size_bytes) {
  (void)context;
  (void)kind;
  if (size_bytes > host_memory_bytes(true)) return NULL;
  int64_t page_bytes = size_bytes >= HUGE_PAGE_BYTES / 2 ? HUGE_PAGE_BYTES : SLOT_ALIGNMENT;
  int64_t used_bytes = round_up(size_bytes, page_bytes);
  mapping *pages = NEW(memory, mapping);
  pages->size_bytes = (size_t)(used_bytes + page_bytes);
  pages->start =
      mmap(NULL, pages->size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages->start == MAP_FAILED) return NULL;
  arena_defer(memory, unmap, pages);
  char *bytes = pages->start + (-(uintptr_t)pages->start & (uintptr_t)(page_bytes - 1));
  if (page_bytes == HUGE_PAGE_BYTES) madvise(bytes, (size_t)used_bytes, MADV_HUGEPAGE);
  return bytes;
}

static void *allocate_scratch(arena *memory) {
  void *scratch = allocate(memory, NULL, MEMORY_DEVICE, CPU_SHARED_BYTES);
  if (!scratch) raise_error(TN_ERROR_MEMORY, "out of memory for a thread's scratch space");
  return scratch;
}

static void destroy_pool(void *pool) {
  thread_pool_destroy(pool);
}

static void *open_device(arena *memory, const target *machine) {
  cpu_require_features(machine);
  int workers = machine->processors - 1;
  void **scratch = NEW_ARRAY(memory, void *, workers);
  for (int i = 0; i < workers; i++) scratch[i] = allocate_scratch(memory);
  thread_pool *pool = thread_pool_create(workers, scratch);
  if (!pool) raise_error(TN_ERROR_MEMORY, "out of memory for the thread pool");
  arena_defer(memory, destroy_pool, pool);
  return pool;
}

static void enter(void *pool) {
  thread_pool_enter(pool);
}

static void leave(void *pool) {
  thread_pool_leave(pool);
}

typedef struct cpu_queue {
  thread_pool *pool;
  void *scratch;
} cpu_queue;

static void *create_queue(arena *memory, void *pool) {
  cpu_queue *queue = NEW(memory, cpu_queue);
  *queue = (cpu_queue){pool, allocate_scratch(memory)};
  return queue;
}

/* Returns false if it was cancelled. */
static bool perform(const cpu_queue *queue, const command *next, const atomic_bool *cancel) {
  const argument *arguments = next->arguments;
  switch (next->kind) {
    case COMMAND_LAUNCH: {
      pool_job job = {(pool_kernel *)next->launch.kernel, arguments, next->launch.blocks, cancel};
      return thread_pool_launch(queue->pool, &job, queue->scratch);
    }
    case COMMAND_COPY:
      memmove(arguments[0].address, arguments[1].address, (size_t)next->span.size_bytes);
      break;
    case COMMAND_ZERO: memset(arguments[0].address, 0, (size_t)next->span.size_bytes); break;
    case COMMAND_MARK: break;
    case COMMAND_CALL: next->callback.call(next->callback.bytes, next->callback.size_bytes); break;
  }
  return true;
}

static bool run(void *queue, batch *work, const atomic_bool *cancel) {
  FOR_EACH (next, work->commands) {
    if (is_cancelled(cancel) || !perform(queue, next, cancel)) return false;
  }
  return !is_cancelled(cancel);
}

static double time_commands(const cpu_queue *queue, const batch *work, int first, int end) {
  struct timespec start, stop;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int i = first; i < end; i++) perform(queue, &work->commands.items[i], NULL);
  clock_gettime(CLOCK_MONOTONIC, &stop);
  return (double)(stop.tv_sec - start.tv_sec) + 1e-9 * (double)(stop.tv_nsec - start.tv_nsec);
}

static double time_body(void *queue, batch *work) {
  return time_commands(queue, work, work->first_body, work->end_body);
}

static void time_steps(void *queue, batch *work, double *seconds_by_step) {
  for (int i = work->first_body; i < work->end_body; i++) {
    seconds_by_step[work->commands.items[i].step] = time_commands(queue, work, i, i + 1);
  }
}

/* The two drivers differ only in how they make and load code. */
#define ON_THE_POOL                                                          \
  .open = open_device, .enter = enter, .leave = leave, .allocate = allocate, \
  .create_queue = create_queue, .run = run, .time_body = time_body, .time_steps = time_steps

const driver CPU_DRIVER = {
    .name = "cpu",
    .list_devices = cpu_list_devices,
    .find_target = cpu_find_target,
    .find_toolchain = cpu_find_toolchain,
    .compile = cpu_compile,
    .load_module = cpu_load_module,
    .find_kernel = cpu_find_kernel,
    ON_THE_POOL,
};

const driver LLVM_DRIVER = {
    .name = "llvm",
    .list_devices = llvm_list_devices,
    .find_target = llvm_find_target,
    .find_toolchain = llvm_find_toolchain,
    .compile = llvm_compile,
    .load_module = llvm_load_module,
    .find_kernel = llvm_find_kernel,
    ON_THE_POOL,
};
