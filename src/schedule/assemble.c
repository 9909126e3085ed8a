/* Turns fusion's decisions into whole kernels, in order, and finds those that are alike. */
#include "schedule/assemble.h"

#include "schedule/planners.h"

typedef struct assembler {
  const fusion *state;
  const kernel **visited; /* by node id: the last kernel to reach it */
  table started;          /* by kernel */
} assembler;

static bool computes(const fusion *state, const kernel *in, const node *x) {
  const fusion_note *note = &state->notes[x->id];
  return !note->is_stored || (note->writers.count == 1 && note->writers.items[0] == in);
}

/* Fusion bounds the depth of this recursion. */
static void collect(assembler *job, kernel *into, const node *x) {
  if (job->visited[x->id] == into) return;
  job->visited[x->id] = into;
  if (!computes(job->state, into, x)) {
    PUSH(x->graph->memory, into->reads, (binding){.value = x});
    return;
  }
  for (int i = 0; i < x->input_count; i++) collect(job, into, x->inputs[i]);
  PUSH(x->graph->memory, into->nodes, x);
}

typedef struct waiting {
  kernel *kernel;
  int next_read, next_writer;
} waiting;
typedef LIST(waiting) waiting_list;

static void start(assembler *job, kernel *next, waiting_list *path) {
  const void **place = table_place(&job->started, &next, sizeof(kernel *));
  if (*place) return;
  *place = next;
  next->reads.count = next->nodes.count = 0;
  FOR_EACH (write, next->writes) collect(job, next, write->value);
  PUSH(job->state->scratch, *path, (waiting){next, 0, 0});
}

static void emit_after_writers(assembler *job, kernel *wanted, kernel_list *order) {
  waiting_list path = {0};
  start(job, wanted, &path);
  while (path.count > 0) {
    waiting *top = &LAST(path);
    if (top->next_read == top->kernel->reads.count) {
      PUSH(job->state->scratch, *order, top->kernel);
      path.count--;
      continue;
    }
    const fusion_note *read =
        &job->state->notes[top->kernel->reads.items[top->next_read].value->id];
    if (top->next_writer < read->writers.count) {
      start(job, read->writers.items[top->next_writer++], &path);
    } else {
      top->next_read++;
      top->next_writer = 0;
    }
  }
}

static kernel_list fill_in_kernels(const fusion *state) {
  assembler job = {state,
                   NEW_ARRAY(state->scratch, const kernel *, state->whole->graph->node_count),
                   {.memory = state->scratch}};
  kernel_list order = {0};
  FOR_EACH (next, state->order) {
    FOR_EACH (writer, state->notes[(*next)->id].writers) emit_after_writers(&job, *writer, &order);
  }
  return order;
}

kernel_list assemble_kernels(const fusion *state) {
  kernel_list order = fill_in_kernels(state);
  if (absorb_norms(state, order)) order = fill_in_kernels(state);
  return hasten_kernels(state, order);
}

/* ---- Twins. A kernel's key spells its nodes with their inputs numbered within the kernel. */

typedef struct kernel_key {
  arena *memory;
  bool minds_alignment; /* SIMD accesses take any address */
  LIST(int64_t) words;
  table numbers; /* node id -> its place in `words` */
} kernel_key;

static void add_word(kernel_key *key, int64_t word) {
  PUSH(key->memory, key->words, word);
}

static void number_node(kernel_key *key, const node *x) {
  *table_place(&key->numbers, &x->id, sizeof x->id) =
      arena_copy(key->memory, &key->words.count, sizeof(int));
}

static void add_reference(kernel_key *key, const node *x) {
  add_word(key, *(const int *)table_find(&key->numbers, &x->id, sizeof x->id));
}

static void add_binding(kernel_key *key, const binding *bound) {
  const layout *laid_out = &bound->buffer->layout;
  add_word(key, bound->value->dtype);
  add_word(key, bound->value->op == OP_PREPARED);
  add_word(key, (intptr_t)bound->value->shape);
  add_word(key, laid_out->offset->id);
  if (key->minds_alignment) add_word(key, laid_out->alignment_bytes);
  for (int axis = 0; axis < laid_out->strides.rank; axis++)
    add_word(key, laid_out->strides.dims[axis]->id);
}

void find_twin(kernel *of, table *known, const target *machine) {
  kernel_key key = {arena_create_child(known->memory), machine->vector_bytes == 0, .numbers = {0}};
  key.numbers.memory = key.memory;
  add_word(&key, of->reads.count);
  add_word(&key, of->nodes.count);
  bool fetches_early = of->anchor && is_vector_product(of->anchor, machine);
  FOR_EACH (read, of->reads) {
    number_node(&key, read->value);
    add_binding(&key, read);
    add_word(&key, kernel_find_overwrite(of, read));
    if (fetches_early) add_word(&key, read->value->op == OP_INPUT);
  }
  FOR_EACH (next, of->nodes) {
    int64_t signature[SIGNATURE_WORDS];
    node_signature(*next, signature);
    number_node(&key, *next);
    for (int i = 0; i < SIGNATURE_WORDS; i++) add_word(&key, signature[i]);
    add_word(&key, (*next)->input_count);
    for (int i = 0; i < (*next)->input_count; i++) add_reference(&key, (*next)->inputs[i]);
  }
  FOR_EACH (write, of->writes) {
    add_reference(&key, write->value);
    add_binding(&key, write);
    add_word(&key, shape_equal(&write->at, &of->counters));
  }
  const void **first =
      table_place(known, key.words.items, sizeof(int64_t) * (size_t)key.words.count);
  if (!*first) *first = of;
  of->twin = *first;
  arena_destroy(key.memory);
}
