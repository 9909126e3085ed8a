/* If, Loop and Scan as jumps. Where paths meet, a value has one cell, and an axis whose length
 * depends on the path has a late size. */
#include "model/outliner.h"
#include "ops/shapes.h"

static const expr *number(const outliner *job, int64_t value) {
  return graph_number(job->owner.graph, value);
}

static const node *as_integer(const node *x, const char *role) {
  if (!expr_is(node_element_count(x), 1)) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s must have one element, and is %s", role, op_describe(x));
  }
  return node_cast(x, TN_I64);
}

/* Returns the step's place, for land_here. */
static int jump(outliner *job, const expr *condition, int target) {
  return add_outline_step(job, (outline_step){OUTLINE_JUMP, .jump = {condition, target}});
}

static void land_here(outliner *job, int place) {
  job->made.outline.items[place].jump.target = job->made.outline.count;
}

static const expr *is_false(const outliner *job, const expr *flag) {
  return expr_equal(flag, number(job, 0));
}

static void move(outliner *job, const node *to, const expr *to_offset, const node *from,
                 const expr *from_offset, const expr *size_bytes) {
  add_outline_step(
      job, (outline_step){OUTLINE_MOVE, .move = {to, from, to_offset, from_offset, size_bytes}});
}

/* ---- Meetings */

typedef struct meeting {
  const node *cell;
  axis_set late; /* the axes whose sizes are its own */
} meeting;

static axis_set differing_axes(const node *a, const node *b) {
  if (a->dtype != b->dtype || node_rank(a) != node_rank(b)) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "a value is %s on one path and %s on another, but in an export only its lengths "
                "may differ",
                op_describe(a), op_describe(b));
  }
  axis_set differing = 0;
  for (int axis = 0; axis < node_rank(a); axis++) {
    differing |= node_dim(a, axis) != node_dim(b, axis) ? AXIS(axis) : 0;
  }
  return differing;
}

/* `other` bounds the late sizes together with `like`; they have no bound if it is NULL. */
static meeting add_meeting(outliner *job, const node *like, const node *other, axis_set late) {
  shape dims = *like->shape;
  for (int axis = 0; axis < dims.rank; axis++) {
    if (!(late & AXIS(axis))) continue;
    int64_t most = other ? node_dim(other, axis)->bounds.max : INT64_MAX;
    dims.dims[axis] =
        add_late_size(job, "length", (interval){0, larger(most, dims.dims[axis]->bounds.max)});
  }
  return (meeting){add_cell(job, like->dtype, &dims), late};
}

/* The new lengths may be in terms of the old, so all are found before any is set. */
static void arrive(outliner *job, const meeting *at, const node *const *cells, int count) {
  expr_list sizes = {0}, lengths = {0};
  for (int n = 0; n < count; n++) {
    for (int axis = 0; axis < node_rank(cells[n]); axis++) {
      if (!(at[n].late & AXIS(axis))) continue;
      PUSH(job->owner.scratch, sizes, node_dim(at[n].cell, axis));
      PUSH(job->owner.scratch, lengths, add_late_size(job, "next", LAST(sizes)->bounds));
      set_size(job, LAST(lengths), node_dim(cells[n], axis));
    }
  }
  for (int n = 0; n < sizes.count; n++) set_size(job, sizes.items[n], lengths.items[n]);
  for (int n = 0; n < count; n++) {
    move(job, at[n].cell, number(job, 0), cells[n], number(job, 0), bytes_of_node(at[n].cell));
  }
}

/* ---- If */

typedef struct choice {
  outliner *job;
  const onnx_call *call;
  node_list outputs;
} choice;

static node_list walk_branch(outliner *job, const onnx_call *call, bool holds) {
  const onnx_block *branch = call_block(call, holds ? "then_branch" : "else_branch", 0);
  return walk_block(job, branch, (node_list){0});
}

/*   unless the condition, go to B
 *   the first branch; go to C
 *   B: the second branch; arrive; go to D
 *   C: arrive from the first, whose cells could not be made before both branches were known
 *   D: */
