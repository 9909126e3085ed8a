/* Grows a group forwards from each anchor: a contraction gains its bias, activation and residual;
 * a reduction gains the rest of its softmax or norm.
 *
 * A node joins the latest group that it depends on, if every input either is a member, at the same
 * position, or depends only on earlier groups. So groups never wait for each other in a cycle. */
#include "graph/patterns.h"
#include "graph/views.h"
#include "schedule/fusion.h"
#include "schedule/planners.h"

enum { MOST_MEMBERS = 160, MOST_MERGES = 4 };

kernel *kernel_create(graph *owner, const node *anchor, const shape *space, axis_set reduced) {
  kernel *made = NEW(owner->memory, kernel);
  *made = (kernel){anchor, shape_counters(space, "i"), reduced, .index_dtype = TN_I64};
  return made;
}

static const position *keep(fusion *state, position at) {
  return arena_copy(state->scratch, &at, sizeof at);
}

/* The position of a reduction's result: the point, less its reduced axes. */
static position row_of(const kernel *in) {
  position row = in->counters;
  for (int axis = 0; axis < row.rank; axis++) {
    if (in->reduced & AXIS(axis)) row.dims[axis] = graph_number(in->anchor->graph, 0);
  }
  return row;
}

static axis_set axes_run_along(const node *anchor) {
  if (anchor->op == OP_REDUCE) return anchor->as.reduce.axes;
  if (anchor->op == OP_SCAN) return AXIS(anchor->as.scan.axis);
  if (anchor->op == OP_SORT) return AXIS(anchor->as.sort.axis);
  return anchor->op == OP_SCATTER ? AXIS(anchor->as.scatter.axis) : 0;
}

static bool works_on_memory(const node *x) {
  return x->op == OP_CUSTOM || x->op == OP_COLLECTIVE;
}

/* Nothing joins after a barrier, nor after an anchor that works in its own output. */
static bool ends_its_group(const node *x) {
  return x->op == OP_BARRIER || x->op == OP_SORT || x->op == OP_SCATTER || works_on_memory(x);
}

static void start_group(fusion *state, const node *anchor) {
  ENSURE(anchor->op != OP_CONVOLVE);
  bool reduces = anchor->op == OP_REDUCE;
  axis_set reduced = axes_run_along(anchor);
  const shape *space = reduces ? anchor->inputs[0]->shape : anchor->shape;
  kernel *made = kernel_create(anchor->graph, anchor, space, reduced);
  fusion_note *note = &state->notes[anchor->id];
  note->home = arena_copy(state->scratch, &(group){made, state->groups.count, 1, note->latest},
                          sizeof(group));
  PUSH(state->scratch, state->groups, note->home);
  note->at = keep(state, reduces ? row_of(made) : made->counters);
  note->latest = note->home->number;
  if (anchor->op == OP_ATTENTION || anchor->op == OP_ATTENTION_PART)
    state->notes[anchor->inputs[QUERIES]->id].attends = note->home;
  for (int i = 0; works_on_memory(anchor) && i < anchor->input_count; i++)
    state->notes[anchor->inputs[i]->id].is_stored = true;
}

/* Within a row kernel, a further reduction of the same rows, or the way back from one. */
static const position *position_in_rows(fusion *state, const node *next, const kernel *in,
                                        const position *source) {
  if (in->anchor->op != OP_REDUCE) return NULL;
  const shape *space = in->anchor->inputs[0]->shape;
  position row = row_of(in);
  if (next->op == OP_EXPAND) {
    bool restores_rows = next->shape == space && next->inputs[0]->shape == in->anchor->shape;
    return restores_rows && shape_equal(source, &row) ? &in->counters : NULL;
  }
  bool same_rows = next->inputs[0]->shape == space && next->as.reduce.axes == in->reduced;
  return same_rows && shape_equal(source, &in->counters) ? keep(state, row) : NULL;
}

/* A group's vectors run along the last axis, and would be scattered lane by lane. A kernel of its
 * own can at least write whole ones. */
static bool scatters_lanes(const node *next) {
  enum { FEWEST_TO_MATTER = 4096 };
  if (next->op != OP_PERMUTE || expr_estimate(node_element_count(next)) < FEWEST_TO_MATTER)
    return false;
  int last = node_rank(next) - 1;
  while (last > 0 && expr_is(node_dim(next, last), 1)) last--;
  return long_axes(next->inputs[0]->shape) >> next->as.order.from[last] > 1;
}

static const position *position_in(fusion *state, const node *next, const kernel *in,
                                   const position *source) {
  if (node_class(next) == CLASS_ELEMENTWISE) return source;
  if (scatters_lanes(next)) return NULL;
  if (next->op == OP_RESHAPE || next->op == OP_PERMUTE) {
    return keep(state, view_destination(next, source));
  }
  bool is_row_step = next->op == OP_EXPAND || next->op == OP_REDUCE;
  return is_row_step ? position_in_rows(state, next, in, source) : NULL;
}

