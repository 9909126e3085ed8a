/* Buffers are placed one by one, largest first, each at the lowest offset that is free all its
 * life. While the block is well above the peak of live bytes, those that stick out are moved
 * forward in the order and all is placed again.
 *
 * To find what is taken during a lifetime without visiting every neighbour, a segment tree over
 * the steps holds sets of taken offsets. Neighbours that touch merge into one extent. */
#include "runtime/memory_plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
  MOST_ROUNDS = 32,
  ROUNDS_PER_START = 8,
  MOST_PLACEMENTS = 50000, /* over all rounds but the first */
  MOST_HOPS = 8192,        /* in search of a gap, before a buffer goes on top */
  MOST_SETS = 4 * 32,      /* that cover one lifetime: two of each kind on each level */
  TOLERATED_WASTE = 32,    /* one part in so many */
};

typedef struct extent {
  int64_t start, end;
} extent;

/* In order, with a gap between any two. */
typedef LIST(extent) extent_set;

/* Node 1 is the root, node n has the children 2n and 2n + 1, and step s is node leaves + s. */
typedef struct occupancy {
  arena *memory;
  int64_t leaves;
  extent_set *throughout; /* taken during all of the node's steps, but not all of its parent's */
  extent_set *sometime;   /* taken according to `throughout`, at this node or below it */
} occupancy;

typedef struct set_list {
  extent_set *items[MOST_SETS];
  int count;
} set_list;

