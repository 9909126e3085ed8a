/* Byte-pair encoding of one word: the best pair of neighbours merges until none can. The pairs wait
 * in a heap, since a word may be a whole document. */
#include "text/tokenizer.h"

typedef struct symbol {
  int32_t id;
  int previous, next;  /* or -1 */
  uint32_t start, end; /* in the word; equal once it has merged into the one before */
} symbol;

typedef struct candidate {
  float rank;
  int left;
  uint32_t end; /* of the right one, when this was found */
  int32_t result;
} candidate;

typedef struct merger {
  LIST(symbol) symbols;
  LIST(candidate) heap;
  tn_text word;
} merger;

static bool goes_first(candidate a, candidate b) {
  return a.rank < b.rank || (a.rank == b.rank && a.left < b.left);
}

static void push_candidate(encoder *job, candidate added) {
  PUSH(job->memory, job->room->heap, added);
  candidate *heap = job->room->heap.items;
  int at = job->room->heap.count - 1;
  for (; at > 0 && goes_first(added, heap[(at - 1) / 2]); at = (at - 1) / 2) {
    heap[at] = heap[(at - 1) / 2];
  }
  heap[at] = added;
}

static candidate pop_candidate(merger *room) {
  candidate *heap = room->heap.items;
  candidate best = heap[0], last = heap[--room->heap.count];
  int at = 0;
  for (int child = 1; child < room->heap.count; at = child, child = 2 * at + 1) {
    child += child + 1 < room->heap.count && goes_first(heap[child + 1], heap[child]);
    if (!goes_first(heap[child], last)) break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return best;
}

static void consider_pair(encoder *job, int place) {
  const tn_tokenizer *in = job->tokenizer;
  const symbol *symbols = job->room->symbols.items;
  if (place < 0 || symbols[place].next < 0) return;
  symbol left = symbols[place], right = symbols[left.next];
  if (in->merges) {
    const merge *found = find_merge(in, left.id, right.id);
    if (found)
      push_candidate(job, (candidate){(float)found->rank, place, right.end, found->result});
    return;
  }
  int32_t id = find_token(in, text_between(job->room->word, left.start, right.end));
  if (id != NO_TOKEN) push_candidate(job, (candidate){-in->tokens[id].score, place, right.end, id});
}

static void list_symbols(encoder *job) {
  const tn_tokenizer *in = job->tokenizer;
  merger *room = job->room;
  room->symbols.count = 0;
  for (uint32_t start = 0, end; start < room->word.size_bytes; start = end) {
    tn_text rest = text_between(room->word, start, room->word.size_bytes);
    end = start + (in->is_byte_level ? 1 : (uint32_t)first_character(rest).size_bytes);
    int32_t id = in->is_byte_level ? in->byte_tokens[(unsigned char)*rest.bytes]
                                   : find_token(in, text_between(room->word, start, end));
    if (id == NO_TOKEN && in->is_byte_level && in->unknown == NO_TOKEN) continue;
    int place = room->symbols.count;
    if (place > 0) LAST(room->symbols).next = place;
    PUSH(job->memory, room->symbols, (symbol){id, place - 1, -1, start, end});
  }
}

static void merge_pairs(encoder *job) {
  merger *room = job->room;
  symbol *symbols = room->symbols.items;
  for (int place = 0; place < room->symbols.count; place++) consider_pair(job, place);
  while (room->heap.count > 0) {
    candidate best = pop_candidate(room);
    symbol *left = &symbols[best.left];
    if (left->start == left->end || left->next < 0 || symbols[left->next].end != best.end) continue;
    symbol *right = &symbols[left->next];
    *left = (symbol){best.result, left->previous, right->next, left->start, right->end};
    right->start = right->end;
    if (left->next >= 0) symbols[left->next].previous = best.left;
    consider_pair(job, left->previous);
    consider_pair(job, best.left);
  }
}

/* Returns false, and adds nothing, unless each byte has a token. */
static bool add_as_bytes(encoder *job, tn_text bytes) {
  for (size_t at = 0; at < bytes.size_bytes; at++) {
    int32_t id = job->tokenizer->byte_tokens[(unsigned char)bytes.bytes[at]];
    if (id == NO_TOKEN) {
      job->tokens.count -= (int)at;
      return false;
    }
    PUSH(job->memory, job->tokens, id);
  }
  return true;
}

void merge_word(encoder *job, tn_text word) {
  const tn_tokenizer *in = job->tokenizer;
  int32_t whole = in->prefers_whole_words ? find_token(in, word) : NO_TOKEN;
  if (whole != NO_TOKEN) {
    PUSH(job->memory, job->tokens, whole);
    return;
  }
  if (!job->room) job->room = NEW(job->memory, merger);
  job->room->word = word;
  list_symbols(job);
  merge_pairs(job);
  bool follows_unknown = false;
  FOR_EACH (next, job->room->symbols) {
    if (next->start == next->end) continue;
    if (next->id != NO_TOKEN) PUSH(job->memory, job->tokens, next->id);
    bool is_unknown =
        next->id == NO_TOKEN && !add_as_bytes(job, text_between(word, next->start, next->end));
    if (is_unknown && in->unknown != NO_TOKEN && !(follows_unknown && in->fuses_unknown)) {
      PUSH(job->memory, job->tokens, in->unknown);
    }
    follows_unknown = is_unknown;
  }
}
