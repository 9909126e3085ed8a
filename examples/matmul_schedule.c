/* Takes a matrix product from its plain definition to near the built-in generator's speed, and
 * times each stage of the schedule. docs/kernels.md tells the story.
 *
 *     matmul_schedule [SIZE [SECONDS]]      the matrices' side, and the time for each measurement
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tenter/tenter.h"

static const char definition[] =
    "matmul(a: f32[m, k], b: f32[k, n]) -> c\n"
    "c[i < m, j < n] = sum(p < k: a[i, p] * b[p, j])";

/* A row of the tile is two vectors, so vectors of 16 lanes get steps of their own. */
static const struct lesson {
  const char *title, *steps, *wide_steps;
} lessons[] = {
    {"the definition", .steps = ""},
    {"tiles", "tile(i, j, 6, 16, down, across, row, column); reorder(p, row, column)",
     "tile(i, j, 6, 32, down, across, row, column); reorder(p, row, column)"},
    {"vectors", "split(column, 8, half, lane); vectorize(lane)",
     "split(column, 16, half, lane); vectorize(lane)"},
    {"registers", .steps = "unroll(row); unroll(half); split(p, 384, chunk, step);"
                           "split(down, 43, band, tile); reorder(chunk, across, tile);"
                           "cache_write(tile, registers)"},
    {"a packed panel", .steps = "cache_read(b, across, shared, panel)"},
    {"all cores", .steps = "parallel(band)"},
};

enum { LESSON_COUNT = sizeof lessons / sizeof *lessons };

typedef struct course {
  tn_context *context;
  int64_t size;
  double seconds;
  tn_kernel *kernel; /* NULL for the built-in product */
  tn_tensor *a, *b, *c;
} course;

static void check(const course *run, tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "%s\n", tn_error_message(run->context));
  exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void multiply(course *run) {
  tn_tensor *c = NULL;
  tn_scope_begin(run->context);
  if (run->kernel) tn_kernel_apply(run->kernel, TN_LIST(run->a, run->b), &c, 1);
  if (!run->kernel) c = tn_matmul(run->a, run->b);
  check(run, tn_evaluate(run->context, TN_LIST(c)));
  tn_release(run->c);
  run->c = tn_keep(c);
  tn_scope_end(run->context);
}

/* The first call compiles. Of the rest, the quickest counts. */
static double gigaflops(course *run) {
  multiply(run);
  double least = INFINITY, end = now() + run->seconds;
  do {
    double start = now();
    multiply(run);
    least = fmin(least, now() - start);
  } while (now() < end);
  return 2e-9 * pow((double)run->size, 3) / least;
}

static tn_tensor *small_integers(const course *run, unsigned step) {
  size_t count = (size_t)(run->size * run->size);
  float *elements = malloc(count * sizeof *elements);
  for (size_t i = 0; elements && i < count; i++) elements[i] = (float)(i * step % 1009 % 9) - 4;
  tn_tensor *made = tn_from_array(
      run->context, &(tn_array){TN_F32, 2, (int64_t[]){run->size, run->size}, elements});
  free(elements);
  return made;
}

static int has_wide_vectors(const course *run) {
  tn_device *device = NULL;
  check(run, tn_device_open(run->context, &device));
  const tn_device_info *info = tn_device_info_of(device);
  int is_wide = info && info->vector_bytes >= 64;
  tn_device_close(device);
  return is_wide;
}

int main(int argc, char **argv) {
  course run = {tn_context_create(), argc > 1 ? strtol(argv[1], NULL, 10) : 1024,
                .seconds = argc > 2 ? strtod(argv[2], NULL) : 1};
  if (run.size < 1 || run.size > 16384) {
    fprintf(stderr, "usage: matmul_schedule [SIZE [SECONDS]], with a size from 1 to 16384\n");
    return 2;
  }
  run.a = small_integers(&run, 37);
  run.b = small_integers(&run, 101);
  double built_in = gigaflops(&run);
  tn_tensor *expected = tn_keep(run.c);
  printf("%-16s %8.1f GFLOP/s\n", "built in", built_in);
  check(&run, tn_kernel_define(run.context, definition, &run.kernel));
  int wrong = 0, is_wide = has_wide_vectors(&run);
  for (const struct lesson *next = lessons; next < lessons + LESSON_COUNT; next++) {
    check(&run, tn_kernel_schedule(run.kernel,
                                   is_wide && next->wide_steps ? next->wide_steps : next->steps));
    double speed = gigaflops(&run);
    int is_right = tn_item(tn_max(tn_abs(tn_subtract(run.c, expected)), TN_ALL_AXES)) == 0;
    printf("%-16s %8.1f GFLOP/s %4.0f%%  %s\n", next->title, speed, 100 * speed / built_in,
           is_right ? "right" : "WRONG");
    wrong += !is_right;
  }
  tn_context_free(run.context);
  return wrong > 0;
}
