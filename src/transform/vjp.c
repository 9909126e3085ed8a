/* Reverse mode: from the outputs back, each node hands its cotangent to its inputs. */
#include "graph/origin.h"
#include "graph/patterns.h"
#include "ops/elementwise.h"
#include "transform/calls.h"
#include "transform/cotangent.h"
#include "transform/region.h"
#include "transform/rules.h"

typedef struct backward_pass {
  region active;
  cotangent *cotangents;         /* by place */
  const node ***call_cotangents; /* by the place of a call, then by output */
  const node **arguments;        /* by place: see find_argument */
} backward_pass;

static bool has_derivative(const node *x) {
  if (node_is_mark(x, MARK_CALL)) return true;
  return dtype_is(x->dtype, FLOATING) && x->op != OP_BITCAST && !node_is_mark(x, MARK_STOP);
}

/* NULL if x does not depend on anything watched. */
static cotangent *cotangent_of(const backward_pass *pass, const node *x) {
  int place = region_place(&pass->active, x);
  return place < 0 ? NULL : &pass->cotangents[place];
}

static void send(const backward_pass *pass, const node *to, share added) {
  if (!added.value || !cotangent_of(pass, to)) return;
  ENSURE(added.value->shape == to->shape && added.value->dtype == to->dtype);
  cotangent_add(cotangent_of(pass, to), added);
}

static void apply(const backward_pass *pass, pull_rule *rule, const node *y, share g) {
  for (int i = 0; i < y->input_count; i++) {
    const node *to = y->op == OP_CONVOLVE && i == 0 ? convolved_image(y) : y->inputs[i];
    if (cotangent_of(pass, to)) send(pass, to, (share){rule(y, g.value, i), g.mask, g.scale});
  }
}

static void pull_where(const backward_pass *pass, const node *y, share g) {
  for (int i = 1; i <= 2; i++) {
    const node *taken = i == 1 ? y->inputs[0] : op_not(y->inputs[0]);
    send(pass, y->inputs[i], (share){g.value, g.mask ? op_and(g.mask, taken) : taken, g.scale});
  }
}

static void pull_concat(const backward_pass *pass, const node *y, const node *g) {
  const expr *start = graph_number(y->graph, 0);
  for (int i = 0; i < y->input_count; i++) {
    const expr *length = node_dim(y->inputs[i], y->as.axis);
    send(pass, y->inputs[i], (share){.value = node_slice(g, y->as.axis, start, 1, length)});
    start = expr_add(start, length);
  }
}

static void keep_part(const backward_pass *pass, const node *y, const node *g) {
  PUSH(pass->active.memory, cotangent_of(pass, y->inputs[0])->parts, (part_share){y, g});
}

/* A part of attention is differentiated as it is spelled out. */
static void pull_attention_part(const backward_pass *pass, const node *y, const node *g) {
  const node *inputs[SLOPE_INPUTS];
  const node *watched[SLOPE_INPUTS];
  const node *gradients[SLOPE_INPUTS];
  int count = 0;
  for (int i = 0; i < y->input_count; i++) {
    inputs[i] = y->inputs[i];
    if (cotangent_of(pass, inputs[i])) inputs[i] = watched[count++] = node_watch(inputs[i]);
  }
  const node *spelled = spell_out_attention(node_with_inputs(y, inputs));
  pull_back(NODES(&spelled, 1), NODES(&g, 1), NODES(watched, count), gradients);
  for (int i = 0; i < count; i++) send(pass, watched[i]->inputs[0], (share){.value = gradients[i]});
}

/* A result's cotangent waits for those of the others. The call is older, so its turn comes later.
 */
static void pull_mark(const backward_pass *pass, const node *y, share g) {
  if (y->as.mark.kind != MARK_RESULT) {
    send(pass, y->inputs[0], g);
    return;
  }
  const node *call = y->inputs[1];
  const node ***waiting = &pass->call_cotangents[region_place(&pass->active, call)];
  if (!*waiting) *waiting = NEW_ARRAY(pass->active.memory, const node *, call->as.mark.number);
  (*waiting)[y->as.mark.number] = share_value(g);
}

/* ---- Curves: arithmetic on one node and on numbers */

