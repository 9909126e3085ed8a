#include "support/random_graph.h"

#include <inttypes.h>
#include <math.h>

#include "graph/origin.h"
#include "graph/patterns.h"
#include "ops/elementwise.h"
#include "support/harness.h"
#include "support/random_steps.h"
#include "transform/transform.h"

/* ---- Draws */

int64_t draw(grower *g, int64_t low, int64_t high) {
  return random_between(&g->seed, low, high);
}

bool one_in(grower *g, int odds) {
  return draw(g, 1, odds) == 1;
}

tn_dtype draw_dtype(grower *g, int families) {
  if (families & FLOATING && g->is_smooth) return TN_F64;
  if (families & FLOATING && one_in(g, 2)) return TN_F32;
  for (;;) {
    tn_dtype dtype = (tn_dtype)draw(g, 0, DTYPE_COUNT - 1);
    if (dtype_is(dtype, families)) return dtype;
  }
}

const expr *draw_constant_dim(grower *g, int64_t most) {
  int64_t kind = draw(g, 0, 99);
  int64_t length = kind < 1    ? 0
                   : kind < 12 ? 1
                   : kind < 50 ? draw(g, 2, 7)
                   : kind < 70 ? INT64_C(8) << draw(g, 0, 4)
                   : kind < 90 ? draw(g, 9, 70)
                               : draw(g, 71, 300);
  return graph_number(g->graph, length <= most ? length : draw(g, 1, larger(most, 1)));
}

const expr *draw_dim(grower *g, int64_t most) {
  const expr *size = g->graph->sizes.items[one_in(g, 3)];
  return one_in(g, 4) && largest_value(size) <= most ? size : draw_constant_dim(g, most);
}

permutation draw_permutation(grower *g, int rank) {
  permutation order = permutation_identity(rank);
  for (int axis = 1; axis < rank; axis++) {
    int other = (int)draw(g, 0, axis);
    order.from[axis] = order.from[other];
    order.from[other] = (uint8_t)axis;
  }
  return order;
}

static scalar random_scalar(uint64_t *seed, tn_dtype dtype, bool is_extreme) {
  static const double extremes[] = {NAN, INFINITY, -INFINITY, -0.0, 100, -200};
  if (dtype == TN_BOOL) return (scalar){.integer = random_between(seed, 0, 1)};
  if (dtype_is(dtype, FLOATING)) {
    if (is_extreme) return scalar_of_real(dtype, extremes[random_bits(seed) % COUNT_OF(extremes)]);
    double value = ldexp((double)random_between(seed, -(1 << 30), 1 << 30), -29);
    return scalar_of_real(dtype, random_between(seed, 0, 15) ? value : round(2 * value) / 2);
  }
  if (!is_extreme) {
    return scalar_of_integer(dtype, random_between(seed, dtype_is(dtype, SIGNED) ? -9 : 0, 9));
  }
  if (random_bits(seed) % 2) return scalar_of_integer(dtype, (int64_t)random_bits(seed));
  return random_bits(seed) % 2 ? scalar_lowest(dtype) : scalar_highest(dtype);
}

scalar draw_scalar(grower *g, tn_dtype dtype) {
  static const double notable[] = {0, 1, -1, 2, 3, 0.5};
  if (one_in(g, 2)) return scalar_of_real(dtype, notable[draw(g, 0, COUNT_OF(notable) - 1)]);
  return random_scalar(&g->seed, dtype, g->has_extremes && one_in(g, 3));
}

int64_t largest_value(const expr *size) {
  return larger(1, expr_evaluate(size, (int64_t[]){LARGEST_N, LARGEST_M}));
}

int64_t largest_count(const shape *dims) {
  int64_t count = 1;
  for (int axis = 0; axis < dims->rank; axis++) count *= largest_value(dims->dims[axis]);
  return count;
}

/* ---- Sources */

static void *fill(input_filling how, tn_dtype dtype, int64_t count, const int64_t *sizes,
                  arena *memory) {
  void *bytes = arena_allocate(memory, (size_t)count, tn_dtype_size(dtype));
  int64_t limit = how.index_limit ? expr_evaluate(how.index_limit, sizes) : 0;
  int64_t rarity = dtype_is(dtype, FLOATING) ? count / 3 + 3 : 3;
  for (int64_t i = 0; i < count; i++) {
    bool is_extreme = how.has_extremes && random_between(&how.seed, 0, rarity) == 0;
    scalar value = random_scalar(&how.seed, dtype, is_extreme);
    if (limit) value = scalar_of_integer(dtype, random_between(&how.seed, -limit, limit - 1));
    scalar_store(dtype, bytes, i, value);
  }
  return bytes;
}

