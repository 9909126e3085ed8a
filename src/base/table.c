#include "base/table.h"

#include <string.h>

#include "base/pages.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct table_entry {
  const void *value;
  size_t key_bytes;
  char key[];
} table_entry;

/* With the hash here, a search or a move reads no entry but the one that it is after. */
typedef struct table_slot {
  uint64_t hash;
  table_entry *entry;
} table_slot;

/* The key's slot, or the gap where it belongs. At least a quarter of the slots are gaps. */
static table_slot *probe(const table *map, uint64_t hash, const void *key, size_t key_bytes) {
  for (size_t at = hash;; at++) {
    table_slot *slot = &map->slots[at & (map->capacity - 1)];
    if (!slot->entry) return slot;
    if (slot->hash != hash || slot->entry->key_bytes != key_bytes) continue;
    if (key_bytes == 0 || memcmp(slot->entry->key, key, key_bytes) == 0) return slot;
  }
}

static void grow(table *map) {
  size_t capacity = map->capacity ? 2 * map->capacity : 16;
  table_slot *slots = NEW_ARRAY(map->memory, table_slot, capacity);
  for (size_t i = 0; i < map->capacity; i++) {
    if (!map->slots[i].entry) continue;
    size_t at = map->slots[i].hash;
    while (slots[at & (capacity - 1)].entry) at++;
    slots[at & (capacity - 1)] = map->slots[i];
  }
  abandon_pages(map->slots, map->capacity * sizeof *slots);
  map->slots = slots;
  map->capacity = capacity;
}

const void **table_place(table *map, const void *key, size_t key_bytes) {
  if (4 * map->count >= 3 * map->capacity) grow(map);
  uint64_t hash = XXH3_64bits(key, key_bytes);
  table_slot *slot = probe(map, hash, key, key_bytes);
  if (!slot->entry) {
    table_entry *entry = arena_allocate(map->memory, 1, sizeof *entry + key_bytes);
    entry->key_bytes = key_bytes;
    if (key_bytes) memcpy(entry->key, key, key_bytes);
    *slot = (table_slot){hash, entry};
    map->count++;
  }
  return &slot->entry->value;
}

const void *table_find(const table *map, const void *key, size_t key_bytes) {
  if (map->count == 0) return NULL;
  const table_entry *entry = probe(map, XXH3_64bits(key, key_bytes), key, key_bytes)->entry;
  return entry ? entry->value : NULL;
}

digest digest_add(digest so_far, const void *bytes, size_t size_bytes) {
  XXH128_hash_t part = XXH3_128bits(bytes, size_bytes);
  uint64_t both[] = {so_far.low, so_far.high, part.low64, part.high64};
  XXH128_hash_t whole = XXH3_128bits(both, sizeof both);
  return (digest){whole.low64, whole.high64};
}
