/* Seeded random schedules: whatever steps are accepted, the answer is the interpreter's. Inputs are
 * small integers, so that sums in any order agree. TEST_SEED and TEST_SEED_COUNT choose the seeds.
 */
#include <stdlib.h>

#include "compute/definition.h"
#include "device/bench.h"
#include "kernel/stage.h"

static const char *const definitions[] = {
    "(a: f32[m, k], b: f32[k, n]) -> c  c[i < m, j < n] = sum(p < k: a[i, p] * b[p, j])",
    "(a: f32[m, k], w: f32[3, 2]) -> y  t[i < m, j < k] = a[i, j] * 2 + 1"
    "  y[i < m, j < k] = sum(p < 3, q < 2: t[i + p - 1, 2 * j - q] * w[p, q])",
    "(x: f32[m, 19]) -> y  top[i < m] = max(p < 19: x[i, p])  e[i < m, j < 19] = exp(x[i, j] - "
    "top[i])"
    "  s[i < m] = sum(p < 19: e[i, p])  y[i < m, j < 19] = e[i, j] / s[i]",
    "(x: f32[m, k]) -> v, u  v[i < m] = sqrt(var(p < k: x[i, p]) + 1)  u[j < k] = mean(p < m: x[p, "
    "j])",
    "(x: i32[m, k]) -> s  t[i < k, j < m] = x[j, k - 1 - i] - i  s = sum(p < k, q < m: t[p, q] * "
    "(q % 3))",
    "(a: f16[m, k], b: i8[n]) -> c, any  t[i < m, j < n] = min(p < k: a[i, p] + f32(b[j]))"
    "  c[i < m, j < n] = f16(t[i, j] + t[i, j + 1])  any[i < m] = max(p < k: a[i, p] > 3)",
    "(x: f64[n]) -> y  t[i < n] = x[i - 1] + x[i + 1]  u[i < n] = t[i] * t[i / 2]  y[i < n] = u[i "
    "- 2] + u[i]",
    "(x: f32[m, 6], at: i32[n], by: i8[n, 6]) -> y, z  t[i < m, j < 6] = x[i, j] + x[at[i], 5 - j]"
    "  y[i < n, j < 6] = t[at[i] + 1, j] + t[by[i, j], by[i, 0]]"
    "  z[i < n] = x[sum(p < 6: by[i, p]) % 3, at[at[i]]]",
    "(a: f16[m, 40] aligned, b: f32[40, 24] aligned) -> c"
    "  c[i < m, j < 24] = sum(p < 40: a[i, p] * b[p, j])",
};

typedef struct drafting {
  const bench *on;
  uint64_t seed;
  tn_kernel *kernel;
  const char *source;
  text accepted;
  const definition *whole; /* with the accepted steps */
  int fresh;
} drafting;

#define PICK(d, ...) \
  ((const char *[]){ \
      __VA_ARGS__})[random_between(&(d)->seed, 0, TN_COUNT_OF(const char *, __VA_ARGS__) - 1)]

static const stage *any_tensor(drafting *d, int first) {
  return d->whole->stages.items[random_between(&d->seed, first, d->whole->stages.count - 1)];
}

static const char *any_loop(drafting *d, const stage *of) {
  for (int tries = 0; tries < 20 && of->names.count; tries++) {
    const named_loop *next = of->names.items[random_between(&d->seed, 0, of->names.count - 1)];
    if (!next->is_gone) return format_string(d->on->memory, "%s.%s", of->name, next->name);
  }
  return "none";
}

/* A split, whose inner loop is at once put to some use. */
static const char *propose_mapping(drafting *d, const char *own, const char *x, int id) {
  arena *memory = d->on->memory;
  const char *lanes = PICK(d, "2", "4", "8", "16"), *trips = PICK(d, "2", "3", "4", "5");
  const char *inner = format_string(memory, "%s.n%d", own, id), *use;
  switch (random_between(&d->seed, 0, d->on->has_threads ? 4 : 2)) {
    case 0: use = format_string(memory, "unroll(%s)", inner); break;
    case 1:
    case 2: {
      text order = {.memory = memory};
      FOR_EACH (other, definition_find(d->whole, own)->names) {
        const char *name = format_string(memory, "%s.%s", own, (*other)->name);
        if (!(*other)->is_gone && strcmp(name, x) != 0) text_print(&order, "%s, ", name);
      }
      use =
          format_string(memory, "reorder(%s%s); vectorize(%s)", text_string(&order), inner, inner);
      trips = lanes;
      break;
    }
    default:
      use = format_string(memory, "bind(%s, thread)", inner);
      trips = PICK(d, "2", "3", "8", "32", "64");
  }
  return format_string(memory, "split(%s, %s, o%d, n%d); %s", x, trips, id, id, use);
}

