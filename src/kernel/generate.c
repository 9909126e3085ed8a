/* The frame of every kernel: its parameters, its results, and small services for generators. */
#include "kernel/generate.h"

#include "graph/views.h"

#include "kernel/emitter.h"

tn_dtype memory_dtype(tn_dtype dtype) {
  return dtype == TN_BOOL ? TN_U8 : dtype;
}

value *to_memory(builder *b, value *computed, tn_dtype dtype) {
  return build_cast(b, computed, memory_dtype(dtype));
}

value *from_memory(builder *b, value *loaded, tn_dtype dtype) {
  return build_cast(b, loaded, dtype_widened(dtype));
}

/* The condition that a write is large enough to go past the caches, which saves reading it first.
 */
static const expr *is_streamed(const emitter *e, const binding *write) {
  const target *machine = e->b->code->machine;
  bool can_stream =
      e->plan->is_streamed && machine->features & HAS_AVX2 &&
      e->b->lanes * dtype_bytes(write->value->dtype) == machine->vector_bytes &&
      write->value->shape == (e->group->anchor ? e->group->anchor->inputs[0] : write->value)->shape;
  if (!can_stream) return build_number(e->b, -1);
  return expr_nonnegative(expr_plus(node_element_count(write->value),
                                    -STREAMED_BYTES / dtype_bytes(write->value->dtype)));
}

value *evaluate_write(emitter *e, int write, const position *point, const expr *guard) {
  const binding *target = &e->group->writes.items[write];
  position at = position_substitute(&target->at, &e->group->counters, point);
  return to_memory(e->b, evaluate(e, target->value, &at, guard), target->value->dtype);
}

static void write_one_if(emitter *e, int write, const position *point, const expr *guard,
                         const expr *is_stored) {
  builder *b = e->b;
  const binding *target = &e->group->writes.items[write];
  position at = position_substitute(&target->at, &e->group->counters, point);
  value *result = evaluate_write(e, write, point, guard);
  const expr *index = buffer_offset(target->buffer, &at);
  guard = expr_both(guard, is_stored);
  const expr *streams = is_streamed(e, target);
  const expr *step = expr_never(streams) || guard ? NULL : expr_stride(index, b->lane);
  if (!step || !expr_is(step, 1)) {
    build_store(b, e->writes[write], index, result, guard);
    return;
  }
  value *operands[] = {build_address(b, e->writes[write], index_in_lane(b, index, 0)),
                       build_condition(b, streams), build_splat(b, result, b->lanes)};
  build_effect(b, INTRINSIC_STREAM, b->code->machine->vector_bytes, operands, COUNT_OF(operands));
}

void write_one(emitter *e, int write, const position *point, const expr *guard) {
  write_one_if(e, write, point, guard, NULL);
}

void write_results_if(emitter *e, value *result, const position *point, const expr *guard,
                      const expr *is_stored) {
  emitter_give(e, e->group->anchor, result);
  for (int i = 0; i < e->group->writes.count; i++) write_one_if(e, i, point, guard, is_stored);
}

void write_results(emitter *e, value *result, const position *point, const expr *guard) {
  write_results_if(e, result, point, guard, NULL);
}

static bool starts_early(const builder *b) {
  return b->code->machine->features & HAS_WARPGROUP_MATRIX;
}

void await_earlier_kernels(emitter *e) {
  if (starts_early(e->b)) build_effect(e->b, INTRINSIC_AWAIT_PREVIOUS, 0, NULL, 0);
}

static void prefetch_operands(emitter *e, const node *x, const position *at, table *seen) {
  const void **was_seen = table_place(seen, &x->id, sizeof x->id);
  if (*was_seen) return;
  *was_seen = x;
  const binding *read = kernel_find_read(e->group, x);
  if (read) {
    build_prefetch(e->b, e->reads[read - e->group->reads.items], buffer_offset(read->buffer, at));
  } else if (node_class(x) == CLASS_ELEMENTWISE) {
    for (int i = 0; i < x->input_count; i++) prefetch_operands(e, x->inputs[i], at, seen);
  } else if (x->op == OP_RESHAPE || x->op == OP_PERMUTE) {
    position source = view_source(x, at);
    prefetch_operands(e, x->inputs[0], &source, seen);
  }
}

void prefetch_element(emitter *e, const node *x, const position *at) {
  prefetch_operands(e, x, at, &(table){.memory = e->b->memory});
}

void prefetch_results(emitter *e, const position *point) {
  table seen = {.memory = e->b->memory};
  FOR_EACH (write, e->group->writes) {
    position at = position_substitute(&write->at, &e->group->counters, point);
    build_prefetch(e->b, e->writes[write - e->group->writes.items],
                   buffer_offset(write->buffer, &at));
    prefetch_operands(e, write->value, &at, &seen);
  }
}

scratch declare_scratch(emitter *e, const char *name) {
  const buffer *local = plan_local(e->plan, name);
  if (!local) return (scratch){0};
  ENSURE(local->scope == MEMORY_SHARED);
  value *memory = build_shared(e->b, name, local->dtype, buffer_element_count(local)->constant);
  return (scratch){memory, local->layout.strides.dims[0]->constant};
}

value *scratch_load(builder *b, scratch from, const expr *row, const expr *column,
                    const expr *guard) {
  return build_load(b, from.memory, expr_tiled(row, from.pitch, column), guard);
}

void scratch_store(builder *b, scratch to, const expr *row, const expr *column, value *stored) {
  build_store(b, to.memory, expr_tiled(row, to.pitch, column), stored, NULL);
}

