/* Runs a grid on the calling thread: block after block, with a fiber for each thread of the block.
 * A fiber runs until it exits or waits for its warp or block. One grid runs at a time. */
#include <pthread.h>
#include <stdalign.h>
#include <string.h>
#ifndef __x86_64__
#include <ucontext.h>
#endif

#include "base/integer.h"
#include "cuda_mock/mock.h"

enum { STACK_BYTES = 256 << 10, SHARED_ALIGNMENT = 128 };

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

typedef enum fiber_state { READY, AWAITS_WARP, AWAITS_BLOCK, EXITED } fiber_state;

typedef struct fiber {
  context saved;
  char *stack;
  fiber_state state;
  unsigned mask; /* of the exchange that it waits in */
  const void *given;
  int given_bytes;
} fiber;

static struct {
  pthread_mutex_t lock;
  const grid *running;
  const char *failure;
  context scheduler;
  fiber fibers[MOST_THREADS];
  char *shared_store;
  alignas(64) char exchanged[MOCK_WARP_SIZE * MOCK_EXCHANGE_BYTES];
} machine = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void suspend(fiber_state state) {
  fiber *self = &machine.fibers[threadIdx.x];
  self->state = state;
  SWITCH(&self->saved, &machine.scheduler);
}

static void run_fiber(void) {
  machine.running->kernel->description->call(machine.running->arguments);
  suspend(EXITED);
}

void mock_sync_block(void) {
  suspend(AWAITS_BLOCK);
}

const void *mock_exchange(unsigned mask, const void *given, int size_bytes) {
  fiber *self = &machine.fibers[threadIdx.x];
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

/* Returns when each lane has exited or waits for the block. */
static void run_warp(int first, int count) {
  fiber *lanes = &machine.fibers[first];
  for (bool has_work = true; has_work && !machine.failure;) {
    for (int turn = 0; turn < count && !machine.failure; turn++) {
      int lane = in_turn(turn, count);
      threadIdx.x = (unsigned)(first + lane);
      if (lanes[lane].state == READY) SWITCH(&machine.scheduler, &lanes[lane].saved);
    }
    bool is_waiting = has_work = false;
    for (int lane = 0; lane < count && !has_work && !machine.failure; lane++) {
      if (lanes[lane].state != AWAITS_WARP) continue;
      is_waiting = true;
      has_work = complete_exchange(lanes, count, &lanes[lane]);
    }
    if (is_waiting && !has_work) machine.failure = "a warp diverged at a warp-wide operation";
  }
}

static void run_block(int threads) {
  for (int i = 0; i < threads; i++) {
    /* Stacks end at different offsets, or their tops would all share one set of the cache. */
    prepare_context(&machine.fibers[i].saved, machine.fibers[i].stack, STACK_BYTES - i % 64 * 64);
    machine.fibers[i].state = READY;
  }
  int warps = (int)ceil_divide(threads, MOCK_WARP_SIZE);
  for (bool has_work = true; has_work && !machine.failure;) {
    for (int turn = 0; turn < warps; turn++) {
      int first = MOCK_WARP_SIZE * in_turn(turn, warps);
      run_warp(first, (int)smaller(MOCK_WARP_SIZE, threads - first));
    }
    has_work = false;
    for (int i = 0; i < threads; i++) {
      if (machine.fibers[i].state != AWAITS_BLOCK) continue;
      machine.fibers[i].state = READY;
      has_work = true;
    }
  }
}

static bool reserve_memory(unsigned threads) {
  if (!machine.shared_store) machine.shared_store = map_guarded(MOST_SHARED_BYTES);
  for (unsigned i = 0; i < threads; i++) {
    if (!machine.fibers[i].stack) machine.fibers[i].stack = map_guarded(STACK_BYTES);
    if (!machine.fibers[i].stack) return false;
  }
  return machine.shared_store != NULL;
}

/* Shared memory ends at a guard page, but for the padding that aligns it, which is checked. */
static void run_blocks(const grid *launched) {
  size_t padded_bytes = (size_t)round_up(launched->shared_bytes, SHARED_ALIGNMENT);
  mock_shared_memory = machine.shared_store + MOST_SHARED_BYTES - padded_bytes;
  blockDim = (mock_index){launched->threads, 1, 1};
  gridDim = (mock_index){launched->blocks, 1, 1};
  for (unsigned left = launched->blocks; left > 0 && !machine.failure; left--) {
    blockIdx.x = left - 1;
    memset(mock_shared_memory, POISON, padded_bytes);
    run_block((int)launched->threads);
    for (size_t i = launched->shared_bytes; i < padded_bytes; i++) {
      if ((unsigned char)mock_shared_memory[i] != POISON) {
        machine.failure = "a write past the end of shared memory";
      }
    }
  }
}

const char *run_grid(const grid *launched) {
  pthread_mutex_lock(&machine.lock);
  machine.running = launched;
  machine.failure = reserve_memory(launched->threads) ? NULL : "no memory for the threads' stacks";
  if (!machine.failure) run_blocks(launched);
  const char *failure = machine.failure;
  pthread_mutex_unlock(&machine.lock);
  return failure;
}
