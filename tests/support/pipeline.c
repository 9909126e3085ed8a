#include "support/pipeline.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "reference/reference.h"

sketch *sketch_create(arena *memory) {
  sketch *s = NEW(memory, sketch);
  *s = (sketch){memory, graph_create(memory), .settings = options_for_tests(memory)};
  s->whole.graph = s->graph;
  return s;
}

const expr *sketch_size(sketch *s, const char *name, int64_t bound_to) {
  PUSH(s->memory, s->sizes, bound_to);
  return graph_add_size(s->graph, name, (interval){smaller(bound_to, 1), INT64_MAX});
}

const shape *sketch_shape(sketch *s, int rank, const int64_t *dims) {
  shape made = shape_of_numbers(s->graph->exprs, rank, dims);
  return arena_copy(s->memory, &made, sizeof made);
}

static int64_t count_elements(const sketch *s, const shape *dims) {
  return expr_evaluate(shape_size(s->graph->exprs, dims), s->sizes.items);
}

static const void *random_elements(sketch *s, tn_dtype dtype, int64_t count) {
  void *elements = arena_allocate(s->memory, (size_t)count, tn_dtype_size(dtype));
  for (int64_t i = 0; i < count; i++) {
    double number = dtype_is(dtype, FLOATING) ? (double)random_between(&s->seed, -1000, 1000) / 1000
                                              : (double)random_between(&s->seed, 0, 3);
    scalar_store(dtype, elements, i, scalar_of_real(dtype, number));
  }
  return elements;
}

const node *sketch_input(sketch *s, tn_dtype dtype, const shape *dims, const void *elements) {
  const node *x = node_input(s->graph, s->inputs.count, dtype, dims);
  PUSH(s->memory, s->inputs,
       elements ? elements : random_elements(s, dtype, count_elements(s, dims)));
  PUSH(s->memory, s->whole.inputs, (port){"x", x});
  return x;
}

const node *sketch_weight(sketch *s, tn_dtype dtype, const shape *dims) {
  int64_t count = count_elements(s, dims);
  weight data = {"w", random_elements(s, dtype, count), (size_t)count * tn_dtype_size(dtype),
                 false};
  return node_weight(s->graph, arena_copy(s->memory, &data, sizeof data), dtype, dims);
}

void sketch_output(sketch *s, const node *x) {
  PUSH(s->memory, s->whole.outputs, (port){"y", x});
}

const void *const *sketch_run(sketch *s) {
  target *machine = NEW(s->memory, target);
  *machine = s->machine ? *s->machine : target_find(&s->settings);
  const compilation *made =
      compile(&(compile_request){&s->whole, &s->settings, machine, .stop_after = DEPTH_BINARY});
  device *on = device_open(s->memory, &s->settings, machine);
  execution *state =
      execution_create(s->memory, executable_create(s->memory, on, &made->package, made->binaries));
  execution_run(state, &(run_request){s->sizes.items, s->inputs.items, .cancel = NULL});
  const void **outputs = NEW_ARRAY(s->memory, const void *, s->whole.outputs.count);
  for (int i = 0; i < s->whole.outputs.count; i++) outputs[i] = execution_output(state, i);
  return outputs;
}

void assert_matches_reference(sketch *s, double tolerance) {
  const void *const *expected = reference_evaluate(
      &s->whole, &(reference_request){s->sizes.items, .inputs = s->inputs.items}, s->memory);
  const void *const *actual = sketch_run(s);
  for (int output = 0; output < s->whole.outputs.count; output++) {
    const node *x = s->whole.outputs.items[output].value;
    int64_t count = count_elements(s, x->shape);
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
      largest =
          fmax(largest, fabs(scalar_as_real(x->dtype, scalar_load(x->dtype, expected[output], i))));
    }
    for (int64_t i = 0; i < count; i++) {
      double wanted = scalar_as_real(x->dtype, scalar_load(x->dtype, expected[output], i));
      double got = scalar_as_real(x->dtype, scalar_load(x->dtype, actual[output], i));
      if (fabs(got - wanted) <= tolerance * largest || (isnan(got) && isnan(wanted))) continue;
      fail_msg("output %d %s, element %d: %g, not %g", output, shape_string(s->memory, x->shape),
               (int)i, got, wanted);
    }
  }
}

const char *sketch_listing(sketch *s, depth stage, bool on_gpu) {
  static const target cpu = {"avx2",
                             LANGUAGE_C,
                             HAS_AVX2,
                             true,
                             .processors = 2,
                             .vector_bytes = 32,
                             .vector_registers = 16,
                             .access_bytes = 32,
                             .shared_bytes = 4 << 20,
                             .l1_bytes = 32 << 10,
                             .l2_bytes = 512 << 10};
  static const target gpu = {"sm_80",
                             LANGUAGE_CUDA,
                             HAS_WARP_MATRIX,
                             false,
                             .processors = 108,
                             .warp_size = 32,
                             .access_bytes = 16,
                             .shared_bytes = 163 << 10,
                             .l1_bytes = 192 << 10,
                             .l2_bytes = 40 << 20,
                             .memory_bytes = INT64_C(40) << 30};
  text listing = {.memory = s->memory};
  compile(&(compile_request){&s->whole, &s->settings, on_gpu ? &gpu : &cpu, .stop_after = stage,
                             .listing = &listing});
  return text_string(&listing);
}

/* Without AVX-512, its width and its registers are tried on the compiler's generic vectors. */
void on_each_architecture(arena *memory, void (*build)(sketch *s), double tolerance) {
  options settings = options_create(memory);
  if (settings.device != DEVICE_LLVM) settings.device = DEVICE_CPU;
  target machines[3] = {target_find(&settings)};
  settings.arch = machines[0].features & HAS_AVX512 ? "avx2" : "generic";
  machines[1] = target_find(&settings);
  settings.arch = "generic";
  machines[2] = target_find(&settings);
  machines[2].vector_registers = 32;
  if (!(machines[0].features & HAS_AVX512))
    machines[2].vector_bytes = machines[2].access_bytes = 64;
  for (int i = 0; i < COUNT_OF(machines); i++) {
    sketch *s = sketch_create(memory);
    s->settings.device = settings.device;
    machines[i].processors = (i + 1) % COUNT_OF(machines) + 1;
    s->machine = &machines[i];
    /* gcc takes ten times as long over vectors that are wider than the registers. */
    if (i == 2 && access("/usr/bin/clang", X_OK) == 0) s->settings.cc = "/usr/bin/clang";
    build(s);
    assert_matches_reference(s, tolerance);
  }
}

int count_of(const char *listing, const char *word) {
  int count = 0;
  for (; (listing = strstr(listing, word)); listing++) count++;
  return count;
}
