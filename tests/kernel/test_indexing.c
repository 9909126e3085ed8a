/* Views, pads and gathers inside generated kernels. */
#include <sys/mman.h>

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "support/pipeline.h"

static void a_view_keeps_the_value_of_a_pad(arena *memory) {
  sketch *s = sketch_create(memory);
  const expr *one = graph_number(s->graph, 1);
  const node *x = sketch_input(s, TN_F32, DIMS(s, 2), (float[]){5, 6});
  const node *padded = node_pad(x, 0, graph_number(s->graph, 0), one, (scalar){.real = 2});
  sketch_output(s, node_slice(padded, 0, graph_number(s->graph, 2), 1, one));
  sketch_output(s, node_pad(padded, 0, one, one, (scalar){.real = 0}));
  const float *const *y = (const float *const *)sketch_run(s);
  assert_true(y[0][0] == 2);
  assert_memory_equal(y[1], ((float[]){0, 5, 6, 2, 0}), 5 * sizeof(float));
}

static void a_slice_passes_through_a_broadcast(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *x = sketch_input(s, TN_F32, DIMS(s, 1, 197, 384), NULL);
  const node *sum = op_add(x, sketch_input(s, TN_F32, DIMS(s, 1, 1, 384), NULL));
  sketch_output(s, node_slice(sum, 1, graph_number(s->graph, 1), 1, graph_number(s->graph, 196)));
  assert_matches_reference(s, 0);
}

typedef struct mapping {
  void *start;
  size_t size_bytes;
} mapping;

static void unmap(void *state) {
  munmap(((mapping *)state)->start, ((mapping *)state)->size_bytes);
}

/* Zeros that take no memory until they are written. */
static char *map_zeros(arena *memory, size_t size_bytes) {
  mapping made = {mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
                  size_bytes};
  assert_true(made.start != MAP_FAILED);
  arena_defer(memory, unmap, arena_copy(memory, &made, sizeof made));
  return made.start;
}

static void offsets_pass_32_bits(arena *memory) {
  const int64_t rows = 262144;
  const int64_t width = 8960;
  const int64_t wanted = 239674;
  char *table_bytes = map_zeros(memory, (size_t)(rows * width));
  for (int i = 0; i < width; i++) table_bytes[wanted * width + i] = (char)(i % 101);
  sketch *s = sketch_create(memory);
  const node *rows_of_bytes = sketch_input(s, TN_U8, DIMS(s, rows, width), table_bytes);
  sketch_output(s, op_gather(rows_of_bytes, 0, sketch_input(s, TN_I64, DIMS(s, 1), &wanted)));
  assert_memory_equal(sketch_run(s)[0], table_bytes + wanted * width, width);
}

/* The input is not aligned and ends where its mapping does, so a stray lane would be a signal. */
static void ragged_vectors_stay_inside_their_buffers(arena *memory) {
  enum { PAGE = 1 << 16, COUNT = 7 * 19 };
  char *pages = map_zeros(memory, (size_t)3 * PAGE);
  mprotect(pages, PAGE, PROT_NONE);
  mprotect(pages + (size_t)2 * PAGE, PAGE, PROT_NONE);
  sketch *s = sketch_create(memory);
  const char *starts[] = {pages + PAGE, pages + (size_t)2 * PAGE - COUNT * sizeof(float) - 1};
  for (int i = 0; i < COUNT_OF(starts); i++) {
    for (int at = 0; at < COUNT; at++)
      scalar_store(TN_F32, (char *)starts[i], at, (scalar){.real = at});
    const node *x = sketch_input(s, TN_F32, DIMS(s, 7, 19), starts[i]);
    const expr *three = graph_number(s->graph, 3);
    sketch_output(s, node_pad(node_pad(x, 1, three, three, (scalar){0}), 0, three, three,
                              (scalar){.real = 1}));
    sketch_output(s, node_reduce(x, ALU_ADD, AXIS(0)));
    sketch_output(s, node_reduce(x, ALU_MAX, AXIS(1)));
    sketch_output(s, node_contract(x, node_permute(x, permutation_moving(2, 0, 1)),
                                   (contraction_axes){0, 1, 1, 1}, TN_F32));
  }
  assert_matches_reference(s, 1e-6);
}

static void run(void *s) {
  sketch_run(s);
}

static void a_bad_index_fails_the_run(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *indices = sketch_input(s, TN_I32, DIMS(s, 3), (int32_t[]){-10, 9, -11});
  sketch_output(s, op_gather(sketch_weight(s, TN_F32, DIMS(s, 10, 40)), 0, indices));
  assert_raises(run, s, TN_ERROR_ARGUMENT, "index -11 is out of range for an axis of length 10");
}

static void pieces_of_a_concatenation_share_one_buffer(arena *memory) {
  sketch *s = sketch_create(memory);
  const node *pieces[5];
  for (int i = 0; i < COUNT_OF(pieces); i++) {
    shape dims = {3,
                  {graph_number(s->graph, 3), sketch_size(s, "n", (int64_t)7 * i),
                   graph_number(s->graph, 5)}};
    pieces[i] = op_exp(sketch_input(s, TN_F32, &dims, NULL));
  }
  sketch_output(s, node_concat(pieces, COUNT_OF(pieces), 1));
  assert_matches_reference(s, 1e-6);
}

TEST_MAIN(TEST(a_view_keeps_the_value_of_a_pad), TEST(a_slice_passes_through_a_broadcast),
          TEST(offsets_pass_32_bits), TEST(ragged_vectors_stay_inside_their_buffers),
          TEST(a_bad_index_fails_the_run), TEST(pieces_of_a_concatenation_share_one_buffer))
