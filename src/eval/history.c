/* No walk here recurses, so a history may be any length. */
#include "eval/history.h"

#include <stdlib.h>
#include <string.h>

#include "graph/marks.h"
#include "graph/origin.h"

enum {
  SLACK_NODES = 4096,
  OPERATIONS_PER_NODE = 4, /* one that makes no node still leaves messages and origins behind */
  BYTES_PER_NODE = 1024,   /* copying a node takes about as long as computing so many bytes */
};

void history_start(history *nodes) {
  if (nodes->graph) return;
  if (!nodes->memory) nodes->origins.memory = nodes->memory = arena_create();
  nodes->graph = graph_create(nodes->memory);
}

void history_destroy(history *nodes) {
  for (int id = 0; id < nodes->capacity; id++) backing_release(nodes->states[id].value);
  free(nodes->states);
  arena_destroy(nodes->memory);
  *nodes = (history){0};
}

void history_begin_operation(history *nodes, const char *name) {
  history_start(nodes);
  nodes->operations++;
  const void **known = table_place(&nodes->origins, (const void *)&name, sizeof name);
  if (!*known) *known = origin_create(nodes->graph, name, NULL);
  nodes->graph->current_origin = *known;
}

node_state *history_state(history *nodes, const node *of) {
  if (of->id < nodes->capacity) return &nodes->states[of->id];
  int capacity = (int)smaller(2 * (int64_t)nodes->graph->node_count + 64, INT32_MAX);
  node_state *grown = realloc(nodes->states, (size_t)capacity * sizeof *grown);
  if (!grown) raise_error(TN_ERROR_MEMORY, "out of memory");
  memset(grown + nodes->capacity, 0, (size_t)(capacity - nodes->capacity) * sizeof *grown);
  nodes->states = grown;
  nodes->capacity = capacity;
  return &grown[of->id];
}

/* ---- Holds */

/* Adds `change` to the holds of a node, and of the inputs of each that comes alive or dies. */
static void pass_on(history *nodes, const node *first, int change) {
  int turning_point = change > 0 ? 1 : 0;
  node_state *state = history_state(nodes, first);
  if ((state->holds += change) != turning_point) return;
  state->next = NULL;
  for (const node *top = first; top;) {
    const node *turned = top;
    state = &nodes->states[turned->id];
    top = state->next;
    nodes->held_count += change;
    if (change < 0) {
      backing_release(state->value);
      state->value = NULL;
    }
    for (int i = 0; i < turned->input_count; i++) {
      node_state *input = &nodes->states[turned->inputs[i]->id];
      if ((input->holds += change) != turning_point) continue;
      input->next = top;
      top = turned->inputs[i];
    }
  }
}

void history_hold(history *nodes, const node *held) {
  pass_on(nodes, held, 1);
}

void history_release(history *nodes, const node *held) {
  if (held) pass_on(nodes, held, -1);
}

typedef struct hold {
  history *nodes;
  const node *held;
} hold;

static void end_hold(void *object) {
  const hold *ended = object;
  history_release(ended->nodes, ended->held);
}

const node *history_hold_for(history *nodes, arena *memory, const node *held) {
  hold *record = arena_copy(memory, &(hold){nodes, held}, sizeof *record);
  history_hold(nodes, held);
  arena_defer(memory, end_hold, record);
  return held;
}

/* ---- Values */

const node *history_leaf(history *nodes, backing *value, tn_dtype dtype, const shape *dims) {
  const node *leaf = node_input(nodes->graph, nodes->graph->node_count, dtype, dims);
  node_state *state = history_state(nodes, leaf);
  state->value = value ? backing_retain(value) : NULL;
  return leaf;
}

/* A literal stays one even while its value is in memory, since every expression shares it. */
static bool is_leaf(history *nodes, const node *x) {
  if (x->op == OP_INPUT || node_is_mark(x, MARK_PLACEHOLDER)) return true;
  return history_state(nodes, x)->value && node_class(x) != CLASS_GENERATED;
}

static const node *unmarked(history *nodes, const node *x) {
  while (x->op == OP_MARK && !is_leaf(nodes, x)) x = x->inputs[0];
  return x;
}

const node *history_source(history *nodes, const node *of) {
  while ((of->op == OP_MARK || of->op == OP_RESHAPE) && !is_leaf(nodes, of)) of = of->inputs[0];
  return of;
}

backing *history_value(history *nodes, const node *of) {
  return history_state(nodes, history_source(nodes, of))->value;
}

backing *history_require_value(history *nodes, const node *leaf) {
  backing *value = history_state(nodes, leaf)->value;
  if (value) return value;
  beneath_marks(leaf); /* has its own words for a placeholder */
  raise_error(TN_ERROR_ARGUMENT,
              "a traced tensor has no value; return it from the traced function, or show it with "
              "tn_call_host");
}

int64_t node_size_bytes(const node *of) {
  int64_t size_bytes = dtype_bytes(of->dtype);
  for (int axis = 0; axis < node_rank(of); axis++) {
    size_bytes = saturating_multiply(size_bytes, node_dim(of, axis)->constant);
  }
  return size_bytes;
}

/* ---- Excerpts */

typedef struct visit {
  const node *at;
  int next_input;
} visit;
typedef LIST(visit) visit_path;

