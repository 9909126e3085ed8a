/* One product, convolution or reduction as a function to tune. Right operands are weights. */
#include <stdlib.h>
#include <string.h>

#include "tune/tune.h"

typedef struct sketch {
  function made;
  const void *elements; /* of its one input */
} sketch;

static const float *made_up_elements(arena *memory, const shape *dims) {
  enum { MOST_ELEMENTS = 1 << 28 };
  int64_t count = 1;
  for (int axis = 0; axis < dims->rank; axis++)
    count = saturating_multiply(count, dims->dims[axis]->constant);
  if (count > MOST_ELEMENTS)
    raise_error(TN_ERROR_UNSUPPORTED, "an operand has more than 2^28 elements");
  float *elements = NEW_ARRAY(memory, float, count);
  for (int64_t i = 0; i < count; i++) elements[i] = (float)(i * 7919 % 2003) / 1001 - 1;
  return elements;
}

static const node *add_input(sketch *to, int rank, const int64_t *lengths) {
  graph *owner = to->made.graph;
  shape dims = shape_of_numbers(owner->exprs, rank, lengths);
  to->elements = made_up_elements(owner->memory, &dims);
  PUSH(owner->memory, to->made.inputs, (port){"x", node_input(owner, 0, TN_F32, &dims)});
  return LAST(to->made.inputs).value;
}

static const node *add_weight(sketch *to, int rank, const int64_t *lengths) {
  graph *owner = to->made.graph;
  shape dims = shape_of_numbers(owner->exprs, rank, lengths);
  weight *data = NEW(owner->memory, weight);
  *data = (weight){"w", .bytes = made_up_elements(owner->memory, &dims)};
  data->size_bytes = sizeof(float) * (size_t)shape_size(owner->exprs, &dims)->constant;
  return node_weight(owner, data, TN_F32, &dims);
}

static const node *sketch_gemm(sketch *to, const int64_t *n) {
  const node *left = add_input(to, 2, (int64_t[]){n[0], n[2]});
  return node_contract(left, add_weight(to, 2, (int64_t[]){n[2], n[1]}),
                       (contraction_axes){0, 1, 1, 1}, TN_F32);
}

/* The images have their channels last, as inside a network. */
static const node *sketch_conv(sketch *to, const int64_t *n) {
  const node *x = add_input(to, 4, (int64_t[]){n[0], n[2], n[3], n[1]});
  const expr *margin = graph_number(x->graph, n[5] / 2);
  x = node_permute(x, permutation_moving(4, 3, 1));
  for (int axis = 2; axis < 4; axis++) x = node_pad(x, axis, margin, margin, (scalar){0});
  convolution how = {1, {(int)n[6], (int)n[6]}, {1, 1}};
  x = node_convolve(x, add_weight(to, 4, (int64_t[]){n[4], n[1], n[5], n[5]}), how);
  return node_permute(x, permutation_moving(4, 1, 3));
}

static const node *sketch_reduce(sketch *to, const int64_t *n) {
  return node_reduce(add_input(to, 2, n), ALU_ADD, AXIS(1));
}

static const struct {
  const char *prefix;
  int count;
  const node *(*build)(sketch *to, const int64_t *numbers);
} kinds[] = {{"gemm:", 3, sketch_gemm}, {"conv:", 7, sketch_conv}, {"reduce:", 2, sketch_reduce}};

static bool read_numbers(const char *at, int64_t *numbers, int count) {
  for (int i = 0; i < count; i++) {
    char *end;
    numbers[i] = strtoll(at, &end, 10);
    if (numbers[i] < 1 || numbers[i] > INT32_MAX || *end != (i + 1 < count ? ',' : '\0'))
      return false;
    at = end + 1;
  }
  return true;
}

static void build_sketch(sketch *to, const char *description) {
  for (int i = 0; i < COUNT_OF(kinds); i++) {
    int64_t numbers[8];
    size_t length = strlen(kinds[i].prefix);
    if (strncmp(description, kinds[i].prefix, length) != 0) continue;
    if (!read_numbers(description + length, numbers, kinds[i].count)) break;
    PUSH(to->made.graph->memory, to->made.outputs, (port){"y", kinds[i].build(to, numbers)});
    return;
  }
  raise_error(TN_ERROR_ARGUMENT,
              "%s is none of gemm:M,N,K, conv:IMAGES,CHANNELS,HEIGHT,WIDTH,OUTPUTS,TAPS,STRIDE and "
              "reduce:ROWS,LENGTH, with positive numbers",
              quoted_string(to->made.graph->memory, description));
}

void tune_operation(const char *description, const options *settings, progress watcher,
                    text *report) {
  arena *memory = arena_create_child(report->memory);
  sketch one = {.made.graph = graph_create(memory)};
  build_sketch(&one, description);
  if (settings->device == DEVICE_REFERENCE)
    raise_error(TN_ERROR_ARGUMENT, "the reference device has no plans to tune");
  target machine = target_find(settings);
  subject of = {description,
                one.made,
                settings,
                &machine,
                device_open(memory, settings, &machine),
                .inputs = &one.elements,
                .watcher = watcher};
  tune(&of, (double)settings->tune_seconds, report, memory);
  arena_destroy(memory);
}