/* A pipelined copy, which a GPU's threads may fill by vectors. */
static const char *propose_pipeline(drafting *d, const stage *source, const char *x, int id) {
  text steps = {.memory = d->on->memory};
  text_print(&steps, "split(%s, %s, o%d, n%d); cache_read(%s, o%d, shared, ring%d);", x,
             PICK(d, "3", "8", "16"), id, id, source->name, id, id);
  text_print(&steps, "pipeline(ring%d, %s);", id, PICK(d, "2", "3", "4"));
  if (random_between(&d->seed, 0, 1)) {
    text_print(&steps, "split(ring%d.i%d, %s, run, lane); vectorize(ring%d.lane)", id,
               source->dims.rank - 1, PICK(d, "2", "4", "8"), id);
  }
  return text_string(&steps);
}

static const char *propose(drafting *d) {
  arena *memory = d->on->memory;
  const stage *of = any_tensor(d, d->whole->input_count);
  const char *x = any_loop(d, of), *y = any_loop(d, of), *other = any_tensor(d, 0)->name;
  const char *place = PICK(d, "shared", "registers"),
             *factor = PICK(d, "1", "2", "3", "4", "7", "16");
  const char *plan = PICK(d, "tree", "welford", "shuffle", "shared", "atomic", "grid");
  int id = d->fresh++;
  switch (random_between(&d->seed, 0, 19)) {
    case 0: return format_string(memory, "split(%s, %s, o%d, n%d)", x, factor, id, id);
    case 1: return format_string(memory, "fuse(%s, %s, f%d)", x, y, id);
    case 2:
      return format_string(memory, "tile(%s, %s, %s, 4, a%d, b%d, c%d, d%d)", x, y, factor, id, id,
                           id, id);
    case 3: return format_string(memory, "reorder(%s, %s)", x, y);
    case 4: return format_string(memory, "parallel(%s)", x);
    case 5: return format_string(memory, "%s(%s)", PICK(d, "inline", "auto"), other);
    case 6: return format_string(memory, "cache_write(%s, %s)", x, place);
    case 7: return format_string(memory, "prefetch(%s, %s, 2)", other, x);
    case 8: return propose_pipeline(d, any_tensor(d, 0), x, id);
    case 9: return format_string(memory, "pipeline(%s, %s)", of->name, PICK(d, "2", "3"));
    case 10:
    case 11: return format_string(memory, "reduce(%s, %s)", of->name, plan);
    case 12:
    case 13: return format_string(memory, "compute_at(%s, %s, %s)", other, x, place);
    case 14:
    case 15:
    case 16: return format_string(memory, "cache_read(%s, %s, %s, copy%d)", other, x, place, id);
    default: return propose_mapping(d, of->name, x, id);
  }
}

static void read_again(drafting *d) {
  target machine = {.warp_size = 32, .vector_bytes = d->on->info->vector_bytes};
  definition *whole = definition_parse(expr_pool_create(d->on->memory), d->source, NULL, 0);
  definition_schedule(whole, text_string(&d->accepted), &machine);
  d->whole = whole;
}

static void draft_schedule(drafting *d, int attempts) {
  enum { LONGEST_SOURCE = 24000 };
  succeeds(d->on, tn_kernel_define(d->on->context, d->source, &d->kernel));
  read_again(d);
  for (const char *code = ""; attempts-- && strlen(code) < LONGEST_SOURCE;) {
    const char *steps = propose(d);
    tn_status status = tn_kernel_schedule(d->kernel, steps);
    if (status == TN_ERROR_INTERNAL) {
      fail_msg("%s\n%s%s\n%s", d->source, text_string(&d->accepted), steps,
               tn_error_message(d->on->context));
    }
    if (status != TN_OK) continue;
    text_print(&d->accepted, "%s\n", steps);
    read_again(d);
    succeeds(d->on, tn_kernel_source(d->kernel, &code));
  }
}

enum { MARGIN = 16, MOST_ARGUMENTS = 8 };

static void compare(const drafting *d, const stage *of, const void *actual, const void *expected,
                    int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    double got = scalar_as_real(of->dtype, scalar_load(of->dtype, actual, i));
    double wanted = scalar_as_real(of->dtype, scalar_load(of->dtype, expected, i));
    if (fabs(got - wanted) <= 1e-5 * (1 + fabs(wanted))) continue;
    fail_msg("%s\n%s%s[%lld] of %lld is %g, not %g", d->source, text_string(&d->accepted), of->name,
             (long long)i, (long long)count, got, wanted);
  }
}

