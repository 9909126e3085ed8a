/* Gives each collective a turn. Those with the same turn are a *bucket*, and travel together.
 *
 * All ranks must take the same turns, though their devices and their shares of a batch may differ.
 * So this runs before any other pass, and goes by structure alone: a value is taken to be ready
 * sooner if fewer products lie on the longest way to it. In a backward pass that is the order in
 * which the gradients appear. */
#include <stdlib.h>

#include "graph/passes.h"
#include "graph/survey.h"

/* Small buckets pay more for latency, and the last one overlaps with nothing. */
enum { WANTED_BUCKETS = 8, SMALLEST_BUCKET_BYTES = 256 << 10, LARGEST_BUCKET_BYTES = 32 << 20 };

typedef struct bucket {
  int64_t size_bytes;
  int members_left;
  int turn;
} bucket;

typedef struct timing {
  const node *of;
  int place;      /* in function_order */
  int depth;      /* products and collectives, on the longest way to it */
  int round;      /* likewise, the collectives that are not urgent */
  bool is_urgent; /* a product waits for it, so it cannot wait for a bucket to fill */
  bucket *joined;
} timing;
typedef LIST(timing *) timing_list;

static int64_t bytes_moved(const node *x) {
  const node *whole = x->as.collective.how.kind == ALL_GATHER ? x : x->inputs[0];
  return saturating_multiply(expr_estimate(node_element_count(whole)), dtype_bytes(x->dtype));
}

static timing_list time_collectives(const survey *of, timing *timings) {
  for (int place = of->order.count - 1; place >= 0; place--) {
    const node *x = of->order.items[place];
    bool is_awaited = node_is_product(x) || timings[x->id].is_urgent;
    for (int i = 0; i < x->input_count; i++) timings[x->inputs[i]->id].is_urgent |= is_awaited;
  }
  timing_list found = {0};
  for (int place = 0; place < of->order.count; place++) {
    const node *x = of->order.items[place];
    timing *own = &timings[x->id];
    own->of = x;
    own->place = place;
    for (int i = 0; i < x->input_count; i++) {
      const timing *input = &timings[x->inputs[i]->id];
      bool is_collective = x->inputs[i]->op == OP_COLLECTIVE;
      bool takes_time = is_collective || node_is_product(x->inputs[i]);
      own->depth = (int)larger(own->depth, input->depth + takes_time);
      own->round = (int)larger(own->round, input->round + (is_collective && !input->is_urgent));
    }
    if (x->op == OP_COLLECTIVE) PUSH(of->memory, found, own);
  }
  return found;
}

static int by_readiness(const void *left, const void *right) {
  const timing *a = *(timing *const *)left, *b = *(timing *const *)right;
  if (a->round != b->round) return a->round - b->round;
  return a->depth != b->depth ? a->depth - b->depth : a->place - b->place;
}

static int64_t choose_bucket_bytes(timing_list all) {
  double total_bytes = 0;
  FOR_EACH (next, all) total_bytes += (double)bytes_moved((*next)->of);
  double share = total_bytes / WANTED_BUCKETS;
  return share > LARGEST_BUCKET_BYTES ? LARGEST_BUCKET_BYTES
                                      : larger((int64_t)share, SMALLEST_BUCKET_BYTES);
}

/* Two that agree in round, or if they are urgent in depth, cannot depend on each other. */
static void fill_buckets(timing_list all, arena *memory) {
  int64_t limit_bytes = choose_bucket_bytes(all);
  table open = {.memory = memory};
  FOR_EACH (next, all) {
    timing *own = *next;
    collective how = own->of->as.collective.how;
    int stage = own->is_urgent ? -1 - own->depth : own->round;
    const int key[] = {(int)how.kind, (int)how.by, how.root, (int)own->of->dtype, stage};
    bucket **latest = (bucket **)table_place(&open, key, sizeof key);
    int64_t size_bytes = bytes_moved(own->of);
    if (!*latest || size_bytes > limit_bytes - (*latest)->size_bytes) *latest = NEW(memory, bucket);
    own->joined = *latest;
    own->joined->size_bytes += size_bytes;
    own->joined->members_left++;
  }
}

static const node *take_turn(const node *old, const node *rebuilt, void *state) {
  if (old->op != OP_COLLECTIVE) return NULL;
  const timing *own = (const timing *)state + old->id;
  participation part = old->as.collective;
  part.number = own->place;
  part.turn = own->joined->turn;
  return node_collective(rebuilt->inputs[0], part);
}

void bucket_collectives(function *whole) {
  survey graph = survey_begin(whole);
  timing *timings = NEW_NOTES(&graph, timing);
  timing_list all = time_collectives(&graph, timings);
  if (all.count == 0) {
    arena_destroy(graph.memory);
    return;
  }
  qsort((void *)all.items, (size_t)all.count, sizeof *all.items, by_readiness);
  fill_buckets(all, graph.memory);
  int turns = 0;
  FOR_EACH (next, all) {
    if (--(*next)->joined->members_left == 0) (*next)->joined->turn = turns++;
  }
  survey_rewrite(&graph, take_turn, timings);
}