static void branch_at_run_time(void *state) {
  choice *made = state;
  outliner *job = made->job;
  const node *flag = as_integer(node_cast(call_input(made->call, 0), TN_BOOL), "the condition");
  const node *cell = store_live_values(job, made->call->step, (node_list){&flag, 1, 1})[0];
  int to_second = jump(job, is_false(job, size_in(job, flag, cell)), 0);
  outline_mark before = mark_outline(job);
  node_list first = walk_branch(job, made->call, true);
  const node *const *first_cells = store_values(job, first);
  int to_first_arrival = jump(job, NULL, 0);
  restore_values(job, &before);
  land_here(job, to_second);
  node_list second = walk_branch(job, made->call, false);
  if (first.count != second.count) check_output_count(first.count, second.count);
  const node *const *second_cells = store_values(job, second);
  restore_values(job, &before);

  int count = (int)smaller(first.count, second.count);
  meeting *results = NEW_ARRAY(job->owner.scratch, meeting, count);
  for (int n = 0; n < count; n++) {
    const node *a = first.items[n], *b = second.items[n];
    results[n] = add_meeting(job, a, b, differing_axes(a, b));
    PUSH(job->owner.scratch, made->outputs, results[n].cell);
  }
  arrive(job, results, second_cells, count);
  int to_end = jump(job, NULL, 0);
  land_here(job, to_first_arrival);
  arrive(job, results, first_cells, count);
  land_here(job, to_end);
}

/* A condition on sizes often guards a branch that suits no other sizes. If the two cannot meet,
 * the likelier is taken and required, as the JIT does. */
node_list outline_if(outliner *job, const onnx_call *call) {
  const node *condition = call_input(call, 0);
  failure caught = {TN_ERROR_UNSUPPORTED, "the condition must be one number"};
  const origin *culprit = NULL;
  if (condition->op != OP_LITERAL) {
    outline_mark before = mark_outline(job);
    choice made = {job, .call = call};
    if (attempt(branch_at_run_time, &made, &caught) == TN_OK) return made.outputs;
    if (caught.status != TN_ERROR_UNSUPPORTED && caught.status != TN_ERROR_ARGUMENT) {
      raise_again(&caught);
    }
    culprit = call->graph->current_origin;
    rewind_outline(job, &before);
  }
  const known_value *known = known_values(job->owner.known, condition);
  if (known && !known->size && expr_is(node_element_count(condition), 1)) {
    return walk_branch(job, call, scalar_as_real(condition->dtype, known->number) != 0);
  }
  if (culprit) call->graph->current_origin = culprit;
  raise_again(&caught);
}

/* ---- Rounds. A body takes and gives states, and gives results that are collected. */

typedef struct rounds {
  outliner *job;
  const onnx_block *body;
  const expr *round, *limit;
  const expr *goes_on; /* of a Loop, whose body also takes the round, and takes and gives this */
  bool may_stop_early;
  int state_count, sequence_count, result_count;
  const node *const *given; /* the cells of the first states, then of the scanned sequences */
  axis_set *late;           /* by state */
  meeting *states;
  const node **collected;
} rounds;

static node_list body_inputs(const rounds *loop) {
  outliner *job = loop->job;
  graph *built = job->owner.graph;
  arena *scratch = job->owner.scratch;
  node_list inputs = {0};
  if (loop->goes_on) {
    PUSH(scratch, inputs, node_size(built, loop->round, &(shape){0}));
    PUSH(scratch, inputs, node_literal(built, TN_BOOL, (scalar){.integer = 1}, &(shape){0}));
  }
  for (int n = 0; n < loop->state_count; n++) PUSH(scratch, inputs, loop->states[n].cell);
  for (int n = 0; n < loop->sequence_count; n++) {
    const node *whole = loop->given[loop->state_count + n];
    shape dims = shape_part(whole->shape, 1, node_rank(whole) - 1);
    PUSH(scratch, inputs, add_cell(job, whole->dtype, &dims));
    const expr *size_bytes = bytes_of_node(LAST(inputs));
    move(job, LAST(inputs), number(job, 0), whole, expr_mul(loop->round, size_bytes), size_bytes);
  }
  return inputs;
}