static void enter_node(history *nodes, const node *x, visit_path *path, arena *scratch) {
  x = unmarked(nodes, x);
  node_state *state = history_state(nodes, x);
  if (state->visit == nodes->visit) return;
  state->visit = nodes->visit;
  PUSH(scratch, *path, (visit){x, is_leaf(nodes, x) ? x->input_count : 0});
}

excerpt history_excerpt(history *nodes, node_list roots, arena *scratch) {
  excerpt part = {0};
  visit_path path = {0};
  nodes->visit++;
  FOR_EACH (root, roots) {
    enter_node(nodes, *root, &path, scratch);
    while (path.count > 0) {
      visit *top = &LAST(path);
      if (top->next_input < top->at->input_count) {
        enter_node(nodes, top->at->inputs[top->next_input++], &path, scratch);
        continue;
      }
      history_state(nodes, top->at)->place = part.order.count;
      PUSH(scratch, part.order, top->at);
      if (is_leaf(nodes, top->at)) PUSH(scratch, part.leaves, top->at);
      path.count--;
    }
  }
  return part;
}

int history_place(history *nodes, const node *of) {
  return history_state(nodes, unmarked(nodes, of))->place;
}

backing *excerpt_constant(history *nodes, const excerpt *part, const node *leaf) {
  backing *value = part->freezes ? history_state(nodes, leaf)->value : NULL;
  return value && value->frozen.name ? value : NULL;
}

const node **excerpt_copy(history *nodes, const excerpt *part, copier *job, arena *scratch) {
  const node **copies = NEW_ARRAY(scratch, const node *, part->order.count);
  node_list inputs = {0};
  int leaf_count = 0;
  for (int place = 0; place < part->order.count; place++) {
    const node *x = part->order.items[place];
    if (is_leaf(nodes, x)) {
      const backing *constant = excerpt_constant(nodes, part, x);
      const shape *dims = copy_shape(job, x->shape);
      copies[place] = constant ? node_weight(job->to, &constant->frozen, x->dtype, dims)
                               : node_input(job->to, leaf_count, x->dtype, dims);
      leaf_count++;
      continue;
    }
    inputs.count = 0;
    for (int i = 0; i < x->input_count; i++) {
      PUSH(scratch, inputs, copies[history_place(nodes, x->inputs[i])]);
    }
    copies[place] = copy_node(job, x, inputs.items);
  }
  return copies;
}

/* ---- Renewal */

bool history_is_untidy(const history *nodes, int root_count) {
  if (!nodes->graph) return false;
  int64_t cost = (int64_t)nodes->held_count + root_count;
  int64_t made = nodes->graph->node_count - nodes->first_new_node;
  return made + nodes->operations / OPERATIONS_PER_NODE > 2 * cost + SLACK_NODES ||
         nodes->shadowed_bytes > BYTES_PER_NODE * cost;
}

static void destroy_history(void *nodes) {
  history_destroy(nodes);
}

void history_renew(history *nodes, root_list roots, arena *scratch) {
  history *other = NEW(scratch, history);
  arena_defer(scratch, destroy_history, other);
  history_start(other);
  node_list values = {0};
  FOR_EACH (root, roots) PUSH(scratch, values, **root);
  excerpt live = history_excerpt(nodes, values, scratch);
  copier job = copier_create(other->graph, scratch);
  const node **copies = excerpt_copy(nodes, &live, &job, scratch);
  FOR_EACH (leaf, live.leaves) {
    const node_state *old = history_state(nodes, *leaf);
    node_state *new = history_state(other, copies[old->place]);
    new->value = old->value ? backing_retain(old->value) : NULL;
  }
  FOR_EACH (value, values) history_hold(other, copies[history_place(nodes, *value)]);

  FOR_EACH (root, roots) **root = copies[history_place(nodes, **root)];
  other->first_new_node = other->graph->node_count;
  history old = *nodes;
  *nodes = *other;
  *other = old;
}

/* ---- Substitution */

const node **substitute_nodes(node_list values, node_list from, const node *const *to,
                              arena *scratch) {
  const node **results = arena_copy(scratch, values.items, values.count * sizeof(node *));
  if (from.count == 0) return results;
  int first = INT32_MAX;
  FOR_EACH (old, from) first = (int)smaller(first, (*old)->id);
  table done = {.memory = scratch};
  for (int i = 0; i < from.count; i++) *table_place(&done, &from.items[i]->id, sizeof(int)) = to[i];
  node_list path = {0}, inputs = {0};
  for (int n = 0; n < values.count; n++) {
    PUSH(scratch, path, values.items[n]);
    while (path.count > 0) {
      const node *top = LAST(path);
      const void **place = table_place(&done, &top->id, sizeof(int));
      if (top->id < first) *place = top;
      int waiting = path.count;
      inputs.count = 0;
      for (int i = 0; !*place && i < top->input_count; i++) {
        PUSH(scratch, inputs, table_find(&done, &top->inputs[i]->id, sizeof(int)));
        if (!LAST(inputs)) PUSH(scratch, path, top->inputs[i]);
      }
      if (path.count > waiting) continue;
      if (!*place) *place = node_with_inputs(top, inputs.items);
      path.count--;
    }
    results[n] = table_find(&done, &values.items[n]->id, sizeof(int));
  }
  return results;
}