const node *new_indices(grower *g, tn_dtype dtype, const shape *dims, const expr *limit) {
  arena *memory = g->graph->memory;
  port_list *inputs = &g->made->whole.inputs;
  const node *input = node_input(g->graph, inputs->count, dtype, dims);
  PUSH(memory, *inputs, (port){format_string(memory, "x%d", inputs->count), input});
  PUSH(memory, g->made->fillings, (input_filling){random_bits(&g->seed), limit, g->has_extremes});
  return input;
}

const node *new_input(grower *g, tn_dtype dtype, const shape *dims) {
  return new_indices(g, dtype, dims, NULL);
}

const node *new_weight(grower *g, tn_dtype dtype, const shape *dims) {
  if (!shape_is_constant(dims)) return new_input(g, dtype, dims);
  arena *memory = g->graph->memory;
  int64_t count = shape_size(g->graph->exprs, dims)->constant;
  weight *data = NEW(memory, weight);
  data->name = "w";
  data->size_bytes = (size_t)count * tn_dtype_size(dtype);
  /* One byte more leaves room to start off any alignment. */
  char *bytes = NEW_ARRAY(memory, char, data->size_bytes + 1) + one_in(g, 4);
  const void *values =
      fill((input_filling){.seed = random_bits(&g->seed)}, dtype, count, NULL, memory);
  for (int64_t i = 0; i < count; i++) scalar_store(dtype, bytes, i, scalar_load(dtype, values, i));
  data->bytes = bytes;
  return node_weight(g->graph, data, dtype, dims);
}

static shape keeping_axes(grower *g, const shape *dims, axis_set kept) {
  shape small = *dims;
  for (int axis = 0; axis < dims->rank; axis++) {
    if (!(kept & AXIS(axis))) small.dims[axis] = graph_number(g->graph, 1);
  }
  return small;
}

const node *new_broadcast(grower *g, tn_dtype dtype, const shape *dims, axis_set kept) {
  shape small = keeping_axes(g, dims, kept);
  return node_expand(new_weight(g, dtype, &small), dims);
}

static const node *draw_generated(grower *g, const shape *dims) {
  if (dims->rank == 0 || one_in(g, 3)) {
    return node_size(g->graph, g->graph->sizes.items[draw(g, 0, 1)], dims);
  }
  return node_iota(g->graph, dims, (int)draw(g, 0, dims->rank - 1));
}

const node *draw_operand(grower *g, tn_dtype dtype, const shape *dims) {
  FOR_EACH (earlier, g->values) {
    if (shape_equal((*earlier)->shape, dims) && one_in(g, 3)) return node_cast(*earlier, dtype);
  }
  int64_t kind = draw(g, 0, 11);
  if (kind < 2) return node_literal(g->graph, dtype, draw_scalar(g, dtype), dims);
  if (kind < 3) return node_cast(draw_generated(g, dims), dtype);
  if (kind < 6) {
    shape small = keeping_axes(g, dims, (axis_set)random_bits(&g->seed));
    return node_expand(draw_operand(g, dtype, &small), dims);
  }
  if (kind < 7) {
    permutation order = draw_permutation(g, dims->rank);
    shape before = shape_permuted(dims, permutation_inverse(order, dims->rank));
    return node_permute(draw_operand(g, dtype, &before), order);
  }
  return kind < 9 ? new_weight(g, dtype, dims) : new_input(g, dtype, dims);
}

const node *as_one_of(grower *g, const node *x, int families) {
  return dtype_is(x->dtype, families) ? x : node_cast(x, draw_dtype(g, families));
}

/* ---- Growth */

static const node *draw_start(grower *g) {
  shape dims = {0};
  for (int64_t rank = one_in(g, 30) ? 0 : draw(g, 1, 4); rank > 0; rank--) {
    shape_append(&dims, draw_dim(g, g->budget / largest_count(&dims)));
  }
  dims = shape_permuted(&dims, draw_permutation(g, dims.rank));
  tn_dtype dtype = draw_dtype(g, ANY_DTYPE);
  return one_in(g, 6) ? draw_operand(g, dtype, &dims) : new_input(g, dtype, &dims);
}

static random_step *draw_step(grower *g) {
  const weighted_step *steps = one_in(g, 3) ? layer_steps : simple_steps;
  int64_t total = 0;
  for (const weighted_step *next = steps; next->weight; next++) total += next->weight;
  for (int64_t left = draw(g, 0, total - 1); left >= steps->weight; steps++) left -= steps->weight;
  return steps->step;
}