/* The place of the first extent that ends after `offset`. */
static int first_ending_after(const extent_set *set, int64_t offset) {
  int low = 0, high = set->count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (set->items[middle].end > offset) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

static void add_extent(arena *memory, extent_set *set, extent added) {
  int first = first_ending_after(set, added.start - 1), end = first;
  for (; end < set->count && set->items[end].start <= added.end; end++) {
    added.start = smaller(added.start, set->items[end].start);
    added.end = larger(added.end, set->items[end].end);
  }
  int following = set->count - end;
  if (first == end) PUSH(memory, *set, added);
  memmove(set->items + first + 1, set->items + end, (size_t)following * sizeof added);
  set->items[first] = added;
  set->count = first + 1 + following;
}

/* Lists `inside` of the largest nodes that lie within a lifetime, and `above` of their ancestors.
 */
static void list_sets(const occupancy *tree, const placement *buffer, extent_set *inside,
                      extent_set *above, set_list *sets) {
  int64_t first = tree->leaves + buffer->first_step, end = tree->leaves + buffer->last_step + 1;
  for (int64_t left = first, right = end; inside && left < right; left /= 2, right /= 2) {
    if (left % 2) sets->items[sets->count++] = &inside[left++];
    if (right % 2) sets->items[sets->count++] = &inside[--right];
  }
  for (int level = 1; above && tree->leaves >> level; level++) {
    int64_t left = first >> level, right = (end - 1) >> level;
    bool cuts_left = left << level != first, cuts_right = (right + 1) << level != end;
    if (cuts_left) sets->items[sets->count++] = &above[left];
    if (cuts_right && !(cuts_left && left == right)) sets->items[sets->count++] = &above[right];
  }
}

/* Walks all the sets upwards at once, past every extent that the buffer would touch. */
static int64_t lowest_free_offset(const set_list *taken, int64_t size_bytes) {
  struct {
    const extent *next, *end;
  } walks[MOST_SETS];
  int count = 0;
  int64_t offset = 0, top = 0;
  for (int i = 0; i < taken->count; i++) {
    const extent_set *set = taken->items[i];
    if (set->count == 0) continue;
    walks[count].next = set->items;
    walks[count++].end = set->items + set->count;
    top = larger(top, LAST(*set).end);
  }
  for (int i = 0, clear = 0, hops = 0; clear < count; i = i + 1 < count ? i + 1 : 0, clear++) {
    for (; walks[i].next < walks[i].end && walks[i].next->start < offset + size_bytes;
         walks[i].next++) {
      if (++hops > MOST_HOPS) return top;
      if (walks[i].next->end <= offset) continue;
      offset = walks[i].next->end;
      clear = 0;
    }
  }
  return offset;
}

static extent place(occupancy *tree, const placement *buffer) {
  set_list sets;
  sets.count = 0;
  list_sets(tree, buffer, tree->sometime, tree->throughout, &sets);
  int64_t start = lowest_free_offset(&sets, offset_after(0, buffer->size_bytes));
  extent taken = {start, offset_after(start, buffer->size_bytes)};
  sets.count = 0;
  list_sets(tree, buffer, tree->throughout, NULL, &sets);
  for (int i = 0; i < sets.count; i++) add_extent(tree->memory, sets.items[i], taken);
  sets.count = 0;
  list_sets(tree, buffer, tree->sometime, tree->sometime, &sets);
  for (int i = 0; i < sets.count; i++) add_extent(tree->memory, sets.items[i], taken);
  return taken;
}

typedef struct candidate {
  placement *buffer;
  double priority;
  extent taken; /* in the latest round */
} candidate;

static int by_priority(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  if (a->priority != b->priority) return a->priority > b->priority ? -1 : 1;
  if (a->buffer->first_step != b->buffer->first_step) {
    return a->buffer->first_step < b->buffer->first_step ? -1 : 1;
  }
  return (a->buffer > b->buffer) - (a->buffer < b->buffer);
}

static int64_t place_all(occupancy *tree, candidate *order, int count) {
  for (int64_t node = 0; node < 2 * tree->leaves; node++) {
    tree->throughout[node].count = 0;
    tree->sometime[node].count = 0;
  }
  qsort(order, (size_t)count, sizeof *order, by_priority);
  int64_t total_bytes = 0;
  for (int i = 0; i < count; i++) {
    order[i].taken = place(tree, order[i].buffer);
    total_bytes = larger(total_bytes, order[i].taken.end);
  }
  return total_bytes;
}

static int64_t count_steps(const placement *buffers, int count) {
  int64_t steps = 0;
  for (int i = 0; i < count; i++) {
    ENSURE(0 <= buffers[i].first_step && buffers[i].first_step <= buffers[i].last_step);
    steps = larger(steps, (int64_t)buffers[i].last_step + 1);
  }
  return steps;
}

int64_t peak_live_bytes(arena *memory, const placement *buffers, int count) {
  int64_t steps = count_steps(buffers, count);
  int64_t *born = NEW_ARRAY(memory, int64_t, steps), *dying = NEW_ARRAY(memory, int64_t, steps);
  for (const placement *buffer = buffers; buffer < buffers + count; buffer++) {
    born[buffer->first_step] = offset_after(born[buffer->first_step], buffer->size_bytes);
    dying[buffer->last_step] = offset_after(dying[buffer->last_step], buffer->size_bytes);
  }
  int64_t live = 0, peak = 0;
  for (int64_t at = 0; at < steps && peak < ABSURD_BYTES; at++) {
    live = offset_after(live, born[at]);
    peak = larger(peak, live);
    live -= dying[at];
  }
  return peak;
}

/* The first start goes by size alone. The later ones give more and more weight to a long life. */
static void rank(candidate *order, int count, int start) {
  for (candidate *next = order; next < order + count; next++) {
    double steps = 1.0 + next->buffer->last_step - next->buffer->first_step;
    next->priority = (double)next->buffer->size_bytes * pow(steps, 0.5 * start);
  }
}

static int64_t search_orders(occupancy *tree, candidate *order, int count, int64_t peak_bytes) {
  int64_t good_bytes = peak_bytes + peak_bytes / TOLERATED_WASTE, best_bytes = ABSURD_BYTES;
  int rounds = (int)smaller(MOST_ROUNDS, 1 + MOST_PLACEMENTS / count);
  for (int round = 0; round < rounds && best_bytes > good_bytes; round++) {
    if (round % ROUNDS_PER_START == 0) rank(order, count, round / ROUNDS_PER_START);
    int64_t total_bytes = place_all(tree, order, count);
    for (candidate *next = order; next < order + count; next++) {
      if (total_bytes < best_bytes) next->buffer->offset = next->taken.start;
      if (next->taken.end > good_bytes) next->priority *= 1.5;
    }
    best_bytes = smaller(best_bytes, total_bytes);
  }
  return best_bytes;
}

int64_t plan_memory(arena *memory, placement *buffers, int count) {
  if (count == 0) return 0;
  arena *scratch = arena_create_child(memory);
  int64_t total_bytes = peak_live_bytes(scratch, buffers, count);
  candidate *order = NEW_ARRAY(scratch, candidate, count);
  int candidates = 0;
  for (placement *buffer = buffers; buffer < buffers + count; buffer++) {
    buffer->offset = 0;
    if (buffer->size_bytes > 0) order[candidates++] = (candidate){.buffer = buffer};
  }
  if (candidates > 0 && total_bytes < ABSURD_BYTES) {
    occupancy tree = {.memory = scratch, .leaves = power_of_two_above(count_steps(buffers, count))};
    tree.throughout = NEW_ARRAY(scratch, extent_set, 2 * tree.leaves);
    tree.sometime = NEW_ARRAY(scratch, extent_set, 2 * tree.leaves);
    total_bytes = search_orders(&tree, order, candidates, total_bytes);
  }
  arena_destroy(scratch);
  return total_bytes;
}
