#include "base/arena.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CHUNK_BYTES = 8 << 10, LARGEST_CHUNK_BYTES = 256 << 10 };

typedef struct chunk {
  struct chunk *previous;
  max_align_t bytes[];
} chunk;

typedef struct deferred {
  struct deferred *previous;
  void (*release)(void *object);
  void *object;
} deferred;

struct arena {
  chunk *chunks;
  char *next;
  size_t left_bytes;
  size_t chunk_bytes;
  deferred *releases;
  deferred *in_parent;
};

static _Noreturn void raise_out_of_memory(void) {
  raise_error(TN_ERROR_MEMORY, "out of memory");
}

arena *arena_create(void) {
  arena *memory = calloc(1, sizeof *memory);
  if (!memory) raise_out_of_memory();
  memory->chunk_bytes = FIRST_CHUNK_BYTES;
  return memory;
}

static void destroy_child(void *child) {
  arena_destroy(child);
}

arena *arena_create_child(arena *parent) {
  arena *child = arena_create();
  arena_defer(parent, destroy_child, child);
  child->in_parent = parent->releases;
  return child;
}

void arena_destroy(arena *memory) {
  if (!memory) return;
  if (memory->in_parent) memory->in_parent->object = NULL;
  for (deferred *entry = memory->releases; entry; entry = entry->previous) {
    entry->release(entry->object);
  }
  while (memory->chunks) {
    chunk *previous = memory->chunks->previous;
    free(memory->chunks);
    memory->chunks = previous;
  }
  free(memory);
}

static void *add_chunk(arena *memory, size_t size_bytes) {
  chunk *added = calloc(1, sizeof *added + size_bytes);
  if (!added) return NULL;
  added->previous = memory->chunks;
  memory->chunks = added;
  return added->bytes;
}

static void *try_allocate(arena *memory, size_t size_bytes) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION /* so that the sanitizer knows where each one ends \
                                                 */
  return add_chunk(memory, size_bytes);
#endif
  size_bytes = (size_bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  if (size_bytes > memory->chunk_bytes / 4) return add_chunk(memory, size_bytes);
  if (!memory->next || size_bytes > memory->left_bytes) {
    char *bytes = add_chunk(memory, memory->chunk_bytes);
    if (!bytes) return NULL;
    memory->next = bytes;
    memory->left_bytes = memory->chunk_bytes;
    if (memory->chunk_bytes < LARGEST_CHUNK_BYTES) memory->chunk_bytes *= 2;
  }
  void *bytes = memory->next;
  memory->next += size_bytes;
  memory->left_bytes -= size_bytes;
  return bytes;
}

void *arena_allocate(arena *memory, size_t count, size_t size_bytes) {
  size_t total;
  if (__builtin_mul_overflow(count, size_bytes, &total) || total > SIZE_MAX / 2) {
    raise_out_of_memory();
  }
  void *bytes = try_allocate(memory, total);
  if (!bytes) raise_out_of_memory();
  return bytes;
}

void *arena_copy(arena *memory, const void *bytes, size_t size_bytes) {
  void *copy = arena_allocate(memory, 1, size_bytes);
  if (size_bytes) memcpy(copy, bytes, size_bytes);
  return copy;
}

void arena_defer(arena *memory, void (*release)(void *object), void *object) {
  deferred *entry = try_allocate(memory, sizeof *entry);
  if (!entry) {
    release(object);
    raise_out_of_memory();
  }
  *entry = (deferred){memory->releases, release, object};
  memory->releases = entry;
}

void *list_grow(arena *memory, void *items, int *capacity, size_t item_bytes) {
  if (*capacity > INT_MAX / 2) raise_out_of_memory();
  int grown = *capacity ? 2 * *capacity : 4;
  void *moved = arena_allocate(memory, (size_t)grown, item_bytes);
  if (*capacity) memcpy(moved, items, (size_t)*capacity * item_bytes);
  *capacity = grown;
  return moved;
}
