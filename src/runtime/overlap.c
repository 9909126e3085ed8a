/* Finds the commands that may run side by side. The schedule's dependencies would not do, since the
 * memory plan gives the same bytes to values that have nothing to do with each other. */
#include "runtime/binding.h"

/* Slots of different kinds never share memory. */
typedef struct touch {
  slot_kind kind;
  int64_t start, end;
  bool writes;
} touch;
typedef LIST(touch) touch_list;

/* A caller's resident values may lie over each other, so they count as one. */
static touch touch_of(const binding *bound, int number, bool writes) {
  const slot *held = &bound->steps->slots.items[number];
  if (held->kind == SLOT_TEMPORARY) {
    int64_t start = bound->slot_offsets[number];
    return (touch){held->kind, start, start + bound->slot_bytes[number], writes};
  }
  int place = held->kind == SLOT_RESIDENT ? 0 : held->number;
  return (touch){held->kind, place, place + 1, writes};
}

/* Empty for a command that everything must keep its order with. */
static touch_list list_touches(const binding *bound, const command *of, arena *memory) {
  touch_list found = {0};
  const step *from = of->step >= 0 ? &bound->steps->steps.items[of->step] : NULL;
  if (from && from->kind == STEP_TRANSFER) {
    PUSH(memory, found, touch_of(bound, from->transfer.from, false));
    PUSH(memory, found, touch_of(bound, from->transfer.to, true));
  }
  for (int i = 0; from && from->kind == STEP_LAUNCH && i < from->launch.slots.count; i++)
    PUSH(memory, found, touch_of(bound, from->launch.slots.items[i], i >= from->launch.read_count));
  return found;
}

static bool are_independent(touch_list first, touch_list second) {
  FOR_EACH (a, first) {
    FOR_EACH (b, second) {
      if ((a->writes || b->writes) && a->kind == b->kind && a->start < b->end && b->start < a->end)
        return false;
    }
  }
  return first.count && second.count;
}

void find_overlaps(const binding *bound, batch *work) {
  arena *scratch = arena_create_child(work->memory);
  touch_list *touches = NEW_ARRAY(scratch, touch_list, work->commands.count);
  for (int i = 0; i < work->commands.count; i++) {
    command *next = &work->commands.items[i];
    touches[i] = list_touches(bound, next, scratch);
    for (int back = 0; back < smaller(i, OVERLAP_WINDOW); back++)
      next->independent_of |= (uint32_t)are_independent(touches[i - 1 - back], touches[i]) << back;
  }
  arena_destroy(scratch);
}
