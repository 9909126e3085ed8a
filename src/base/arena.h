/* Memory and resources that go all at once, and growable lists that live there.
 * An arena belongs to one thread at a time. Running out of memory raises. */
#ifndef TENTER_BASE_ARENA_H
#define TENTER_BASE_ARENA_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

typedef struct arena arena;

arena *arena_create(void);

/* An arena that goes with its parent at the latest, and may be destroyed sooner. */
arena *arena_create_child(arena *parent);

/* Runs deferred releases, last first, then frees the memory. Accepts NULL. */
void arena_destroy(arena *memory);

/* Zeroed, and aligned for any scalar. */
void *arena_allocate(arena *memory, size_t count, size_t size_bytes);
void *arena_copy(arena *memory, const void *bytes, size_t size_bytes);

/* Calls release(object) when the arena goes; at once, if even that cannot be recorded.
 * `release` must not raise. */
void arena_defer(arena *memory, void (*release)(void *object), void *object);

#define NEW(memory, type) ((type *)arena_allocate(memory, 1, sizeof(type)))
#define NEW_ARRAY(memory, type, count) \
  ((type *)arena_allocate(memory, (size_t)(count), sizeof(type)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* A zeroed list is empty. The macros evaluate `list` more than once. */
#define LIST(type) \
  struct {         \
    type *items;   \
    int count;     \
    int capacity;  \
  }

/* The item is evaluated before the list grows. */
#define PUSH(memory, list, ...)                                                                 \
  do {                                                                                          \
    __typeof__(*(list).items) pushed_ = __VA_ARGS__;                                            \
    if ((list).count == (list).capacity) {                                                      \
      (list).items = list_grow(memory, (void *)(list).items, &(list).capacity, sizeof pushed_); \
    }                                                                                           \
    (list).items[(list).count++] = pushed_;                                                     \
  } while (0)

#define LAST(list) ((list).items[(list).count - 1])

/* `item` points at each element in turn. The list must not grow meanwhile. */
#define FOR_EACH(item, list)                                        \
  for (__typeof__(*(list).items) *item = (list).items; /* NOLINT */ \
       (item) && (item) != (list).items + (list).count; (item)++)

void *list_grow(arena *memory, void *items, int *capacity, size_t item_bytes);

#endif