static const node *argument_of(const backward_pass *pass, const node *x) {
  int place = region_place(&pass->active, x);
  return place < 0 ? x : pass->arguments[place];
}

/* The node that y is a curve of, or else y itself. Conditions do not count. */
static const node *find_argument(const backward_pass *pass, const node *y) {
  const node *found = NULL;
  for (int i = node_is_alu(y, ALU_WHERE); y->op == OP_ALU && i < y->input_count; i++) {
    if (is_constant_number(y->inputs[i])) continue;
    const node *argument = argument_of(pass, y->inputs[i]);
    if (found && found != argument) return y;
    found = argument;
  }
  return found ? found : y;
}

/* Where two branches of a curve meet, the cotangent steps aside until the argument is reached. */
static share enter_or_leave_curve(const backward_pass *pass, const node *y, share g) {
  if (argument_of(pass, y) == y) return share_scaled(g);
  const node *a = y->inputs[y->input_count - 1];
  const node *b = y->inputs[larger(y->input_count - 2, 0)];
  bool joins_branches = a != b && !is_constant_number(a) && !is_constant_number(b);
  return joins_branches && !g.scale ? (share){node_like(y, 1), g.mask, g.value} : g;
}

/* ---- The walk */

static void pull_node(const backward_pass *pass, const node *y, share g) {
  shortcut way = find_shortcut(y);
  bool keeps_mask = way.operand ? way.is_elementwise : node_class(y) == CLASS_ELEMENTWISE;
  g = keeps_mask ? enter_or_leave_curve(pass, y, g) : (share){.value = share_value(g)};
  if (way.operand) {
    send(pass, way.operand, (share){way.pull(y, g.value, way.operand), g.mask, g.scale});
    return;
  }
  switch (y->op) {
    case OP_ALU:
      y->as.alu == ALU_WHERE ? pull_where(pass, y, g) : apply(pass, pull_alu, y, g);
      break;
    case OP_CAST:
    case OP_BARRIER:
      send(pass, y->inputs[0], (share){node_cast(g.value, y->inputs[0]->dtype), g.mask, g.scale});
      break;
    case OP_MARK: pull_mark(pass, y, g); break;
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_EXPAND:
    case OP_WINDOW:
    case OP_UNPACK: apply(pass, pull_view, y, g); break;
    case OP_SLICE:
    case OP_GATHER: keep_part(pass, y, g.value); break;
    case OP_PAD: apply(pass, pull_pad, y, g); break;
    case OP_CONCAT: pull_concat(pass, y, g.value); break;
    case OP_REDUCE: apply(pass, pull_reduce, y, g); break;
    case OP_SCAN: apply(pass, pull_scan, y, g); break;
    case OP_SCATTER: apply(pass, pull_scatter, y, g); break;
    case OP_CONTRACT: apply(pass, pull_contract, y, g); break;
    case OP_CONVOLVE: apply(pass, pull_convolve, y, g); break;
    case OP_ATTENTION: apply(pass, pull_attention, y, g); break;
    case OP_ATTENTION_PART: pull_attention_part(pass, y, g.value); break;
    case OP_PACK_CODES:
    case OP_CONTRACT_CODES: UNREACHABLE();
    case OP_COLLECTIVE: apply(pass, pull_collective, y, g); break;
    case OP_CUSTOM:
      raise_error(TN_ERROR_UNSUPPORTED,
                  "the kernel that computes %s has no gradient; give it a custom one",
                  y->as.custom->name);
    case OP_INPUT:
    case OP_WEIGHT:
    case OP_PREPARED:
    case OP_LITERAL:
    case OP_SIZE:
    case OP_IOTA:
    case OP_BITCAST:
    case OP_SORT: UNREACHABLE();
  }
}

static void step_back(const backward_pass *pass, int place) {
  const node *y = pass->active.order.items[place];
  y->graph->current_origin = node_origin(y);
  if (pass->call_cotangents[place]) {
    call_shares shares = pull_call(y, pass->call_cotangents[place], &pass->active);
    FOR_EACH (next, shares) send(pass, next->to, (share){.value = next->value});
  }
  share g = cotangent_total(&pass->cotangents[place], pass->active.memory);
  bool leads_on = has_derivative(y) && region_feeds(&pass->active, y);
  if (g.value && leads_on && !is_empty(y)) pull_node(pass, y, g);
}

