/* Runs a grid on the calling thread: cluster after cluster, with a fiber for each of its threads.
 * A fiber runs until it exits or waits. One grid runs at a time. */
#include <pthread.h>
#include <stdalign.h>
#include <string.h>
#ifndef __x86_64__
#include <ucontext.h>
#endif

#include "base/integer.h"
#include "cuda_mock/mock.h"

enum { STACK_BYTES = 256 << 10, SHARED_ALIGNMENT = 128, COPY_BYTES = 16, MOST_COPIES = 2048 };

mock_index threadIdx, blockIdx, blockDim, gridDim;

/* A source's alignment for the array lands on this pointer. */
EXPORTED alignas(1024) char *mock_shared_memory;

static void run_fiber(void);

/* ---- Switching stacks */

#ifdef __x86_64__

/* A stack pointer. Above it lie the registers that a call must preserve, and a return address. */
typedef void **context;

__attribute__((naked, noinline)) static void switch_context(__attribute__((unused)) context *from,
                                                            __attribute__((unused)) context *to) {
  __asm__(
      "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
      "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
      "pop %rax; jmp *%rax");
}

static void prepare_context(context *fresh, char *stack, size_t size_bytes) {
  void **top = (void **)(stack + size_bytes);
  top[-1] = NULL;
  top[-2] = (void *)run_fiber;
  *fresh = top - 8;
}

#else

typedef ucontext_t context;

static void switch_context(context *from, context *to) {
  swapcontext(from, to);
}

static void prepare_context(context *fresh, char *stack, size_t size_bytes) {
  getcontext(fresh);
  fresh->uc_stack = (stack_t){.ss_sp = stack, .ss_size = size_bytes};
  makecontext(fresh, run_fiber, 0);
}

#endif

/* Called through this, so that the compiler assumes nothing about what a switch leaves alone. */
static void (*volatile const SWITCH)(context *from, context *to) = switch_context;

/* ---- Fibers */

typedef enum fiber_state {
  READY,
  AWAITS_WARP,
  AWAITS_BLOCK,
  AWAITS_CLUSTER,
  AWAITS_CHANGE,
  EXITED
} fiber_state;

typedef struct copy {
  void *to;
  const void *from;
  int batch;
  unsigned size_bytes;
} copy;

typedef struct fiber {
  context saved;
  char *stack;
  fiber_state state;
  unsigned mask; /* of the exchange that it waits in */
  const void *given;
  int given_bytes;
  const unsigned char *watched;
  unsigned char watched_value;
  copy *copies; /* a ring, at the far end of the stack */
  int copies_started, copies_done, batches;
} fiber;

static struct {
  pthread_mutex_t lock;
  const grid *running;
  const char *failure;
  context scheduler;
  unsigned rank; /* of the running block in its cluster */
  fiber fibers[MOST_CLUSTER][MOST_THREADS];
  char *shared_stores[MOST_CLUSTER];
  alignas(64) char exchanged[MOCK_WARP_SIZE * MOCK_EXCHANGE_BYTES];
} machine = {.lock = PTHREAD_MUTEX_INITIALIZER};

static fiber *this_fiber(void) {
  return &machine.fibers[machine.rank][threadIdx.x];
}

static void suspend(fiber_state state) {
  this_fiber()->state = state;
  SWITCH(&this_fiber()->saved, &machine.scheduler);
}

static void run_fiber(void) {
  machine.running->kernel->description->call(machine.running->arguments);
  suspend(EXITED);
}

void mock_sync_block(void) {
  suspend(AWAITS_BLOCK);
}

void mock_sync_cluster(void) {
  suspend(AWAITS_CLUSTER);
}

void mock_await_change(const unsigned char *word, unsigned char value) {
  this_fiber()->watched = word;
  this_fiber()->watched_value = value;
  while (*word == value) suspend(AWAITS_CHANGE);
}

const void *mock_exchange(unsigned mask, const void *given, int size_bytes) {
  fiber *self = this_fiber();
  if (!(mask >> threadIdx.x % MOCK_WARP_SIZE & 1)) mock_fail("a lane is not in its own mask");
  self->mask = mask;
  self->given = given;
  self->given_bytes = size_bytes;
  suspend(AWAITS_WARP);
  return machine.exchanged;
}