/* Sizes that were made from the round on may change within the loop. Results are stacked, so a
 * length in terms of those is required to be that of the round before. */
static const expr *steady_length(const rounds *loop, const expr *length) {
  outliner *job = loop->job;
  expr_list variables = {0};
  expr_collect_variables(length, job->owner.scratch, &variables);
  bool may_change = false;
  FOR_EACH (size, variables) may_change |= (*size)->size_number >= loop->round->size_number;
  if (!may_change) return length;
  const expr *steady = add_late_size(job, "length", (interval){0, larger(length->bounds.max, 1)});
  const expr *is_same = expr_equal(length, steady);
  if (is_same) graph_require(job->owner.graph, expr_max(expr_times(loop->round, -1), is_same));
  store_values(job, (node_list){0});
  set_size(job, steady, length);
  return steady;
}

static const node *collect(const rounds *loop, const node *cell) {
  outliner *job = loop->job;
  const expr *size_bytes = bytes_of_node(cell);
  shape dims = {1, {loop->may_stop_early ? loop->round : expr_at_least(loop->limit, 0)}};
  for (int axis = 0; axis < node_rank(cell); axis++) {
    shape_append(&dims, steady_length(loop, node_dim(cell, axis)));
  }
  const node *all = add_cell(job, cell->dtype, &dims);
  move(job, all, expr_mul(loop->round, size_bytes), cell, number(job, 0), size_bytes);
  return all;
}

/* Returns false if it found another axis of a state that changes; the outline is then no good. */
static bool try_rounds(rounds *loop) {
  outliner *job = loop->job;
  for (int n = 0; n < loop->state_count; n++) {
    loop->states[n] = add_meeting(job, loop->given[n], NULL, loop->late[n]);
  }
  arrive(job, loop->states, loop->given, loop->state_count);
  set_size(job, loop->round, number(job, 0));
  int top = jump(job, expr_nonnegative(expr_sub(loop->round, loop->limit)), 0);
  int stop = loop->goes_on ? jump(job, is_false(job, loop->goes_on), 0) : top;
  node_list outputs = walk_block(job, loop->body, body_inputs(loop));
  int first_state = loop->goes_on != NULL;
  if (loop->goes_on) {
    const node *flag = outputs.items[0];
    loop->may_stop_early |= flag->op != OP_LITERAL || flag->as.literal.integer == 0;
    outputs.items[0] = as_integer(node_cast(flag, TN_BOOL), "the condition");
  }
  bool is_settled = true;
  for (int n = 0; n < loop->state_count; n++) {
    axis_set changed = differing_axes(loop->states[n].cell, outputs.items[first_state + n]);
    is_settled &= !(changed & ~loop->late[n]);
    loop->late[n] |= changed;
  }
  if (!is_settled) return false;

  const node *const *cells = store_values(job, outputs) + first_state;
  for (int n = 0; n < loop->result_count; n++) {
    loop->collected[n] = collect(loop, cells[loop->state_count + n]);
  }
  arrive(job, loop->states, cells, loop->state_count);
  if (loop->goes_on) read_size(job, loop->goes_on, cells[-1]);
  set_size(job, loop->round, expr_plus(loop->round, 1));
  jump(job, NULL, top);
  land_here(job, top);
  land_here(job, stop);
  return true;
}

