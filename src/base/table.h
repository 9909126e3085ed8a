/* A hash table from byte strings to pointers, and the digest that keys the disk cache. */
#ifndef TENTER_BASE_TABLE_H
#define TENTER_BASE_TABLE_H

#include "base/arena.h"

/* `(table){.memory = arena}` is empty. Keys are copied, and must hold no padding. */
typedef struct table {
  arena *memory;
  struct table_slot *slots;
  size_t capacity;
  size_t count;
} table;

/* Where the key's value is kept; NULL is there at first. The place never moves. */
const void **table_place(table *map, const void *key, size_t key_bytes);

/* The key's value, or NULL. */
const void *table_find(const table *map, const void *key, size_t key_bytes);

typedef struct digest {
  uint64_t low, high;
} digest;

/* Extends a digest, which starts as zero, by one more byte string. */
digest digest_add(digest so_far, const void *bytes, size_t size_bytes);

#endif