void mock_fail(const char *reason) {
  machine.failure = reason;
  for (;;) suspend(EXITED);
}

/* ---- Shared memory. It ends at a guard page, but for the padding that aligns it. */

static size_t padded_shared_bytes(void) {
  return (size_t)round_up(machine.running->shared_bytes, SHARED_ALIGNMENT);
}

char *mock_shared_address(unsigned offset, unsigned rank) {
  if (rank >= machine.running->cluster) mock_fail("a block that is not in the cluster");
  return machine.shared_stores[rank] + MOST_SHARED_BYTES - padded_shared_bytes() + offset;
}

unsigned mock_shared_offset(const void *address) {
  uintptr_t offset = (uintptr_t)address - (uintptr_t)mock_shared_memory;
  if (offset >= machine.running->shared_bytes) mock_fail("not an address in shared memory");
  return (unsigned)offset;
}

unsigned mock_cluster_rank(void) {
  return machine.rank;
}

void mock_start_copy(void *to, const void *from, unsigned size_bytes) {
  fiber *self = this_fiber();
  if ((mock_shared_offset(to) | (uintptr_t)from) % size_bytes) mock_fail("misaligned copy");
  if (self->copies_started - self->copies_done == MOST_COPIES) mock_fail("too many copies");
  self->copies[self->copies_started++ % MOST_COPIES] = (copy){to, from, self->batches, size_bytes};
  memset(to, POISON, size_bytes);
}

void mock_commit_copies(void) {
  this_fiber()->batches++;
}

void mock_await_copies(int batches_left) {
  static const char zeros[COPY_BYTES];
  fiber *self = this_fiber();
  for (; self->copies_done < self->copies_started; self->copies_done++) {
    const copy *next = &self->copies[self->copies_done % MOST_COPIES];
    if (next->batch >= self->batches - batches_left) break;
    memcpy(next->to, next->from ? next->from : zeros, next->size_bytes);
  }
}

/* ---- Scheduling */

/* Completes the exchange that `leader` waits in, if all of its lanes have arrived. */
static bool complete_exchange(fiber *lanes, int count, const fiber *leader) {
  unsigned mask = leader->mask;
  size_t size_bytes = (size_t)leader->given_bytes;
  for (int lane = 0; lane < count; lane++) {
    const fiber *other = &lanes[lane];
    if (!(mask >> lane & 1) || other->state == EXITED) continue;
    if (other->state != AWAITS_WARP || other->mask != mask) return false;
    if (other->given_bytes != leader->given_bytes) return false;
  }
  memset(machine.exchanged, POISON, MOCK_WARP_SIZE * size_bytes);
  for (int lane = 0; lane < count; lane++) {
    if (!(mask >> lane & 1) || lanes[lane].state == EXITED) continue;
    memcpy(machine.exchanged + (size_t)lane * size_bytes, lanes[lane].given, size_bytes);
    lanes[lane].state = READY;
  }
  return true;
}

/* Odd blocks go backwards, so that code which relies on either order fails. */
static int in_turn(int turn, int count) {
  return blockIdx.x % 2 ? count - 1 - turn : turn;
}

/* Returns when each lane has exited, or waits for something beyond the warp. */
static void run_warp(int first, int count) {
  fiber *lanes = &machine.fibers[machine.rank][first];
  for (bool has_work = true; has_work && !machine.failure;) {
    for (int turn = 0; turn < count && !machine.failure; turn++) {
      int lane = in_turn(turn, count);
      threadIdx.x = (unsigned)(first + lane);
      if (lanes[lane].state == READY) SWITCH(&machine.scheduler, &lanes[lane].saved);
    }
    has_work = false;
    for (int lane = 0; lane < count && !has_work && !machine.failure; lane++) {
      if (lanes[lane].state == AWAITS_WARP)
        has_work = complete_exchange(lanes, count, &lanes[lane]);
    }
  }
}

static int count_fibers(unsigned first_rank, unsigned end_rank, fiber_state state) {
  int count = 0;
  for (unsigned rank = first_rank; rank < end_rank; rank++) {
    for (unsigned i = 0; i < blockDim.x; i++) count += machine.fibers[rank][i].state == state;
  }
  return count;
}

