/* The tuner's knobs, its file and its search. Nothing here depends on which plan is the faster. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/harness.h"
#include "tune/trial.h"

static options settings_in(arena *memory, const char *folder) {
  options settings = options_create(memory);
  options_set(&settings, memory, "cache_dir", folder);
  options_set(&settings, memory, "kernel_cache", "off");
  options_set(&settings, memory, "tune_seconds", "1");
  return settings;
}

static void remove_folder(void *folder) {
  rmdir(folder);
}

static void remove_file(void *path) {
  unlink(path);
}

static subject product_and_sum(arena *memory) {
  char *folder = mkdtemp(format_string(memory, "/tmp/tenter-tuning-XXXXXX"));
  arena_defer(memory, remove_folder, folder);
  options settings = settings_in(memory, folder);
  target machine = target_find(&settings);
  arena_defer(memory, remove_file, (void *)tuning_path(memory, &settings, &machine));
  graph *owner = graph_create(memory);
  shape dims = shape_of_numbers(owner->exprs, 2, (int64_t[]){300, 300});
  float *elements = NEW_ARRAY(memory, float, 300 * 300);
  for (int i = 0; i < 300 * 300; i++) elements[i] = (float)(i % 7) - 3;
  function main = {.graph = owner};
  const node *x = node_input(owner, 0, TN_F32, &dims);
  PUSH(memory, main.inputs, (port){"x", x});
  PUSH(memory, main.outputs,
       (port){"y", node_contract(x, x, (contraction_axes){0, 1, 1, 1}, TN_F32)});
  PUSH(memory, main.outputs, (port){"z", node_reduce(x, ALU_ADD, AXIS(1))});
  subject made = {"test", main, arena_copy(memory, &settings, sizeof settings),
                  arena_copy(memory, &machine, sizeof machine),
                  .inputs = arena_copy(memory, (const void *)&elements, sizeof elements)};
  made.on = device_open(memory, made.settings, made.machine);
  return made;
}

static bool has_same_code(const compilation *a, const compilation *b) {
  bool is_same = a->package.sources.count == b->package.sources.count;
  for (int i = 0; is_same && i < a->package.sources.count; i++)
    is_same = strcmp(a->package.sources.items[i], b->package.sources.items[i]) == 0;
  return is_same;
}

static tuning_entries choose_for_all(arena *memory, const trial *of, plan_choice choice) {
  tuning_entries entries = {0};
  FOR_EACH (next, of->built->package.main.steps) {
    const kernel *launched = trial_kernel(of, next);
    if (launched)
      PUSH(memory, entries, (tuning_entry){launched->tuning->key, choice, .speed_percent = 110});
  }
  return entries;
}

static void stored_choices_change_the_code_and_not_the_answer(arena *memory) {
  subject of = product_and_sum(memory);
  trial standard = trial_create(memory, &of, (tuning_entries){0});
  tuning_entries entries = {0};
  trial other = standard;
  for (int end = 0; end < 2; end++) {
    plan_choice extreme;
    for (int i = 0; i < KNOB_COUNT; i++) extreme.settings[i] = end ? knobs[i].least : knobs[i].most;
    entries = choose_for_all(memory, &standard, extreme);
    other = trial_create(memory, &of, entries);
    assert_false(has_same_code(standard.built, other.built));
    assert_true(trials_agree(&of, &standard, &other));
  }
  tuning_store(memory, tuning_path(memory, of.settings, of.machine), entries);
  options settings = *of.settings;
  for (int is_on = 0; is_on < 2; is_on++) {
    function copy = function_copy(&of.main);
    settings.tuning_cache = is_on;
    const compilation *later =
        compile(&(compile_request){&copy, &settings, of.machine, .stop_after = DEPTH_SOURCE});
    assert_true(has_same_code(later, (is_on ? other : standard).built));
  }
  *(float *)execution_output(other.state, 0) += 1000;
  assert_false(trials_agree(&of, &standard, &other));
}

/* Attention over [2, n, 16], which is tuned at n = 100. */
static void a_choice_holds_only_near_its_sizes(arena *memory) {
  subject of = product_and_sum(memory);
  graph *owner = graph_create(memory);
  const expr *n = graph_add_size(owner, "n", (interval){1, 1000});
  shape dims = {3, {graph_number(owner, 2), n, graph_number(owner, 16)}};
  const node *x = node_input(owner, 0, TN_F32, &dims);
  of.main = (function){.graph = owner};
  PUSH(memory, of.main.inputs, (port){"x", x});
  dims.dims[2] = n;
  const node *inputs[] = {x, x, x, node_literal(owner, TN_F32, (scalar){0}, &dims),
                          node_literal(owner, TN_BOOL, (scalar){.integer = 1}, &dims)};
  PUSH(memory, of.main.outputs,
       (port){"y", node_attention(inputs, (attention){.scale = 0.1}, TN_F32)});
  of.sizes = (int64_t[]){100};
  trial standard = trial_create(memory, &of, (tuning_entries){0});
  tuning_entries entries = choose_for_all(memory, &standard, (plan_choice){{[KNOB_COLUMNS] = -2}});
  ENSURE(entries.items);
  assert_contains(entries.items[0].key, "attention f32 [2, n, n, 16, 16] #");
  trial other = trial_create(memory, &of, entries);
  assert_false(has_same_code(standard.built, other.built));
  assert_true(trials_agree(&of, &standard, &other));
  entries.items[0].work = (interval){512 * 90 * 90, 512 * 110 * 110};
  const compilation *later =
      compile(&(compile_request){&of.main, of.settings, of.machine, .stop_after = DEPTH_SOURCE,
                                 .tuning = tuning_from(memory, entries)});
  const program *steps = &later->package.main;
  for (int64_t size = 1; size <= 1000; size++) {
    bool is_near = size >= 90 && size <= 110;
    assert_int_equal(step_is_taken(steps, &steps->steps.items[0], &size), is_near);
    assert_int_equal(step_is_taken(steps, &steps->steps.items[1], &size), !is_near);
  }
}

