#include "support/packages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runtime/host.h"
#include "support/harness.h"

enum { BLOCK_LENGTH = 64 };

workbench *workbench_create(arena *memory) {
  workbench *bench = NEW(memory, workbench);
  bench->memory = memory;
  bench->settings = options_create(memory);
  bench->settings.cache_dir = create_private_folder(memory);
  bench->settings.cache_limit_mb = 64;
  bench->pool = expr_pool_create(memory);
  bench->n = expr_size(bench->pool, "n", (interval){0, INT64_MAX}, 0);
  bench->made.size_count = 1;
  return bench;
}

int add_unit(workbench *bench, const char *name, const char *source) {
  PUSH(bench->memory, bench->made.entry_points, {bench->made.sources.count, name});
  PUSH(bench->memory, bench->made.sources, source);
  return bench->made.entry_points.count - 1;
}

int add_map_kernel(workbench *bench, const char *name, const char *slots, const char *body) {
  text out = {.memory = bench->memory};
  if (bench->settings.device == DEVICE_CUDA) {
    text_print(&out, "extern \"C\" __global__ void __launch_bounds__(%d) %s(%s, long long n) {\n",
               BLOCK_LENGTH, name, slots);
    text_append(&out, "long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;\n");
  } else {
    text_print(&out, "void %s(void *const *arguments, long long block, void *shared) {\n", name);
    for (char *rest = format_string(bench->memory, "%s", slots); rest;) {
      text_print(&out, "%s = *arguments++;\n", strsep(&rest, ","));
    }
    text_print(&out, "long long n = (long long)*arguments, first = block * %d;\n", BLOCK_LENGTH);
    text_print(&out, "for (long long i = first; i < first + %d; i++)\n", BLOCK_LENGTH);
  }
  text_print(&out, "if (i < n) { %s }\n}\n", body);
  return add_unit(bench, name, text_string(&out));
}

int add_slot(workbench *bench, program *steps, slot added) {
  PUSH(bench->memory, steps->slots, added);
  return steps->slots.count - 1;
}

step *add_step(workbench *bench, program *steps, step added) {
  PUSH(bench->memory, steps->steps, added);
  return &LAST(steps->steps);
}

step *add_map_launch(workbench *bench, program *steps, int kernel, const int *slots,
                     const expr *count) {
  launch call = {kernel, .blocks = expr_ceil_over(count, BLOCK_LENGTH), .threads = BLOCK_LENGTH};
  for (; *slots >= 0; slots++) PUSH(bench->memory, call.slots, *slots);
  PUSH(bench->memory, call.sizes, count);
  return add_step(bench, steps, (step){STEP_LAUNCH, .launch = call});
}

static void make_table(workbench *bench, const expr *length) {
  program *steps = &bench->made.set_up;
  const expr *size_bytes = expr_times(length, sizeof(float));
  float *values = NEW_ARRAY(bench->memory, float, TABLE_LENGTH);
  for (int i = 0; i < TABLE_LENGTH; i++) values[i] = (float)i;
  int weight = add_slot(bench, steps, (slot){SLOT_WEIGHT, 0, values, size_bytes, 0, 0});
  int staged = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, size_bytes, 0, 1});
  int table = add_slot(bench, steps, (slot){SLOT_PREPARED, 0, NULL, size_bytes, 0, 0});
  int twice = add_map_kernel(bench, "twice", "const float *x,float *y", "y[i] = 2 * x[i];");
  add_step(bench, steps, (step){STEP_TRANSFER, .transfer = {weight, staged}});
  add_map_launch(bench, steps, twice, (int[]){staged, table, -1}, length);
  bench->made.prepared_count = 1;
}

void make_lookup(workbench *bench, int addend) {
  const expr *length = expr_constant(bench->pool, TABLE_LENGTH);
  const expr *longs = expr_times(bench->n, 8), *floats = expr_times(bench->n, 4);
  make_table(bench, length);
  program *steps = &bench->made.main;
  int input = add_slot(bench, steps, (slot){SLOT_INPUT, 0, NULL, longs, 0, 0});
  int indices = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, longs, 0, 2});
  int table = add_slot(bench, steps, (slot){SLOT_PREPARED, 0, NULL, expr_times(length, 4), 0, 0});
  int faults =
      add_slot(bench, steps, (slot){SLOT_FAULTS, 1, NULL, expr_constant(bench->pool, 16), 0, 0});
  int found = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, floats, 1, 2});
  int sums = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, floats, 2, 3});
  int output = add_slot(bench, steps, (slot){SLOT_OUTPUT, 0, NULL, floats, 0, 0});
  PUSH(bench->memory, steps->fault_sites, {"never", bench->n});
  PUSH(bench->memory, steps->fault_sites, {"node \"lookup\"", length});
  int gather = add_map_kernel(bench, "gather",
                              "const long long *at,const float *table,long long *fault,float *y",
                              format_string(bench->memory,
                                            "if (0 <= at[i] && at[i] < %d) y[i] = table[at[i]];"
                                            "else fault[0] = 1, fault[1] = at[i];",
                                            TABLE_LENGTH));
  int add = add_map_kernel(bench, "add", "const float *x,float *y",
                           format_string(bench->memory, "y[i] = x[i] + %d;", addend));
  add_step(bench, steps, (step){STEP_TRANSFER, .transfer = {input, indices}});
  add_map_launch(bench, steps, gather, (int[]){indices, table, faults, found, -1}, bench->n);
  add_map_launch(bench, steps, add, (int[]){found, sums, -1}, bench->n);
  add_step(bench, steps, (step){STEP_TRANSFER, .transfer = {sums, output}});
  steps->first_body_step = 1;
  steps->end_body_step = 3;
  bench->made.input_count = bench->made.output_count = 1;
}

binary *workbench_build(workbench *bench) {
  target machine = target_find(&bench->settings);
  return build_binaries(bench->memory, &bench->settings, &machine, &bench->made, (progress){0});
}

executable *workbench_load(workbench *bench) {
  target machine = target_find(&bench->settings);
  device *on = device_open(bench->memory, &bench->settings, &machine);
  return executable_create(bench->memory, on, &bench->made, workbench_build(bench));
}

bool lookup_is_right(execution *state, int64_t n, int addend, int64_t seed) {
  int64_t *indices = malloc((size_t)(n + 1) * sizeof *indices);
  for (int64_t i = 0; i < n; i++) indices[i] = (seed + 7 * i) % TABLE_LENGTH;
  execution_run(state, &(run_request){&n, (const void *[]){indices}, .cancel = NULL});
  const float *results = execution_output(state, 0);
  bool is_right = (uintptr_t)results % SLOT_ALIGNMENT == 0;
  for (int64_t i = 0; i < n; i++) is_right &= results[i] == (float)(2 * indices[i] + addend);
  free(indices);
  return is_right;
}

void write_file(const char *path, const char *content) {
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(content, file);
  fclose(file);
}

int64_t resident_bytes(void) {
  char line[128] = "";
  FILE *file = fopen("/proc/self/statm", "r");
  assert_non_null(file);
  assert_non_null(fgets(line, sizeof line, file));
  fclose(file);
  return strtoll(line + strcspn(line, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