void append_unflattened(position *to, const shape *dims, int first, int count, const expr *flat) {
  shape part = shape_part(dims, first, count);
  position within = shape_position(&part, flat);
  shape_extend(to, &within, 0, count);
}

void build_whole_or_masked(builder *b, const expr *guard, guarded_body *body, void *state) {
  const expr *by_lane = guard_part(b, guard, true);
  const expr *is_whole = guard_in_lane(b, by_lane, b->lanes - 1);
  build_if(b, guard_part(b, guard, false));
  build_if(b, is_whole);
  if (!expr_never(is_whole)) body(state, NULL);
  build_else(b);
  if (is_whole) body(state, by_lane);
  build_end(b);
  build_end(b);
}

/* The compiler would sink loads that nothing can disturb below a wait, so those that must stay
 * above it are not declared so. */
static value *declare_global(const emitter *e, const binding *bound, bool is_written) {
  builder *b = e->b;
  bool is_undisturbed =
      bound->value->op == OP_PREPARED && e->plan->generator != GENERATOR_VECTOR_CONTRACTION;
  const buffer *owner = bound->buffer->alias_group;
  memory_attributes attributes = {owner->layout.alignment_bytes, 0, is_written,
                                  starts_early(b) && !is_undisturbed};
  return build_global(b, is_written ? "out" : "in", memory_dtype(owner->dtype),
                      buffer_element_count(owner), attributes);
}

static void declare_parameters(emitter *e) {
  const kernel *group = e->group;
  builder *b = e->b;
  e->reads = NEW_ARRAY(b->memory, value *, group->reads.count);
  e->writes = NEW_ARRAY(b->memory, value *, group->writes.count);
  for (int i = 0; i < group->reads.count; i++)
    e->reads[i] = declare_global(e, &group->reads.items[i], false);
  for (int i = 0; i < group->writes.count; i++)
    e->writes[i] = declare_global(e, &group->writes.items[i], true);
  for (int i = 0; i < group->reads.count; i++) {
    int write = kernel_find_overwrite(group, &group->reads.items[i]);
    if (write >= 0) e->reads[i] = e->writes[write]; /* the pointers in use must not alias */
  }
  e->gathers = kernel_gathers(group, b->memory);
  if (e->gathers.count > 0) {
    e->faults = build_global(b, "faults", TN_I64, build_number(b, 2 * (int64_t)e->gathers.count),
                             (memory_attributes){sizeof(int64_t), 0, true, starts_early(b)});
  }
}

/* Between a product or a value of a half type and results of such a type, more accuracy would be
 * wasted. */
static void find_coarse_nodes(emitter *e) {
  const node *anchor = e->group->anchor;
  if (!(e->b->code->machine->features & HAS_WARP_MATRIX) || !anchor || anchor->op != OP_CONTRACT)
    return;
  bool is_coarse = dtype_is_half(anchor->inputs[0]->dtype);
  FOR_EACH (write, e->group->writes) is_coarse &= dtype_is_half(write->value->dtype);
  FOR_EACH (next, e->group->nodes) {
    const node *x = *next;
    bool follows = x == anchor || (x->op == OP_CAST && dtype_is_half(x->inputs[0]->dtype));
    for (int i = 0; i < x->input_count; i++)
      follows |= table_find(&e->coarse, &x->inputs[i]->id, sizeof(int)) != NULL;
    if (is_coarse && follows) *table_place(&e->coarse, &x->id, sizeof(int)) = x;
  }
}

static const char *summarise(arena *memory, const kernel *group) {
  enum { MOST_NAMES = 24 };
  text out = {.memory = memory};
  int count = 0;
  FOR_EACH (next, group->nodes) {
    if ((*next)->op == OP_LITERAL || node_class(*next) == CLASS_VIEW || count++ > MOST_NAMES)
      continue;
    text_print(&out, "%s%s", count > 1 ? ", " : "", count > MOST_NAMES ? "..." : node_name(*next));
  }
  return count ? text_string(&out) : "copy";
}

lowered_kernel *generate_kernel(arena *memory, const kernel *group, const plan *chosen,
                                const target *machine) {
  static void (*const generators[])(emitter *) = {
#define X(id, name) generate_##name,
      GENERATORS(X)
#undef X
  };
  expr_pool *exprs = group->writes.items[0].value->graph->exprs;
  emitter e = {builder_create(memory, exprs, machine),
               group,
               chosen,
               .evaluated = {.memory = memory},
               .given = {.memory = memory},
               .coarse = {.memory = memory}};
  e.b->code->index_dtype = group->index_dtype;
  e.b->code->summary = summarise(memory, group);
  e.b->code->resident_blocks = chosen->resident;
  e.b->code->order.starts_early = starts_early(e.b);
  declare_parameters(&e);
  find_coarse_nodes(&e);
  if (starts_early(e.b)) build_effect(e.b, INTRINSIC_ADMIT_NEXT, 0, NULL, 0);
  bool is_vector = chosen->generator == GENERATOR_VECTOR_CONTRACTION ||
                   chosen->generator == GENERATOR_VECTOR_ATTENTION;
  bool has_roles = chosen->generator == GENERATOR_WARPGROUP_CONTRACTION ||
                   chosen->generator == GENERATOR_WARPGROUP_ATTENTION;
  if (!has_roles && !is_vector) await_earlier_kernels(&e);
  generators[chosen->generator](&e);
  return builder_finish(e.b);
}
