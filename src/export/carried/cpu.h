/* ---- The CPU as a device */

typedef void kernel_function(const void *arguments, int64_t block, void *scratch);
extern kernel_function *const Prefix_kernels[] __attribute__((visibility("hidden")));

static tnx_status check_processor(Prefix_instance *self) {
  self->program = PROGRAMS;
  if (HAS_INSTRUCTIONS) return TNX_OK;
  return fail(self, TNX_ERROR_DEVICE,
              "this CPU lacks the instructions of %s; export the model for another arch",
              PROGRAMS->architecture);
}

static void launch_alone(const step *next, const argument *arguments, int64_t blocks,
                         void *scratch) {
  for (int64_t at = 0; at < blocks; at++) Prefix_kernels[next->code](arguments, at, scratch);
}

#if HAS_SYSTEM

#include <sys/mman.h>

enum { MOST_THREADS = 1024, HUGE_PAGE_BYTES = 2 << 20 };

/* There is one only if there are workers. */
struct Prefix_device {
  thread_pool *pool;
  tnx_block scratch;
};

/* A large block gets huge pages, which take a 512th of the faults. */
static bool allocate(Prefix_instance *self, tnx_block *made, region where, size_t size_bytes) {
  (void)self;
  (void)where;
  size_t unit = size_bytes >= HUGE_PAGE_BYTES / 2 ? HUGE_PAGE_BYTES : (size_t)getpagesize();
  size_t used = (size_bytes / unit + 1) * unit;
  char *start = mmap(NULL, used + unit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return false;
  size_t skipped = -(uintptr_t)start & (unit - 1);
  if (skipped) munmap(start, skipped);
  munmap(start + skipped + used, unit - skipped);
  if (unit == HUGE_PAGE_BYTES) madvise(start + skipped, used, MADV_HUGEPAGE);
  *made = (tnx_block){start + skipped, used};
  return true;
}

static void release(Prefix_instance *self, tnx_block held, region where) {
  (void)self;
  (void)where;
  munmap(held.bytes, held.size_bytes);
}

static tnx_status start_device(Prefix_instance *self, int threads) {
  TRY(check_processor(self));
  int workers = (int)smaller(threads > 0 ? threads : usable_processors(), MOST_THREADS) - 1;
  if (workers == 0) return TNX_OK;
  size_t each_bytes = (size_t)after(0, PROGRAMS->shared_bytes);
  struct Prefix_device *cpu = self->device = calloc(1, sizeof *cpu);
  void **scratch = calloc((size_t)workers, sizeof *scratch);
  if (cpu && scratch && allocate(self, &cpu->scratch, IN_ARENA, (size_t)workers * each_bytes)) {
    for (int i = 0; i < workers; i++) scratch[i] = cpu->scratch.bytes + (size_t)i * each_bytes;
    cpu->pool = thread_pool_create(workers, scratch);
  }
  free(scratch);
  return cpu && cpu->pool ? TNX_OK : fail(self, TNX_ERROR_MEMORY, "out of memory for the threads");
}

static void stop_device(Prefix_instance *self) {
  struct Prefix_device *cpu = self->device;
  if (!cpu) return;
  if (cpu->pool) thread_pool_destroy(cpu->pool);
  if (cpu->scratch.bytes) release(self, cpu->scratch, IN_ARENA);
  free(cpu);
}

static tnx_status enter_device(Prefix_instance *self) {
  if (self->device && self->device->pool) thread_pool_enter(self->device->pool);
  return TNX_OK;
}

static void leave_device(Prefix_instance *self) {
  if (self->device && self->device->pool) thread_pool_leave(self->device->pool);
}

static void launch(const Prefix_instance *self, const step *next, const argument *arguments,
                   void *scratch) {
  pool_job job = {.kernel = Prefix_kernels[next->code],
                  .arguments = arguments,
                  .blocks = value_of(self, next->count)};
  if (self->device) {
    thread_pool_launch(self->device->pool, &job, scratch);
  } else {
    launch_alone(next, arguments, job.blocks, scratch);
  }
}

#else

#define allocate(self, made, where, size_bytes) false
#define release(self, held, where) (void)(where)
#define start_device(self, threads) check_processor(self)
#define stop_device(self) (void)0
#define enter_device(self) TNX_OK
#define leave_device(self) (void)0
#define launch(self, next, arguments, scratch) \
  launch_alone(next, arguments, value_of(self, (next)->count), scratch)

#endif

#define place_weights(self) TNX_OK

static tnx_status copy_now(Prefix_instance *self, void *to, const void *from, size_t size_bytes,
                           bool to_host) {
  (void)self;
  (void)to_host;
  if (size_bytes) __builtin_memmove(to, from, size_bytes);
  return TNX_OK;
}

/* Returns when the steps from `next` up to `end` are done. */
static tnx_status perform(const errand *job, const step *next, const step *end) {
  Prefix_instance *self = job->self;
  for (; next < end; next++) {
    if (is_skipped(self, next)) continue;
    argument arguments[MOST_OPERANDS] = {{0}};
    for (int i = 0; i < next->operand_count; i++) arguments[i] = resolve(job, next->operands[i]);
    size_t size_bytes = (size_t)value_of(self, next->count);
    if (next->does == LAUNCH) {
      if (job->watch && job->watch->before_launch) TRY(announce(job, next));
      launch(self, next, arguments, self->arena.bytes);
    } else if (next->does == COPY) {
      TRY(copy_now(self, arguments[0].address, arguments[1].address, size_bytes, true));
    } else {
      __builtin_memset(arguments[0].address, 0, size_bytes);
    }
  }
  return TNX_OK;
}
