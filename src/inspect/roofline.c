#include "inspect/roofline.h"

#include <math.h>

/* ---- Measuring a CPU */

enum { PROBED_BYTES = 128 << 20, PROBE_ROUNDS = 5, CHAINS = 12, CHAIN_STEPS = 1 << 18 };
enum { FILL, MULTIPLY_ADD, READ, PROBES };

/* Each takes its block's share of a buffer. Its blanks are the size of a vector and of a share, and
 * the number of steps in each of the twelve chains. */
static const char PROBE_SOURCE[] =
    "typedef float vector __attribute__((vector_size(%d)));\n"
    "enum { SHARE = %d / sizeof(vector), STEPS = %d };\n"
    "#define PROBE(name) __attribute__((visibility(\"default\"))) \\\n"
    "  void name(vector **buffer, long long block, void *shared)\n"
    "#define CHAINS(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)\n"
    "#define START(n) vector sum##n = own[n];\n"
    "#define STEP(n) sum##n = sum##n * scale + scale;\n"
    "#define END(n) own[n] = sum##n;\n"
    "PROBE(fill) {\n"
    "  for (int i = 0; i < SHARE; i++) buffer[0][block * SHARE + i] = (vector){0} + 0.5f;\n"
    "}\n"
    "PROBE(multiply_add) {\n"
    "  vector *own = *buffer + block * SHARE, scale = own[12];\n"
    "  CHAINS(START) for (int i = 0; i < STEPS; i++) { CHAINS(STEP) } CHAINS(END)\n"
    "}\n"
    "PROBE(read_all) {\n"
    "  vector *own = *buffer + block * SHARE, a = {0}, b = a, c = a, d = a;\n"
    "  for (int i = 0; i < SHARE / 4; i++) {\n"
    "    a += own[i], b += own[i + SHARE / 4], c += own[i + SHARE / 2], d += own[i + SHARE / 4 * "
    "3];\n"
    "  }\n"
    "  own[0] = a + b + c + d;\n"
    "}\n";

typedef struct probing {
  const options *settings;
  device *on;
  arena *memory;
  roofline *found;
} probing;

static package *make_probes(const target *machine, int share_bytes, arena *memory) {
  static const char *const names[PROBES] = {"fill", "multiply_add", "read_all"};
  expr_pool *pool = expr_pool_create(memory);
  package *made = NEW(memory, package);
  PUSH(memory, made->sources,
       format_string(memory, PROBE_SOURCE, machine->vector_bytes, share_bytes, CHAIN_STEPS));
  const expr *size_bytes = expr_constant(pool, (int64_t)share_bytes * machine->processors);
  PUSH(memory, made->main.slots,
       (slot){SLOT_TEMPORARY, .size_bytes = size_bytes, .last_step = READ});
  for (int probe = 0; probe < PROBES; probe++) {
    launch call = {probe, .blocks = expr_constant(pool, machine->processors), .threads = 1};
    PUSH(memory, call.slots, 0);
    PUSH(memory, made->entry_points, (entry_point){0, names[probe]});
    PUSH(memory, made->main.steps, (step){STEP_LAUNCH, .launch = call});
  }
  made->main.first_body_step = MULTIPLY_ADD;
  made->main.end_body_step = PROBES;
  return made;
}

static void measure(void *state) {
  probing *job = state;
  arena *memory = job->memory = arena_create();
  const target *machine = &job->found->machine;
  int share_bytes = (int)round_up(PROBED_BYTES / machine->processors, 4096);
  const package *probes = make_probes(machine, share_bytes, memory);
  const binary *binaries = build_binaries(memory, job->settings, machine, probes, (progress){0});
  execution *run = execution_create(memory, executable_create(memory, job->on, probes, binaries));
  execution_run(run, &(run_request){0});
  double least[PROBES] = {INFINITY, INFINITY, INFINITY};
  for (int round = 0; round < PROBE_ROUNDS; round++) {
    double seconds[PROBES];
    execution_time_steps(run, seconds);
    for (int probe = 0; probe < PROBES; probe++) least[probe] = fmin(least[probe], seconds[probe]);
  }
  double lanes = (double)machine->vector_bytes / sizeof(float) * machine->processors;
  job->found->flops_per_second = 2 * lanes * CHAINS * CHAIN_STEPS / least[MULTIPLY_ADD];
  job->found->bytes_per_second = (double)share_bytes * machine->processors / least[READ];
  job->found->is_measured = true;
}

roofline roofline_find(const options *settings, const target *machine, device *on) {
  roofline found = {*machine, settings->precision,
                    machine->flops_per_processor * machine->processors,
                    .bytes_per_second = machine->bytes_per_second};
  if (!on || machine->language != LANGUAGE_C) return found;
  probing job = {settings, on, .found = &found};
  failure unheeded;
  attempt(measure, &job, &unheeded);
  arena_destroy(job.memory);
  return found;
}

/* ---- Estimates */

double launch_seconds(const target *machine) {
  return machine->warp_size ? 3e-6 : machine->processors > 1 ? 1e-6 : 1e-7;
}

static double peak_for(const roofline *limits, const item *of) {
  const node *anchor = of->kind == ITEM_KERNEL ? of->kernel->anchor : NULL;
  bool is_product = anchor && node_is_product(anchor);
  tn_dtype operands = is_product ? anchor->inputs[0]->dtype : TN_F32;
  double matrix_flops = limits->machine.matrix_flops_per_processor * limits->machine.processors;
  if (is_product && matrix_flops > 0 && dtype_is_half(operands)) return matrix_flops;
  if (is_product && matrix_flops > 0 && limits->precision == PRECISION_TF32)
    return matrix_flops / 2;
  return limits->flops_per_second / (dtype_bytes(operands) == 8 ? 2 : 1);
}

/* Products reach most of the peak. Other arithmetic has no second half to its multiply-adds, and
 * keeps about half of the units busy. Processors that get no block do nothing. */
estimate estimate_item(const roofline *limits, const item *of, int64_t blocks, const int64_t *sizes,
                       arena *scratch) {
  const target *machine = &limits->machine;
  estimate made = {item_workload(of, sizes, scratch), .peak_flops = peak_for(limits, of)};
  const workload *work = &made.work;
  double traffic = (work->bytes_read + work->bytes_written) / limits->bytes_per_second;
  made.roofline_seconds = fmax(work->flops / made.peak_flops, traffic);
  double products = work->product_flops / (made.peak_flops * (machine->warp_size ? 0.6 : 0.8));
  double others = work->simple_operations / (limits->flops_per_second / 4);
  double busy = blocks > 0 ? fmin(1, (double)blocks / machine->processors) : 1;
  made.seconds = launch_seconds(machine) + fmax((products + others) / busy, traffic);
  return made;
}