/* How many of 1,000 races a challenger wins where one run in four takes up to twice as long. */
static int count_wins(double speed, int turns) {
  uint64_t seed = 1;
  int wins = 0;
  for (int race = 0; race < 1000; race++) {
    bool has_won = true;
    for (int heat = 0; heat < HEATS; heat++) {
      double speeds[200], taken[2];
      for (int turn = 0; turn < turns; turn++) {
        for (int side = 0; side < 2; side++) {
          int64_t most = random_between(&seed, 0, 3) ? 30 : 1000;
          taken[side] = 1000 + (double)random_between(&seed, 0, most);
        }
        speeds[turn] = speed * taken[0] / taken[1];
      }
      has_won &= judge_heat(speeds, turns) > 0;
    }
    wins += has_won;
  }
  return wins;
}

static void noise_wins_no_race_but_a_real_gain_does(arena *memory) {
  (void)memory;
  for (int turns = FEWEST_TURNS; turns < 200; turns *= 3) {
    assert_int_equal(count_wins(0.99, turns), 0);
    assert_in_range(count_wins(1, turns), 0, 1);
  }
  assert_in_range(count_wins(1.04, 80), 950, 1000);
}

static void write_file(const char *path, const char *contents) {
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs(contents, file);
  fclose(file);
}

static void the_file_keeps_its_format_and_passes_over_damage(arena *memory) {
  subject of = product_and_sum(memory);
  const char *path = tuning_path(memory, of.settings, of.machine);
  write_file(path,
             "tenter tuning 1\nrows=-1 depth=2\t112\tkept\nrows=9\t100\tfar\nwidth=1\t100\tnew\n"
             "order=1 work=41:80\t103\tadded\nrows=1 work=9:20\t103\tadded\nrows=1 work=9\t1\tx\n"
             "rows\nlaunch=1\t104\tdropped\nlaunch=1\t104\tcut sh");
  tuning_entries fresh = {0};
  PUSH(memory, fresh, (tuning_entry){.key = "dropped"});
  PUSH(memory, fresh, (tuning_entry){"added", {{[KNOB_ORDER] = 1}}, 105, {20, 40}});
  tuning_store(memory, path, fresh);
  tuning_entries read = tuning_read(memory, path);
  assert_int_equal(read.count, 3);
  assert_string_equal(choice_string(memory, &read.items[0]), "rows=-1 depth=2");
  assert_string_equal(choice_string(memory, &read.items[1]), "order=1 work=41:80");
  assert_string_equal(choice_string(memory, &read.items[2]), "order=1 work=20:40");
  write_file(path, "tenter tuning 2\nrows=1\t112\tlater\n");
  assert_int_equal(tuning_read(memory, path).count, 0);
}

static void a_search_stores_its_winners_or_nothing(arena *memory) {
  subject of = product_and_sum(memory);
  text report = {.memory = memory};
  tuning_entries winners = tune(&of, 1, &report, memory);
  tuning_entries stored = tuning_read(memory, tuning_path(memory, of.settings, of.machine));
  assert_contains(text_string(&report), winners.count ? "kept in" : "nothing was clearly faster");
  assert_int_equal(stored.count > 0, winners.count > 0);
  assert_null(strstr(text_string(&report), "changed the answer"));
}

TEST_MAIN(TEST(stored_choices_change_the_code_and_not_the_answer),
          TEST(a_choice_holds_only_near_its_sizes), TEST(noise_wins_no_race_but_a_real_gain_does),
          TEST(the_file_keeps_its_format_and_passes_over_damage),
          TEST(a_search_stores_its_winners_or_nothing))