static const node *grow(grower *g) {
  if (g->values.count == 0) return draw_start(g);
  for (;;) {
    const node *x =
        one_in(g, 4) ? g->values.items[draw(g, 0, g->values.count - 1)] : LAST(g->values);
    random_step *step = draw_step(g);
    const node *result = step(g, x);
    if (result && node_rank(result) <= 6 && largest_count(result->shape) <= 4 * g->budget) {
      return result;
    }
  }
}

static void follow_recipe(random_function *made, recipe *plan) {
  graph *owner = made->whole.graph;
  grower g = {.made = made, .graph = owner, .seed = plan->seed, .is_smooth = plan->is_smooth};
  g.budget = (int64_t[]){60, 600, 6000, 6000}[draw(&g, 0, g.is_smooth ? 1 : 3)];
  g.has_extremes = one_in(&g, 4) && !g.is_smooth;
  int steps = (int)draw(&g, 2, MOST_RANDOM_STEPS);
  uint32_t outputs = 1U << (steps - 1);
  for (int step = 1; step < steps; step++) outputs |= (uint32_t)one_in(&g, 5) << step;
  if (!plan->outputs) plan->outputs = outputs;
  uint64_t seeds = random_bits(&g.seed);
  for (int step = 0; step < steps; step++) {
    const char *name = format_string(owner->memory, "%" PRIu64 "/%d", plan->seed, step);
    owner->current_origin = origin_create(owner, name, "Step");
    g.seed = random_bits(&seeds);
    const node *value = grow(&g);
    if (plan->replaced >> step & 1) value = new_input(&g, value->dtype, value->shape);
    PUSH(owner->memory, g.values, value);
    if (plan->outputs >> step & 1) PUSH(owner->memory, made->whole.outputs, (port){name, value});
  }
  owner->current_origin = NULL;
}

random_function random_function_create(arena *memory, recipe *recipes, int count) {
  random_function made = {.whole = {.graph = graph_create(memory)}};
  graph_add_size(made.whole.graph, "n", (interval){1, INT64_MAX});
  graph_add_size(made.whole.graph, "m", (interval){0, LARGEST_M});
  for (int i = 0; i < count; i++) follow_recipe(&made, &recipes[i]);
  return made;
}

/* ---- Derivatives */

const node *random_function_input(random_function *of, tn_dtype dtype, const shape *dims,
                                  const expr *index_limit) {
  grower g = {.made = of, .graph = of->whole.graph, .seed = (uint64_t)of->whole.inputs.count};
  return new_indices(&g, dtype, dims, index_limit);
}

typedef struct watcher {
  random_function *of;
  const node *step;
  node_list watched, *tangents;
} watcher;

static const node *watch_source(const node *old, const node *x, void *state) {
  watcher *pass = state;
  if (node_class(old) != CLASS_STORED || !dtype_is(x->dtype, FLOATING)) return NULL;
  if (pass->step) {
    PUSH(x->graph->memory, *pass->tangents,
         random_function_input(pass->of, x->dtype, x->shape, NULL));
    x = op_add(x, op_multiply(pass->step, LAST(*pass->tangents)));
  }
  PUSH(x->graph->memory, pass->watched, node_watch(x));
  return LAST(pass->watched);
}

node_list random_function_watch(random_function *of, const node *step, node_list *tangents) {
  watcher pass = {of, step, {0}, tangents};
  function_rewrite(&of->whole, watch_source, &pass);
  return pass.watched;
}

void random_function_differentiate(random_function *of, node_list watched) {
  arena *memory = of->whole.graph->memory;
  node_list outputs = {0};
  node_list cotangents = {0};
  FOR_EACH (output, of->whole.outputs) {
    const node *y = output->value;
    if (!dtype_is(y->dtype, FLOATING)) continue;
    PUSH(memory, outputs, y);
    PUSH(memory, cotangents, random_function_input(of, y->dtype, y->shape, NULL));
  }
  const node **gradients = NEW_ARRAY(memory, const node *, watched.count);
  vjp(outputs, cotangents, watched, gradients);
  of->whole.outputs = (port_list){0};
  for (int i = 0; i < watched.count; i++) {
    PUSH(memory, of->whole.outputs, (port){format_string(memory, "d%d", i), gradients[i]});
  }
}

const void *const *random_inputs(const random_function *of, const int64_t *sizes, arena *memory) {
  const void **inputs = NEW_ARRAY(memory, const void *, of->whole.inputs.count);
  for (int i = 0; i < of->whole.inputs.count; i++) {
    const node *input = of->whole.inputs.items[i].value;
    int64_t count = expr_evaluate(node_element_count(input), sizes);
    inputs[i] = fill(of->fillings.items[i], input->dtype, count, sizes, memory);
  }
  return inputs;
}
