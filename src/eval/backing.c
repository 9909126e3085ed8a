#include "eval/backing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/pages.h"
#include "runtime/host.h"
#include "runtime/memory_plan.h"

enum {
  HUGE_PAGE_BYTES = 2 << 20,
  LARGE_BYTES = 2 * HUGE_PAGE_BYTES,
  SPARE_BYTES = 32 << 20, /* how much more than is busy may lie idle when a pool must grow */
};

typedef struct size_class {
  int number;
  int64_t capacity_bytes;
} size_class;

static size_class class_of(int64_t size_bytes) {
  int64_t last = larger(size_bytes, SLOT_ALIGNMENT) - 1;
  int octave = 63 - __builtin_clzll((uint64_t)last);
  int shift = octave - __builtin_ctz(CLASSES_PER_OCTAVE);
  int64_t steps = last >> shift;
  return (size_class){octave * CLASSES_PER_OCTAVE + (int)(steps % CLASSES_PER_OCTAVE),
                      (steps + 1) << shift};
}

static _Noreturn void raise_exhausted(int64_t size_bytes) {
  raise_error(TN_ERROR_MEMORY, "out of memory: the elements need %s%" PRId64 " bytes",
              size_bytes >= ABSURD_BYTES ? "at least " : "", size_bytes);
}

/* ---- Getting and freeing memory */

static void *allocate_on_host(int64_t size_bytes) {
  bool is_large = size_bytes >= LARGE_BYTES;
  if (is_large && size_bytes > host_memory_bytes(true)) return NULL;
  void *bytes = NULL;
  if (posix_memalign(&bytes, is_large ? HUGE_PAGE_BYTES : SLOT_ALIGNMENT, (size_t)size_bytes)) {
    return NULL;
  }
  if (is_large) madvise(bytes, (size_t)size_bytes, MADV_HUGEPAGE);
  return bytes;
}

static void provide_memory(void *state) {
  backing *made = state;
  int64_t capacity_bytes = class_of(made->size_bytes).capacity_bytes;
  if (made->home->space) {
    if (!made->device_memory) made->device_memory = arena_create();
    made->bytes = workspace_allocate(made->home->space, made->device_memory, capacity_bytes);
  } else {
    made->bytes = allocate_on_host(capacity_bytes);
    if (!made->bytes) raise_exhausted(made->size_bytes);
  }
}

static void destroy(backing *done) {
  if (done->release) done->release(done->user);
  if (done->home && !done->home->space) free(done->bytes);
  arena_destroy(done->device_memory);
  free(done);
}

void pool_drain(pool *drained) {
  for (int number = 0; number < SIZE_CLASSES && drained->idle_bytes > 0; number++) {
    while (drained->idle[number]) {
      backing *next = drained->idle[number];
      drained->idle[number] = next->next_idle;
      destroy(next);
    }
  }
  drained->idle_bytes = 0;
}

static backing *create(backing draft) {
  backing *made = malloc(sizeof *made);
  if (!made) raise_error(TN_ERROR_MEMORY, "out of memory");
  *made = draft;
  return made;
}

static backing *grow_pool(pool *home, int64_t size_bytes) {
  if (home->idle_bytes > home->busy_bytes + SPARE_BYTES) pool_drain(home);
  backing *made = create((backing){.size_bytes = size_bytes, .home = home, .space = home->space});
  failure caught;
  if (attempt(provide_memory, made, &caught) == TN_OK) return made;
  pool_drain(home);
  if (attempt(provide_memory, made, &caught) == TN_OK) return made;
  destroy(made);
  raise_again(&caught);
}

backing *backing_allocate(pool *from, int64_t size_bytes) {
  if (size_bytes >= ABSURD_BYTES) raise_exhausted(size_bytes);
  if (from->may_have_readers) workspace_wait_for_all(from->space);
  from->may_have_readers = false;
  size_class fit = class_of(size_bytes);
  backing *made = from->idle[fit.number];
  if (made) {
    from->idle[fit.number] = made->next_idle;
    from->idle_bytes -= fit.capacity_bytes;
  } else {
    made = grow_pool(from, size_bytes);
  }
  from->busy_bytes += fit.capacity_bytes;
  made->references = 1;
  made->size_bytes = size_bytes;
  return made;
}

backing *backing_wrap(const void *bytes, int64_t size_bytes, tn_release_callback *release,
                      void *user) {
  return create((backing){1, (void *)bytes, size_bytes, .release = release, .user = user});
}

/* ---- Counting */

backing *backing_retain(backing *shared) {
  shared->references++;
  return shared;
}

void backing_release(backing *held) {
  if (!held || --held->references > 0) return;
  pool *home = held->home;
  if (!home) {
    destroy(held);
    return;
  }
  size_class fit = class_of(held->size_bytes);
  home->may_have_readers |= held->is_lent;
  held->is_lent = false;
  held->next_idle = home->idle[fit.number];
  home->idle[fit.number] = held;
  home->idle_bytes += fit.capacity_bytes;
  home->busy_bytes -= fit.capacity_bytes;
}

static void release_object(void *held) {
  backing_release(held);
}

backing *backing_held_by(arena *memory, backing *held) {
  arena_defer(memory, release_object, held);
  return held;
}

/* ---- Copying */

static void copy_bytes(const workspace *space, copy_request request) {
  if (space) {
    workspace_copy(space, request);
  } else if (request.size_bytes > 0) {
    memmove(request.to, request.from, (size_t)request.size_bytes);
  }
}

void backing_write(backing *to, const void *host_bytes) {
  copy_bytes(to->space, (copy_request){to->bytes, host_bytes, to->size_bytes, false, true});
}

void backing_clear(backing *cleared, arena *scratch) {
  if (cleared->space) {
    backing_write(cleared, NEW_ARRAY(scratch, char, cleared->size_bytes));
  } else {
    clear_pages(cleared->bytes, (size_t)cleared->size_bytes);
  }
}

void backing_read(const backing *from, void *host_bytes) {
  copy_bytes(from->space, (copy_request){host_bytes, from->bytes, from->size_bytes, true, false});
}

backing *backing_copy(const backing *from, pool *to, arena *scratch) {
  backing *made = backing_held_by(scratch, backing_allocate(to, from->size_bytes));
  copy_bytes(to->space ? to->space : from->space,
             (copy_request){made->bytes, from->bytes, from->size_bytes, !to->space, !from->space});
  return made;
}

backing *backing_within_reach(backing *from, pool *of, arena *scratch) {
  return from->space == of->space ? from : backing_copy(from, of, scratch);
}