void pull_back(node_list outputs, node_list cotangents, node_list watched, const node **gradients) {
  if (watched.count == 0) return;
  graph *owner = watched.items[0]->graph;
  const origin *caller = owner->current_origin;
  backward_pass pass = {.active = region_between(watched, outputs, has_derivative)};
  int count = pass.active.order.count;
  pass.cotangents = NEW_ARRAY(pass.active.memory, cotangent, count);
  pass.call_cotangents = NEW_ARRAY(pass.active.memory, const node **, count);
  pass.arguments = NEW_ARRAY(pass.active.memory, const node *, count);
  for (int place = 0; place < count; place++) {
    pass.arguments[place] = find_argument(&pass, pass.active.order.items[place]);
  }
  for (int i = 0; i < outputs.count; i++) {
    send(&pass, outputs.items[i], (share){.value = cotangents.items[i]});
  }
  for (int place = count - 1; place >= 0; place--) step_back(&pass, place);
  owner->current_origin = caller;
  for (int i = 0; i < watched.count; i++) {
    const cotangent *found = cotangent_of(&pass, watched.items[i]);
    gradients[i] = found ? share_value(found->whole) : NULL;
  }
  arena_destroy(pass.active.memory);
}

/* ---- The two modes */

static void check_watched(node_list watched) {
  for (int i = 0; i < watched.count; i++) {
    if (dtype_is(watched.items[i]->dtype, FLOATING)) continue;
    raise_error(TN_ERROR_ARGUMENT,
                "cannot differentiate with respect to value %d, which is %s; cast it to a floating "
                "type first",
                i, op_describe(watched.items[i]));
  }
}

void check_directions(node_list directions, const char *role, node_list values, const char *owner) {
  ENSURE(directions.count == values.count);
  for (int i = 0; i < values.count; i++) {
    const node *direction = directions.items[i];
    const node *value = values.items[i];
    if (direction && !dtype_is(value->dtype, FLOATING)) {
      raise_error(TN_ERROR_ARGUMENT, "%s %d is %s, and only floating types have a gradient", owner,
                  i, op_describe(value));
    }
    if (direction && (direction->dtype != value->dtype || direction->shape != value->shape)) {
      raise_error(TN_ERROR_ARGUMENT, "%s %d is %s, but its %s is %s", owner, i, op_describe(value),
                  role, op_describe(direction));
    }
  }
}

void vjp(node_list outputs, node_list cotangents, node_list watched, const node **gradients) {
  check_watched(watched);
  check_directions(cotangents, "cotangent", outputs, "output");
  pull_back(outputs, cotangents, watched, gradients);
  for (int i = 0; i < watched.count; i++) {
    if (!gradients[i]) gradients[i] = node_like(watched.items[i], 0);
  }
}

/* The gradients are linear in the cotangents, so pulling the tangents back through them undoes the
 * transposition. What comes out runs forwards, and needs no rules of its own. */
void jvp(node_list outputs, node_list tangents, node_list watched, const node **changes) {
  check_watched(watched);
  check_directions(tangents, "tangent", watched, "input");
  if (outputs.count == 0) return;
  arena *scratch = arena_create_child(outputs.items[0]->graph->memory);
  const node **probes = NEW_ARRAY(scratch, const node *, outputs.count);
  const node **gradients = NEW_ARRAY(scratch, const node *, watched.count);
  for (int j = 0; j < outputs.count; j++) probes[j] = node_watch(node_like(outputs.items[j], 0));
  pull_back(outputs, NODES(probes, outputs.count), watched, gradients);
  for (int i = 0; i < watched.count; i++) {
    if (!gradients[i]) gradients[i] = node_like(watched.items[i], 0);
  }
  pull_back(NODES(gradients, watched.count), tangents, NODES(probes, outputs.count), changes);
  for (int j = 0; j < outputs.count; j++) {
    if (!changes[j]) changes[j] = node_like(outputs.items[j], 0);
  }
  arena_destroy(scratch);
}