/* As an operation, the kernel is generated again with its sizes as constants. */
static void check_as_operation(const drafting *d, const definition *plain, const int64_t *sizes,
                               const void *const *elements) {
  tn_tensor *inputs[MOST_ARGUMENTS], *outputs[MOST_ARGUMENTS];
  for (int n = 0; n < plain->input_count; n++) {
    const stage *of = plain->stages.items[n];
    int64_t lengths[MAX_RANK];
    for (int axis = 0; axis < of->dims.rank; axis++)
      lengths[axis] = expr_evaluate(of->dims.dims[axis], sizes);
    inputs[n] =
        tn_from_array(d->on->context, &(tn_array){of->dtype, of->dims.rank, lengths, elements[n]});
  }
  tn_kernel_apply(d->kernel, (tn_list){inputs, plain->input_count}, outputs, plain->outputs.count);
  if (tn_evaluate(d->on->context, (tn_list){outputs, plain->outputs.count}) != TN_OK)
    fail_msg("%s\n%s%s", d->source, text_string(&d->accepted), tn_error_message(d->on->context));
  for (int n = 0; n < plain->outputs.count; n++) {
    compare(d, plain->outputs.items[n], elements_of(d->on->memory, outputs[n]),
            elements[plain->input_count + n], tn_element_count(outputs[n]));
  }
}

/* Each output has a margin, which must stay as it was. */
static void check_once(drafting *d, const tn_entry *entry, bool also_as_operation) {
  const bench *on = d->on;
  const definition *plain = definition_parse(expr_pool_create(on->memory), d->source, NULL, 0);
  tn_argument arguments[MOST_ARGUMENTS];
  const void *elements[MOST_ARGUMENTS] = {NULL};
  int64_t sizes[MOST_ARGUMENTS];
  int count = 0, arrays = plain->input_count + plain->outputs.count;
  for (int i = 0; i < plain->sizes.count; i++) {
    sizes[i] = random_between(&d->seed, 1, random_between(&d->seed, 0, 2) ? 37 : 5);
    arguments[arrays + i] = (tn_argument){plain->sizes.items[i]->name, .integer = sizes[i]};
  }
  for (; count < arrays; count++) {
    bool is_input = count < plain->input_count;
    const stage *of =
        is_input ? plain->stages.items[count] : plain->outputs.items[count - plain->input_count];
    int64_t length = expr_evaluate(stage_span(of), sizes) + (is_input ? 0 : MARGIN);
    void *made = arena_allocate(on->memory, (size_t)length, tn_dtype_size(of->dtype));
    for (int64_t i = 0; i < length; i++)
      scalar_store(of->dtype, made, i,
                   scalar_of_real(of->dtype, (double)random_between(&d->seed, -4, 4)));
    arguments[count] =
        (tn_argument){of->name, .buffer = buffer_of(on, of->dtype, length, elements[count] = made)};
  }
  succeeds(on, tn_stream_launch(on->stream, entry, arguments, arrays + plain->sizes.count));
  for (int n = plain->input_count; n < arrays; n++) {
    const stage *of = plain->outputs.items[n - plain->input_count];
    const void *actual = contents_of(on, arguments[n].buffer);
    definition_interpret(plain, of->name, elements, sizes, (void *)elements[n]);
    compare(d, of, actual, elements[n], tn_buffer_count(arguments[n].buffer));
  }
  if (also_as_operation) check_as_operation(d, plain, sizes, elements);
  for (int n = 0; n < arrays; n++) tn_buffer_free(arguments[n].buffer);
}

static int number_from(const char *variable, int fallback) {
  const char *given = getenv(variable);
  return given ? (int)strtol(given, NULL, 10) : fallback;
}

static void legal_schedules_keep_the_answer(arena *memory) {
  enum { TOGETHER = COUNT_OF(definitions), ATTEMPTS = 120 };
  int first = number_from("TEST_SEED", 0),
      end = first + number_from("TEST_SEED_COUNT", 2 * TOGETHER);
  for (int start = first; start < end; start += TOGETHER) {
    bench on = open_bench(arena_create_child(memory));
    drafting drafts[TOGETHER];
    tn_kernel *kernels[TOGETHER];
    int count = (int)smaller(TOGETHER, end - start);
    for (int i = 0; i < count; i++) {
      int seed = start + i;
      drafts[i] = (drafting){
          &on, (uint64_t)seed,
          .source = format_string(on.memory, "seed%d%s", seed, definitions[seed % TOGETHER]),
          .accepted = {.memory = on.memory}};
      draft_schedule(&drafts[i], (int)random_between(&drafts[i].seed, 10, ATTEMPTS));
      kernels[i] = drafts[i].kernel;
    }
    tn_library *library = NULL;
    succeeds(&on, tn_library_build(on.device, kernels, count, &library));
    for (int i = 0; i < count; i++) {
      const tn_entry *entry = NULL;
      succeeds(&on, tn_library_find(library, drafts[i].whole->name, &entry));
      for (int run = 0; run < 4; run++) check_once(&drafts[i], entry, run == 0 && (start + i) % 2);
    }
    arena_destroy(on.memory);
  }
}

TEST_MAIN(TEST(legal_schedules_keep_the_answer))