/* Returns the last states, then the results along a new first axis. */
static node_list outline_rounds(rounds *loop) {
  outliner *job = loop->job;
  arena *scratch = job->owner.scratch;
  int carried = loop->state_count + (loop->goes_on != NULL);
  loop->result_count = loop->body->outputs.count - carried;
  if (loop->result_count < 0) {
    raise_error(TN_ERROR_FILE, "the body gives %d outputs, but carries %d values",
                loop->body->outputs.count, carried);
  }
  loop->round = add_late_size(job, "round", (interval){0, larger(loop->limit->bounds.max, 1)});
  loop->late = NEW_ARRAY(scratch, axis_set, loop->state_count);
  loop->states = NEW_ARRAY(scratch, meeting, loop->state_count);
  loop->collected = NEW_ARRAY(scratch, const node *, loop->result_count);
  outline_mark before = mark_outline(job);
  while (!try_rounds(loop)) rewind_outline(job, &before);
  restore_values(job, &before);
  node_list outputs = {0};
  for (int n = 0; n < loop->state_count; n++) PUSH(scratch, outputs, loop->states[n].cell);
  for (int n = 0; n < loop->result_count; n++) PUSH(scratch, outputs, loop->collected[n]);
  return outputs;
}

node_list outline_loop(outliner *job, const onnx_call *call) {
  enum { LIMIT, CONDITION, FIRST_STATE };
  static const char *const roles[] = {"the trip count", "the condition"};
  node_list given = {0};
  for (int n = 0; n < larger(call->inputs.count, FIRST_STATE); n++) {
    const node *x = n < FIRST_STATE ? call_optional_input(call, n) : call_input(call, n);
    scalar absent = {.integer = n == LIMIT ? INT64_MAX : 1};
    if (!x) x = node_literal(call->graph, TN_I64, absent, &(shape){0});
    if (n < FIRST_STATE) x = known_fold(job->owner.known, as_integer(x, roles[n]));
    PUSH(job->owner.scratch, given, x);
  }
  const node *const *cells = store_live_values(job, call->step, given);
  const expr *starts = size_in(job, given.items[CONDITION], cells[CONDITION]);
  rounds loop = {job,
                 call_block(call, "body", given.count),
                 .limit = size_in(job, given.items[LIMIT], cells[LIMIT]),
                 .goes_on = add_late_size(job, "goes_on", (interval){0, 1}),
                 .may_stop_early = !expr_is(starts, 1),
                 .state_count = given.count - FIRST_STATE,
                 .given = cells + FIRST_STATE};
  set_size(job, loop.goes_on, starts);
  return outline_rounds(&loop);
}

node_list outline_scan(outliner *job, const onnx_call *call) {
  if (call->opset < 9) raise_error(TN_ERROR_UNSUPPORTED, "a Scan of opset 8 cannot be exported");
  node_list given = call_all_inputs(call);
  int64_t sequence_count = call_required_integer(call, "num_scan_inputs");
  if (sequence_count < 1 || sequence_count > given.count) {
    raise_error(TN_ERROR_FILE, "it cannot scan %lld of its inputs", (long long)sequence_count);
  }
  rounds loop = {job, call_block(call, "body", given.count), .sequence_count = (int)sequence_count,
                 .state_count = given.count - (int)sequence_count};
  for (int n = 0; n < loop.sequence_count; n++) {
    const node **x = &given.items[loop.state_count + n];
    *x = op_move_axis(*x, call_integer_at(call, "scan_input_axes", n, 0), 0);
    if (call_integer_at(call, "scan_input_directions", n, 0)) *x = op_flip(*x, 0);
    if (n == 0) loop.limit = node_dim(*x, 0);
    if (op_same_size(call->graph, loop.limit, node_dim(*x, 0))) continue;
    raise_error(TN_ERROR_ARGUMENT, "the scanned axes have lengths %s and %s",
                expr_string(loop.limit), expr_string(node_dim(*x, 0)));
  }
  ENSURE(loop.limit);
  loop.given = store_live_values(job, call->step, given);
  node_list outputs = outline_rounds(&loop);
  for (int n = 0; n < loop.result_count; n++) {
    const node **y = &outputs.items[loop.state_count + n];
    if (call_integer_at(call, "scan_output_directions", n, 0)) *y = op_flip(*y, 0);
    *y = op_move_axis(*y, 0, call_integer_at(call, "scan_output_axes", n, 0));
  }
  return outputs;
}
