/* The disk cache: byte strings by digest, shared between processes without locks.
 * Trouble with the disk is never an error. It makes a miss, or an entry that is not kept. */
#ifndef TENTER_RUNTIME_CACHE_H
#define TENTER_RUNTIME_CACHE_H

#include "runtime/runtime.h"

typedef struct cache {
  const char *folder; /* NULL if the cache is off */
  int64_t limit_bytes;
} cache;

/* Whether or not kernels are kept there; NULL if neither the options nor the environment say. */
const char *cache_folder(arena *memory, const options *settings);
void create_folders_above(char *path);

cache cache_open(arena *memory, const options *settings);

/* Its bytes are NULL unless a whole entry is there. */
binary cache_find(arena *memory, const cache *store, digest key);

/* Returns the entry's path, or NULL. */
const char *cache_put(arena *memory, const cache *store, digest key, const binary *code);

/* Deletes the entries that were used longest ago, until the rest is within the limit. */
void cache_trim(arena *memory, const cache *store);

#endif
