/* Compiled random graphs agree with the reference. TENTER_DEVICE, TENTER_PRECISION and the other
 * options apply; support/differential.h says how to choose the seeds. */
#include "compile/compile.h"
#include "runtime/driver.h"
#include "support/differential.h"
#include "support/harness.h"

typedef struct back_end {
  options settings;
  target machine;
  device *device;
} back_end;

typedef struct runner {
  execution *state;
  int output_count;
} runner;

static void *compile_and_load(function *whole, const void *settings) {
  const back_end *chosen = settings;
  arena *memory = whole->graph->memory;
  const compilation *compiled = compile(&(compile_request){
      .main = whole,
      .settings = &chosen->settings,
      .machine = &chosen->machine,
      .stop_after = DEPTH_BINARY,
  });
  executable *code =
      executable_create(memory, chosen->device, &compiled->package, compiled->binaries);
  runner *made = NEW(memory, runner);
  *made = (runner){execution_create(memory, code), whole->outputs.count};
  return made;
}

static const void *const *execute(void *prepared, const reference_request *request, arena *memory) {
  const runner *loaded = prepared;
  execution_run(loaded->state, &(run_request){request->sizes, request->inputs, .cancel = NULL});
  const void **outputs = NEW_ARRAY(memory, const void *, loaded->output_count);
  for (int i = 0; i < loaded->output_count; i++) outputs[i] = execution_output(loaded->state, i);
  return outputs;
}

static const driver *orderly;

static bool may_start(const batch *work, const bool *is_done, int place) {
  for (int back = 0; back < place; back++) {
    bool is_free = back < OVERLAP_WINDOW && work->commands.items[place].independent_of >> back & 1;
    if (!is_done[place - 1 - back] && !is_free) return false;
  }
  return !is_done[place];
}

/* Takes the latest command that may start, as the worst of devices that overlap them might. */
static bool run_latest_first(void *queue, batch *work, const atomic_bool *cancel) {
  bool *is_done = NEW_ARRAY(work->memory, bool, work->commands.count);
  for (int left = work->commands.count; left > 0; left--) {
    int next = work->commands.count - 1;
    while (!may_start(work, is_done, next)) next--;
    orderly->run(queue, &(batch){.commands = {&work->commands.items[next], 1, 1}}, cancel);
    is_done[next] = true;
  }
  return true;
}

static void shuffle_commands(arena *memory, device *on) {
  driver *hasty = arena_copy(memory, orderly = on->driver, sizeof *hasty);
  hasty->overlaps = true;
  hasty->run = run_latest_first;
  on->driver = hasty;
}

/* tf32 has more digits than bf16, and the same range. */
static tn_dtype narrowest_type(precision chosen) {
  return chosen == PRECISION_F32 ? TN_F32 : chosen == PRECISION_F16 ? TN_F16 : TN_BF16;
}

static void assert_compiled_agree(arena *memory, bool takes_gradients, int seed_count) {
  back_end chosen = {.settings = options_for_tests(memory)};
  chosen.machine = target_find(&chosen.settings);
  chosen.device = device_open(memory, &chosen.settings, &chosen.machine);
  if (takes_gradients && chosen.machine.shares_host_memory) shuffle_commands(memory, chosen.device);
  assert_agrees_on_random_graphs(&(subject){
      .prepare = compile_and_load,
      .run = execute,
      .settings = &chosen,
      .narrow = narrowest_type(chosen.settings.precision),
      .graphs_at_once = 8,
      .usual_seed_count = seed_count,
      .takes_gradients = takes_gradients,
  });
}

static void compiled_graphs_agree_with_the_reference(arena *memory) {
  assert_compiled_agree(memory, false, 320);
}

static void so_do_their_gradients(arena *memory) {
  assert_compiled_agree(memory, true, 40);
}

TEST_MAIN(TEST(compiled_graphs_agree_with_the_reference), TEST(so_do_their_gradients))
