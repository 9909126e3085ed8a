/* Hand-written packages, for testing the runtime without the compiler. They run on whichever
 * device the options name, so TENTER_DEVICE=cuda takes the same tests to a GPU. */
#ifndef TENTER_TESTS_PACKAGES_H
#define TENTER_TESTS_PACKAGES_H

#include "lowered/builder.h"
#include "runtime/runtime.h"

typedef struct workbench {
  arena *memory;
  options settings; /* with an empty cache of its own */
  expr_pool *pool;
  const expr *n; /* the one size */
  int threads;   /* in a block of a map */
  package made;
} workbench;

workbench *workbench_create(arena *memory);

typedef struct map_scope {
  builder *b;
  value **slots;
  const expr *i, *n;
  int constant;
} map_scope;

typedef struct portable_map {
  const char *name;
  void (*body)(const map_scope *at);
  int slot_count;
  tn_dtype dtypes[4];
  int constant; /* for the body */
} portable_map;

/* Adds a unit with one kernel, whose body runs for each i below n. Returns the entry point. */
int add_portable_map(workbench *bench, portable_map wanted);

/* The same from source, for the cpu and cuda. `slots` is as in "const float *x,float *y". */
int add_map_kernel(workbench *bench, const char *name, const char *slots, const char *body);
int add_unit(workbench *bench, const char *name, const char *source);

int add_slot(workbench *bench, program *steps, slot added);
step *add_step(workbench *bench, program *steps, step added);

/* `slots` ends with -1. */
step *add_map_launch(workbench *bench, program *steps, int kernel, const int *slots,
                     const expr *count);

/* Makes the package output[i] = table[input[i]] + `addend`, from n int64 to n floats. Set-up fills
 * the table with twice the weights 0, 1, ..., TABLE_LENGTH - 1. */
enum { TABLE_LENGTH = 1000 };
void make_lookup(workbench *bench, int addend);

binary *workbench_build(workbench *bench);
executable *workbench_load(workbench *bench);

/* Runs a lookup on n indices that depend on `seed`. Returns whether every result was right. */
bool lookup_is_right(execution *state, int64_t n, int addend, int64_t seed);

void write_file(const char *path, const char *content);

int64_t resident_bytes(void);
double seconds_now(void);

#endif