static bool try_to_join(fusion *state, const node *next) {
  fusion_note *note = &state->notes[next->id];
  const fusion_note *source = NULL;
  for (int i = 0; i < next->input_count; i++) {
    const fusion_note *input = &state->notes[next->inputs[i]->id];
    if (input->latest != note->latest) continue;
    if (!input->home || input->is_stored || ends_its_group(next->inputs[i])) return false;
    if (source && !shape_equal(source->at, input->at)) return false;
    source = input;
  }
  if (!source || source->home->member_count == MOST_MEMBERS) return false;
  note->at = position_in(state, next, source->home->kernel, source->at);
  if (!note->at) return false;
  note->home = source->home;
  note->home->member_count++;
  return true;
}

/* Reductions over the same rows of the same memory share their passes: a mean and a mean square, or
 * the two sums in a norm's gradient. */
static bool try_to_join_sibling(fusion *state, const node *next) {
  enum { FARTHEST_SIBLING = 8 };
  fusion_note *note = &state->notes[next->id];
  int first = (int)larger(note->latest + 1, state->groups.count - FARTHEST_SIBLING);
  for (int number = state->groups.count - 1; number >= first && next->op == OP_REDUCE; number--) {
    group *home = state->groups.items[number];
    const node *anchor = home->kernel->anchor;
    if (anchor->op != OP_REDUCE || anchor->as.reduce.axes != next->as.reduce.axes) continue;
    if (anchor->inputs[0]->shape != next->inputs[0]->shape || home->latest_read != note->latest)
      continue;
    uint64_t shared = state->notes[anchor->inputs[0]->id].sources & note->sources;
    if (!shared || home->member_count >= MOST_MEMBERS / 4) continue;
    *note = (fusion_note){home, state->notes[anchor->id].at, .latest = number};
    home->member_count++;
    return true;
  }
  return false;
}

/* A part of attention's gradient joins a group that makes the same scores. It reads nothing that
 * the anchor does not. */
static bool try_to_accompany(fusion *state, const node *next) {
  if (next->op != OP_ATTENTION_PART) return false;
  fusion_note *note = &state->notes[next->id];
  group *home = state->notes[next->inputs[QUERIES]->id].attends;
  if (!home || home->kernel->companion || home->number < note->latest ||
      !can_accompany(next, home->kernel->anchor))
    return false;
  position at = home->kernel->counters;
  if (next->as.part.which == PART_LOG_TOTAL) at.dims[at.rank - 1] = graph_number(next->graph, 0);
  *note = (fusion_note){home, keep(state, at), .latest = home->number};
  home->kernel->companion = next;
  home->member_count++;
  return true;
}

static bool merges_axes(const node *x) {
  if (x->op != OP_RESHAPE || expr_is(node_element_count(x), 0)) return false;
  position at = shape_counters(x->shape, "i");
  position source = view_source(x, &at);
  for (int from = 0; from < source.rank; from++) {
    for (int to = 0; to < at.rank; to++) {
      if (!expr_stride(source.dims[from], at.dims[to])) return true;
    }
  }
  return false;
}

/* Each merge takes an index apart by division, which repeats it once for every axis. Along a chain
 * of shuffles that is exponential, so the chain is cut by a store. */
static void cut_long_shuffle(fusion *state, const node *x) {
  if (node_class(x) == CLASS_ANCHOR || x->op == OP_BARRIER) return;
  fusion_note *note = &state->notes[x->id];
  for (int i = 0; i < x->input_count; i++) {
    const fusion_note *input = &state->notes[x->inputs[i]->id];
    if (!input->is_stored) note->merges = (int)larger(note->merges, input->merges);
  }
  note->merges += merges_axes(x);
  note->is_stored = note->merges == MOST_MERGES;
}

void grow_groups(fusion *state) {
  FOR_EACH (next, state->order) {
    fusion_note *note = &state->notes[(*next)->id];
    note->latest = -1;
    for (int i = 0; i < (*next)->input_count; i++) {
      const fusion_note *input = &state->notes[(*next)->inputs[i]->id];
      note->latest = (int)larger(note->latest, input->latest);
      if ((*next)->op != OP_EXPAND) note->sources |= input->sources;
    }
    bool has_joined = try_to_join(state, *next) || try_to_join_sibling(state, *next) ||
                      try_to_accompany(state, *next);
    if (!has_joined && node_class(*next) == CLASS_ANCHOR) start_group(state, *next);
    cut_long_shuffle(state, *next);
    if (state->machine->warp_size) find_roots(state, *next);
    if (node_class(*next) == CLASS_ANCHOR || node_class(*next) == CLASS_STORED)
      note->sources = UINT64_C(1) << (*next)->id % 64;
  }
}
