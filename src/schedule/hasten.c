/* Kernels come in the order in which the outputs ask for them. In a backward pass that puts every
 * weight's gradient last, and keeps every activation and cotangent until then. So a kernel that
 * frees more memory than it fills is run as soon as it can be. */
#include "schedule/assemble.h"

/* With more readers left than this, no one of them is credited with freeing a value. */
enum { MOST_SHARERS = 4 };

typedef struct traffic {
  LIST(int) readers; /* by place in the given order */
  int readers_left, writers_left;
} traffic;

typedef struct hastener {
  const fusion *state;
  kernel_list given, order;
  traffic *values;    /* by node id */
  int *reads_missing; /* by place; -1 once the kernel is in the new order */
  table stores;       /* by kernel: the node_list that it writes, in whole or in part */
  LIST(int) candidates;
} hastener;

static double bytes_of(const node *x) {
  return (double)expr_estimate(node_element_count(x)) * dtype_bytes(x->dtype);
}

static node_list *stores_of(hastener *job, const kernel *writer) {
  const void **place = table_place(&job->stores, &writer, sizeof(kernel *));
  if (!*place) *place = NEW(job->state->scratch, node_list);
  return (node_list *)*place;
}

static bool frees_memory(const hastener *job, const kernel *next) {
  double freed = 0;
  FOR_EACH (read, next->reads) {
    int sharers = job->values[read->value->id].readers_left;
    bool is_temporary = node_class(read->value) != CLASS_STORED;
    if (is_temporary && sharers <= MOST_SHARERS) freed += bytes_of(read->value) / sharers;
  }
  FOR_EACH (write, next->writes) freed -= bytes_of(write->value);
  return freed > 0;
}

static void emit(hastener *job, int place) {
  arena *scratch = job->state->scratch;
  kernel *next = job->given.items[place];
  PUSH(scratch, job->order, next);
  job->reads_missing[place] = -1;
  FOR_EACH (read, next->reads) {
    traffic *value = &job->values[read->value->id];
    if (--value->readers_left > MOST_SHARERS) continue;
    FOR_EACH (reader, value->readers) PUSH(scratch, job->candidates, *reader);
  }
  const node_list *stores = stores_of(job, next);
  FOR_EACH (stored, *stores) {
    traffic *value = &job->values[(*stored)->id];
    if (--value->writers_left > 0) continue;
    FOR_EACH (reader, value->readers) {
      job->reads_missing[*reader]--;
      PUSH(scratch, job->candidates, *reader);
    }
  }
}

kernel_list hasten_kernels(const fusion *state, kernel_list given) {
  hastener job = {.state = state, .given = given, .stores = {.memory = state->scratch}};
  job.values = NEW_ARRAY(state->scratch, traffic, state->whole->graph->node_count);
  job.reads_missing = NEW_ARRAY(state->scratch, int, given.count);
  FOR_EACH (x, state->order) {
    FOR_EACH (writer, state->notes[(*x)->id].writers) {
      node_list *stores = stores_of(&job, *writer);
      PUSH(state->scratch, *stores, *x);
      job.values[(*x)->id].writers_left++;
    }
  }
  for (int place = 0; place < given.count; place++) {
    FOR_EACH (read, given.items[place]->reads) {
      traffic *value = &job.values[read->value->id];
      PUSH(state->scratch, value->readers, place);
      value->readers_left++;
      job.reads_missing[place] += value->writers_left > 0;
    }
  }
  for (int place = 0; place < given.count; place++) {
    if (job.reads_missing[place] == 0) emit(&job, place);
    while (job.candidates.count > 0) {
      int next = job.candidates.items[--job.candidates.count];
      if (job.reads_missing[next] == 0 && frees_memory(&job, given.items[next])) emit(&job, next);
    }
  }
  ENSURE(job.order.count == given.count);
  return job.order;
}
