/* Small functions written in a test, and the whole pipeline run on them.
 * The device is whichever the options name, so TENTER_DEVICE=cuda takes a test to a GPU. */
#ifndef TENTER_TESTS_PIPELINE_H
#define TENTER_TESTS_PIPELINE_H

#include "compile/compile.h"
#include "support/harness.h"

typedef struct sketch {
  arena *memory;
  graph *graph;
  function whole;
  options settings;
  const target *machine; /* to run on, instead of the one that the settings name */
  LIST(const void *) inputs;
  LIST(int64_t) sizes;
  uint64_t seed;
} sketch;

sketch *sketch_create(arena *memory);

/* A size variable, and the value that it takes in a run. */
const expr *sketch_size(sketch *s, const char *name, int64_t bound_to);

/* DIMS(s, 2, 3) is a constant shape. */
#define DIMS(s, ...) sketch_shape(s, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
const shape *sketch_shape(sketch *s, int rank, const int64_t *dims);

/* With NULL for `elements`, they are random, within [-1, 1] or [0, 3]. */
const node *sketch_input(sketch *s, tn_dtype dtype, const shape *dims, const void *elements);
const node *sketch_weight(sketch *s, tn_dtype dtype, const shape *dims);
void sketch_output(sketch *s, const node *x);

/* Compiles and runs; one array for each output. */
const void *const *sketch_run(sketch *s);

/* Asserts that every output is the reference's, within this share of its largest element. */
void assert_matches_reference(sketch *s, double tolerance);

/* Builds and checks a sketch for vectors of 16, 32 and 64 bytes, on 1, 2 and 3 threads. */
void on_each_architecture(arena *memory, void (*build)(sketch *s), double tolerance);

/* One stage as text, for a fixed machine: two AVX2 cores, or with `on_gpu` an sm_80 card. */
const char *sketch_listing(sketch *s, depth stage, bool on_gpu);

int count_of(const char *listing, const char *word);

#endif
