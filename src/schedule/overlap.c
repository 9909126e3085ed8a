#include "schedule/overlap.h"

#include <limits.h>

/* By turn, each in the order of its members' numbers. Passes may have emptied some. */
typedef LIST(node_list) bucket_list;

static bucket_list find_buckets(node_list order, arena *memory) {
  int count = 0;
  FOR_EACH (next, order) {
    if ((*next)->op == OP_COLLECTIVE) count = (int)larger(count, (*next)->as.collective.turn + 1);
  }
  bucket_list buckets = {NEW_ARRAY(memory, node_list, count), count, count};
  FOR_EACH (next, order) {
    if ((*next)->op != OP_COLLECTIVE) continue;
    node_list *members = &buckets.items[(*next)->as.collective.turn];
    PUSH(memory, *members, *next);
    for (int i = members->count - 1; i > 0; i--) {
      if (members->items[i - 1]->as.collective.number < (*next)->as.collective.number) break;
      members->items[i] = members->items[i - 1];
      members->items[i - 1] = *next;
    }
  }
  return buckets;
}

node_list order_by_turns(const function *whole, arena *memory) {
  node_list order = function_order(whole, memory);
  bucket_list buckets = find_buckets(order, memory);
  if (buckets.count == 0) return order;
  function goals = {.graph = whole->graph};
  FOR_EACH (members, buckets) {
    FOR_EACH (member, *members) PUSH(memory, goals.outputs, (port){NULL, (*member)->inputs[0]});
    FOR_EACH (member, *members) PUSH(memory, goals.outputs, (port){NULL, *member});
  }
  FOR_EACH (output, whole->outputs) PUSH(memory, goals.outputs, *output);
  return function_order(&goals, memory);
}

int kernel_turn(const kernel *of) {
  return of->anchor && of->anchor->op == OP_COLLECTIVE ? of->anchor->as.collective.turn : -1;
}

/* ---- The order of the kernels */

typedef struct task {
  kernel *kernel;
  LIST(struct task *) readers;
  int writers_left;
  int awaited_turn; /* the latest whose result it reads, or -1 */
  int fed_turn;     /* the earliest that depends on it */
  bool is_done;
} task;

typedef struct sequencer {
  const fusion *state;
  task *tasks; /* in the given order */
  int count, first_undone;
  table by_kernel;
  int landed_turn; /* the latest that has been waited for */
  kernel_list order;
} sequencer;

static task *task_of(const sequencer *job, const kernel *of) {
  return (task *)table_find(&job->by_kernel, (const void *)&of, sizeof(kernel *));
}

static void link_tasks(sequencer *job, kernel_list given) {
  for (int i = 0; i < given.count; i++) {
    task *own = &job->tasks[i];
    int turn = kernel_turn(given.items[i]);
    *own = (task){given.items[i], .awaited_turn = -1, .fed_turn = turn < 0 ? INT_MAX : turn};
    *table_place(&job->by_kernel, (const void *)&own->kernel, sizeof(kernel *)) = own;
    FOR_EACH (read, own->kernel->reads) {
      FOR_EACH (writer, job->state->notes[read->value->id].writers) {
        task *earlier = task_of(job, *writer);
        PUSH(job->state->scratch, earlier->readers, own);
        own->writers_left++;
        own->awaited_turn = (int)larger(own->awaited_turn, kernel_turn(*writer));
      }
    }
  }
  for (task *own = job->tasks + given.count; own-- > job->tasks;) {
    FOR_EACH (reader, own->readers)
      own->fed_turn = (int)smaller(own->fed_turn, (*reader)->fed_turn);
  }
}

static void emit(sequencer *job, task *next) {
  PUSH(job->state->scratch, job->order, next->kernel);
  next->is_done = true;
  job->landed_turn = (int)larger(job->landed_turn, next->awaited_turn);
  FOR_EACH (reader, next->readers) (*reader)->writers_left--;
}

/* The first that need not wait; failing that, the one that the soonest bucket needs. */
static task *choose_kernel(sequencer *job) {
  while (job->tasks[job->first_undone].is_done) job->first_undone++;
  task *best = NULL;
  for (task *next = job->tasks + job->first_undone; next < job->tasks + job->count; next++) {
    if (next->is_done || next->writers_left > 0 || kernel_turn(next->kernel) >= 0) continue;
    if (next->awaited_turn <= job->landed_turn) return next;
    bool is_better = !best || next->fed_turn < best->fed_turn ||
                     (next->fed_turn == best->fed_turn && next->awaited_turn < best->awaited_turn);
    if (is_better) best = next;
  }
  ENSURE(best);
  return best;
}

kernel_list overlap_kernels(const fusion *state, kernel_list given) {
  bucket_list buckets = find_buckets(state->order, state->scratch);
  if (buckets.count == 0) return given;
  sequencer job = {state, NEW_ARRAY(state->scratch, task, given.count), given.count,
                   .by_kernel = {.memory = state->scratch}, .landed_turn = -1};
  link_tasks(&job, given);
  FOR_EACH (members, buckets) {
    FOR_EACH (member, *members) {
      const task *start = task_of(&job, state->notes[(*member)->id].home->kernel);
      while (start->writers_left > 0) emit(&job, choose_kernel(&job));
    }
    FOR_EACH (member, *members) emit(&job, task_of(&job, state->notes[(*member)->id].home->kernel));
  }
  while (job.order.count < given.count) emit(&job, choose_kernel(&job));
  return job.order;
}
