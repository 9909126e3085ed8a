#include "support/packages.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "render/render.h"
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
  bench->threads = BLOCK_LENGTH;
  return bench;
}

int add_unit(workbench *bench, const char *name, const char *source) {
  PUSH(bench->memory, bench->made.entry_points, {bench->made.sources.count, name});
  PUSH(bench->memory, bench->made.sources, source);
  return bench->made.entry_points.count - 1;
}

int add_portable_map(workbench *bench, portable_map wanted) {
  target machine = target_find(&bench->settings);
  builder *b = builder_create(bench->memory, bench->pool, &machine);
  value *slots[COUNT_OF(wanted.dtypes)];
  for (int i = 0; i < wanted.slot_count; i++) {
    memory_attributes attributes = {.alignment_bytes = 1, .is_written = true};
    slots[i] = build_global(b, "slot", wanted.dtypes[i], bench->n, attributes);
  }
  const expr *block = build_block_index(b, expr_ceil_over(bench->n, BLOCK_LENGTH));
  const expr *within = machine.warp_size ? build_thread_index(b, BLOCK_LENGTH)
                                         : build_range(b, "j", build_number(b, BLOCK_LENGTH));
  const expr *i = expr_tiled(block, BLOCK_LENGTH, within);
  build_if(b, expr_less(i, bench->n));
  wanted.body(&(map_scope){b, slots, i, bench->n, wanted.constant});
  build_end(b);
  if (!machine.warp_size) build_end(b);
  lowered_kernel *code = builder_finish(b);
  code->name = code->summary = wanted.name;
  bench->threads = code->threads;
  rendered_kernel made = render_kernel(bench->memory, code);
  return add_unit(bench, wanted.name, render_unit(bench->memory, &machine, &made, 1));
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
  launch call = {kernel, .blocks = expr_ceil_over(count, BLOCK_LENGTH), .threads = bench->threads};
  for (; *slots >= 0; slots++) PUSH(bench->memory, call.slots, *slots);
  PUSH(bench->memory, call.sizes, count);
  return add_step(bench, steps, (step){STEP_LAUNCH, .launch = call});
}

static void apply_constant(const map_scope *at, alu_op alu) {
  value *x = build_load(at->b, at->slots[0], at->i, NULL);
  value *y = build_binary(at->b, alu, x, build_real(at->b, TN_F32, at->constant));
  build_store(at->b, at->slots[1], at->i, y, NULL);
}

static void multiply_by_constant(const map_scope *at) {
  apply_constant(at, ALU_MUL);
}

static void add_constant(const map_scope *at) {
  apply_constant(at, ALU_ADD);
}

static void gather_or_fault(const map_scope *at) {
  enum { INDICES, TABLE, FAULT, RESULTS };
  builder *b = at->b;
  value *given = build_load(b, at->slots[INDICES], at->i, NULL);
  const expr *index = build_let_value(b, "at", given, build_number(b, INT32_MAX));
  build_if(b, expr_less(index, build_number(b, TABLE_LENGTH)));
  build_store(b, at->slots[RESULTS], at->i, build_load(b, at->slots[TABLE], index, NULL), NULL);
  build_else(b);
  build_store(b, at->slots[FAULT], build_number(b, 0), build_integer(b, TN_I64, 1), NULL);
  build_store(b, at->slots[FAULT], build_number(b, 1), given, NULL);
  build_end(b);
}

static void make_table(workbench *bench, const expr *length) {
  program *steps = &bench->made.set_up;
  const expr *size_bytes = expr_times(length, sizeof(float));
  float *values = NEW_ARRAY(bench->memory, float, TABLE_LENGTH);
  for (int i = 0; i < TABLE_LENGTH; i++) values[i] = (float)i;
  int weight = add_slot(bench, steps, (slot){SLOT_WEIGHT, 0, values, size_bytes, 0, 0});
  int staged = add_slot(bench, steps, (slot){SLOT_TEMPORARY, 0, NULL, size_bytes, 0, 1});
  int table = add_slot(bench, steps, (slot){SLOT_PREPARED, 0, NULL, size_bytes, 0, 0});
  int twice = add_portable_map(
      bench, (portable_map){"twice", multiply_by_constant, 2, {TN_F32, TN_F32}, 2});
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
  int gather = add_portable_map(
      bench, (portable_map){"gather", gather_or_fault, 4, {TN_I64, TN_F32, TN_I64, TN_F32}, 0});
  int add =
      add_portable_map(bench, (portable_map){"add", add_constant, 2, {TN_F32, TN_F32}, addend});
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
