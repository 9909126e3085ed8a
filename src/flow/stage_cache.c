#include "flow/stage.h"

/* Each may have its own prepared weights. */
enum { KEPT_AT_A_START = 8 };

struct stage_cache {
  int time_count;
  cached_stage **by_time; /* the last used first */
  stage *pending;         /* while its entry is being made, or if that failed */
  arena *unfinished;
};

void stage_release(stage *held) {
  if (held && atomic_fetch_sub(&held->references, 1) == 1) arena_destroy(held->memory);
}

static void drop_from(cached_stage **link) {
  while (*link) {
    cached_stage dropped = **link;
    *link = dropped.next;
    arena_destroy(dropped.memory); /* the execution goes before its code */
    stage_release(dropped.of);
  }
}

static void drop_unfinished(stage_cache *cache) {
  arena_destroy(cache->unfinished);
  stage_release(cache->pending);
  cache->unfinished = NULL;
  cache->pending = NULL;
}

static void release_cache(void *object) {
  stage_cache *cache = object;
  drop_unfinished(cache);
  for (int time = 0; time < cache->time_count; time++) drop_from(&cache->by_time[time]);
}

stage_cache *stage_cache_create(arena *memory, const onnx_linked *linked) {
  stage_cache *cache = NEW(memory, stage_cache);
  cache->by_time = NEW_ARRAY(memory, cached_stage *, linked->time_count);
  cache->time_count = linked->time_count;
  arena_defer(memory, release_cache, cache);
  return cache;
}

cached_stage *stage_cache_find(stage_cache *cache, const stage_start *start) {
  cached_stage **head = &cache->by_time[block_time(start->block, start->place)];
  for (cached_stage **link = head; *link; link = &(*link)->next) {
    cached_stage *entry = *link;
    if (!stage_serves(entry->of, start, entry->sizes)) continue;
    *link = entry->next;
    entry->next = *head;
    return *head = entry;
  }
  return NULL;
}

cached_stage *stage_cache_add(stage_cache *cache, const stage_start *start, stage *added) {
  drop_unfinished(cache);
  cache->pending = added;
  arena *memory = cache->unfinished = arena_create();
  cached_stage **head = &cache->by_time[block_time(start->block, start->place)];
  cached_stage *entry = NEW(memory, cached_stage);
  *entry = (cached_stage){memory, *head, added,
                          .sizes = NEW_ARRAY(memory, int64_t, added->main.graph->sizes.count)};
  cache->unfinished = NULL;
  cache->pending = NULL;
  *head = entry;
  for (int kept = 0; *head && kept < KEPT_AT_A_START; kept++) head = &(*head)->next;
  drop_from(head);
  ENSURE(stage_serves(added, start, entry->sizes));
  return entry;
}
