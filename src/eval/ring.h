/* Circular lists whose links lie inside their members. A list's head is a link of its own. */
#ifndef TENTER_EVAL_RING_H
#define TENTER_EVAL_RING_H

#include <stdbool.h>
#include <stddef.h>

/* A zeroed link is in no list. */
typedef struct ring {
  struct ring *previous, *next;
} ring;

#define RING_MEMBER(link, type, field) ((type *)((char *)(link)-offsetof(type, field)))

/* The list must not change meanwhile. */
#define FOR_RING(link, head) \
  for (ring *link = (head).next; (link) != &(head); (link) = (link)->next) /* NOLINT */

static inline void ring_start(ring *head) {
  *head = (ring){head, head};
}

static inline bool ring_is_empty(const ring *head) {
  return head->next == head;
}

static inline void ring_append(ring *head, ring *link) {
  *link = (ring){head->previous, head};
  head->previous->next = link;
  head->previous = link;
}

static inline void ring_remove(ring *link) {
  if (!link->next) return;
  link->previous->next = link->next;
  link->next->previous = link->previous;
  *link = (ring){0};
}

#endif