/* Opens a barrier, if each thread of some blocks has reached it or exited. */
static void open_barrier(unsigned first_rank, unsigned end_rank, fiber_state awaited) {
  int arrived =
      count_fibers(first_rank, end_rank, awaited) + count_fibers(first_rank, end_rank, EXITED);
  if (arrived < (int)((end_rank - first_rank) * blockDim.x)) return;
  for (unsigned rank = first_rank; rank < end_rank; rank++) {
    for (fiber *next = machine.fibers[rank]; next < machine.fibers[rank] + blockDim.x; next++) {
      if (next->state == awaited) next->state = READY;
    }
  }
}

static void enter_block(unsigned first_block, unsigned rank) {
  machine.rank = rank;
  blockIdx.x = first_block + rank;
  mock_shared_memory = mock_shared_address(0, rank);
}

static void start_block(void) {
  memset(mock_shared_memory, POISON, padded_shared_bytes());
  for (unsigned i = 0; i < blockDim.x; i++) {
    fiber *next = &machine.fibers[machine.rank][i];
    *next = (fiber){.stack = next->stack, .state = READY, .copies = (void *)next->stack};
    /* Stacks end at different offsets, or their tops would all share one set of the cache. */
    prepare_context(&next->saved, next->stack, STACK_BYTES - i % 64 * 64);
  }
}

static void advance_block(void) {
  int threads = (int)blockDim.x;
  int warps = (int)ceil_divide(threads, MOCK_WARP_SIZE);
  for (int turn = 0; turn < warps; turn++) {
    int first = MOCK_WARP_SIZE * in_turn(turn, warps);
    run_warp(first, (int)smaller(MOCK_WARP_SIZE, threads - first));
  }
}

static void wake_block(void) {
  for (unsigned i = 0; i < blockDim.x; i++) {
    fiber *next = &machine.fibers[machine.rank][i];
    if (next->state == AWAITS_CHANGE && *next->watched != next->watched_value) next->state = READY;
  }
  open_barrier(machine.rank, machine.rank + 1, AWAITS_BLOCK);
}

static void check_block(void) {
  for (size_t i = machine.running->shared_bytes; i < padded_shared_bytes(); i++) {
    if ((unsigned char)mock_shared_memory[i] != POISON)
      machine.failure = "a write past the end of shared memory";
  }
  if (count_fibers(machine.rank, machine.rank + 1, AWAITS_WARP) > 0) {
    machine.failure = "a warp diverged at a warp-wide operation";
  } else if (count_fibers(machine.rank, machine.rank + 1, EXITED) < (int)blockDim.x) {
    machine.failure = "threads wait for each other for ever";
  }
}

static void for_each_block(unsigned first_block, void (*action)(void)) {
  for (unsigned rank = 0; rank < machine.running->cluster && !machine.failure; rank++) {
    enter_block(first_block, rank);
    action();
  }
}

static void run_cluster(unsigned first_block) {
  unsigned size = machine.running->cluster;
  for_each_block(first_block, start_block);
  while (!machine.failure && count_fibers(0, size, READY) > 0) {
    for_each_block(first_block, advance_block);
    for_each_block(first_block, wake_block);
    open_barrier(0, size, AWAITS_CLUSTER);
  }
  for_each_block(first_block, check_block);
}

static bool reserve_memory(const grid *launched) {
  for (unsigned rank = 0; rank < launched->cluster; rank++) {
    char **store = &machine.shared_stores[rank];
    if (!*store) *store = map_guarded(MOST_SHARED_BYTES);
    for (unsigned i = 0; i < launched->threads; i++) {
      char **stack = &machine.fibers[rank][i].stack;
      if (!*stack) *stack = map_guarded(STACK_BYTES);
      if (!*stack || !*store) return false;
    }
  }
  return true;
}

const char *run_grid(const grid *launched) {
  pthread_mutex_lock(&machine.lock);
  machine.running = launched;
  machine.failure = reserve_memory(launched) ? NULL : "no memory for the threads' stacks";
  blockDim = (mock_index){launched->threads, 1, 1};
  gridDim = (mock_index){launched->blocks, 1, 1};
  for (unsigned left = launched->blocks; left > 0 && !machine.failure; left -= launched->cluster) {
    run_cluster(left - launched->cluster);
  }
  const char *failure = machine.failure;
  pthread_mutex_unlock(&machine.lock);
  return failure;
}
