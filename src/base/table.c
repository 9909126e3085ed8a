#include "base/table.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct table_entry {
  uint64_t hash;
  const void *value;
  size_t key_bytes;
  char key[];
} table_entry;

/* The key's entry, or the gap where it belongs. At least half of the places are gaps. */
static table_entry **probe(const table *map, uint64_t hash, const void *key, size_t key_bytes) {
  for (size_t at = hash;; at++) {
    table_entry **place = &map->entries[at & (map->capacity - 1)];
    const table_entry *entry = *place;
    if (!entry) return place;
    if (entry->hash != hash || entry->key_bytes != key_bytes) continue;
    if (key_bytes == 0 || memcmp(entry->key, key, key_bytes) == 0) return place;
  }
}

static void grow(table *map) {
  table grown = *map;
  grown.capacity = map->capacity ? 2 * map->capacity : 16;
  grown.entries = NEW_ARRAY(map->memory, table_entry *, grown.capacity);
  for (size_t i = 0; i < map->capacity; i++) {
    table_entry *entry = map->entries[i];
    if (entry) *probe(&grown, entry->hash, entry->key, entry->key_bytes) = entry;
  }
  *map = grown;
}

const void **table_place(table *map, const void *key, size_t key_bytes) {
  if (2 * map->count >= map->capacity) grow(map);
  uint64_t hash = XXH3_64bits(key, key_bytes);
  table_entry **place = probe(map, hash, key, key_bytes);
  if (!*place) {
    table_entry *entry = arena_allocate(map->memory, 1, sizeof *entry + key_bytes);
    entry->hash = hash;
    entry->key_bytes = key_bytes;
    if (key_bytes) memcpy(entry->key, key, key_bytes);
    *place = entry;
    map->count++;
  }
  return &(*place)->value;
}

const void *table_find(const table *map, const void *key, size_t key_bytes) {
  if (map->count == 0) return NULL;
  const table_entry *entry = *probe(map, XXH3_64bits(key, key_bytes), key, key_bytes);
  return entry ? entry->value : NULL;
}

digest digest_add(digest so_far, const void *bytes, size_t size_bytes) {
  XXH128_hash_t part = XXH3_128bits(bytes, size_bytes);
  uint64_t both[] = {so_far.low, so_far.high, part.low64, part.high64};
  XXH128_hash_t whole = XXH3_128bits(both, sizeof both);
  return (digest){whole.low64, whole.high64};
}
