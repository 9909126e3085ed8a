/* Each kind of kernel climbs by itself, one knob at a time, but all take a step in each round: so a
 * round is one compilation of the whole function, and kernels are timed among their neighbours.
 *
 * The cost model prunes. A kernel near its roofline, or too brief to matter, is left alone; and a
 * choice is not compiled if its plan is one that has been tried, or does not fit the device. */
#include <math.h>
#include <string.h>

#include "inspect/roofline.h"
#include "tune/trial.h"

/* A choice must be so much faster than the best so far, for the difference not to be noise. */
static const double MARGIN = 1.03;

/* Of the budget, for the race at the end. */
static const double RACE_SHARE = 0.2;

typedef struct climber {
  const kernel *sample;
  interval work;
  unsigned open; /* the knobs to turn */
  plan_choice best, next;
  double speed; /* of the best, against the default */
  bool is_trying;
  table tried; /* by the digest of the plans */
} climber;

typedef struct search {
  const subject *of;
  arena *memory;
  double seconds; /* the budget */
  trial standard;
  tuning_entries stored;
  LIST(climber) climbers;
  int tried_count, refused_count, at_peak_count;
  arena *trial_memory;
  trial latest;
} search;

static const char *key_of(const climber *of) {
  return of->sample->tuning->key;
}

/* ---- Choices */

/* A choice that is made at these sizes holds for a factor of 2 around their work. */
static interval work_around(const search *job, const kernel *of) {
  if (expr_is_constant(of->tuning->work)) return (interval){0, 0};
  int64_t work = clamp(expr_evaluate(of->tuning->work, job->of->sizes), 1, INT64_MAX / 4);
  return (interval){work - work / 7 * 2, work + work / 5 * 2};
}

static tuning_entry entry_for(const climber *of, plan_choice choice) {
  return (tuning_entry){key_of(of), choice, (int)lround(100 * of->speed), of->work};
}

static const tuning_entry *find_stored(const search *job, const kernel *of) {
  int64_t work = expr_evaluate(of->tuning->work, job->of->sizes);
  tuning_entry here = {of->tuning->key, .work = {work, work}};
  FOR_EACH (entry, job->stored) {
    if (entries_collide(entry, &here)) return entry;
  }
  return NULL;
}

static bool is_new_plan(const search *job, climber *of, plan_choice choice) {
  const options *settings = job->of->settings;
  schedule_request request = {job->of->machine, settings->precision,
                              .forbids_winograd = !settings->winograd || settings->opt < 3};
  kernel planned = plan_with_choice(of->sample, &request, entry_for(of, choice));
  if (settings->tune != TUNE_LAUNCHES) of->open |= planned.tuning->consulted;
  digest plans = plans_digest(&planned);
  const void **place = table_place(&of->tried, &plans, sizeof plans);
  bool is_new = !*place && planned.plans.count;
  *place = of;
  return is_new;
}

/* What was stored comes first; then the best choice's neighbours, the nearest first. */
static bool find_next_choice(const search *job, climber *of) {
  enum { FARTHEST = 7 };
  const tuning_entry *stored = find_stored(job, of->sample);
  if (stored && is_new_plan(job, of, of->next = stored->choice)) return true;
  for (int move = 2; move < 2 * (FARTHEST + 1); move++) {
    for (int i = 0; i < KNOB_COUNT; i++) {
      of->next = of->best;
      int setting = of->next.settings[i] += move % 2 ? move / 2 : -(move / 2);
      if (!(of->open >> i & 1) || setting < knobs[i].least || setting > knobs[i].most) continue;
      if (is_new_plan(job, of, of->next)) return true;
    }
  }
  return false;
}

static void find_climbers(search *job) {
  const subject *of = job->of;
  const trial *standard = &job->standard;
  const program *steps = &standard->built->package.main;
  roofline limits = roofline_find(of->settings, of->machine, of->on);
  table seen = {.memory = job->memory};
  double total = 0;
  for (int n = 0; n < steps->steps.count; n++) total += standard->seconds[n];
  for (int n = 0; n < steps->steps.count; n++) {
    const step *taken = &steps->steps.items[n];
    const kernel *sample = trial_kernel(standard, taken);
    if (!sample || !sample->tuning || standard->seconds[n] == 0) continue;
    const char *key = sample->tuning->key;
    estimate guess =
        estimate_item(&limits, standard->built->main_plan->items.items[taken->item],
                      expr_evaluate(taken->launch.blocks, of->sizes), of->sizes, job->memory);
    bool saves_products = sample->plans.items[0].generator == GENERATOR_PANEL_WINOGRAD;
    bool is_at_peak = limits.is_measured && !saves_products &&
                      standard->seconds[n] * guess.peak_flops < MARGIN * guess.work.flops;
    const void **place = table_place(&seen, key, strlen(key));
    if (*place || trial_seconds(standard, key) < total / 500) continue;
    *place = key;
    job->at_peak_count += is_at_peak;
    if (is_at_peak) continue;
    unsigned open =
        sample->tuning->consulted & (of->settings->tune == TUNE_LAUNCHES ? 1U << KNOB_LAUNCH : ~0U);
    PUSH(
        job->memory, job->climbers,
        (climber){sample, work_around(job, sample), open, .speed = 1, .tried.memory = job->memory});
    is_new_plan(job, &LAST(job->climbers), (plan_choice){{0}});
  }
}

/* ---- Rounds */

static tuning_entries list_choices(const search *job) {
  tuning_entries entries = {0};
  FOR_EACH (next, job->climbers) {
    PUSH(job->memory, entries, entry_for(next, next->is_trying ? next->next : next->best));
  }
  return entries;
}

/* Returns whether the answers are the default's. */
static bool try_choices(search *job) {
  arena_destroy(job->trial_memory);
  job->trial_memory = NULL;
  job->trial_memory = arena_create_child(job->memory);
  job->latest = trial_create(job->trial_memory, job->of, list_choices(job));
  if (!trials_agree(job->of, &job->standard, &job->latest)) return false;
  trials_time_steps(job->of, &job->standard, &job->latest, job->seconds / 60);
  return true;
}

static double latest_speed(const search *job, const climber *of) {
  return trial_seconds(&job->standard, key_of(of)) /
         fmax(trial_seconds(&job->latest, key_of(of)), 1e-12);
}

/* Returns false if nothing is left to try. */
static bool run_round(search *job) {
  int count = 0;
  FOR_EACH (next, job->climbers) count += next->is_trying = find_next_choice(job, next);
  if (count == 0) return false;
  bool agrees = try_choices(job);
  job->tried_count += count;
  job->refused_count += agrees ? 0 : count;
  FOR_EACH (next, job->climbers) {
    if (agrees && next->is_trying && latest_speed(job, next) > next->speed * MARGIN) {
      next->best = next->next;
      next->speed = latest_speed(job, next);
    }
    next->is_trying = false;
  }
  return true;
}

static bool has_winner(const search *job) {
  FOR_EACH (next, job->climbers) {
    if (next->speed > 1) return true;
  }
  return false;
}

/* What a compilation would give now. */
static const compilation *compile_holder(const search *job) {
  tuning_entries held = {0};
  FOR_EACH (next, job->standard.built->package.main.steps) {
    const kernel *launched = trial_kernel(&job->standard, next);
    const tuning_entry *stored = launched && launched->tuning ? find_stored(job, launched) : NULL;
    if (stored) PUSH(job->memory, held, *stored);
  }
  return held.count ? trial_create(job->memory, job->of, held).built : job->standard.built;
}

/* The best of many timings flatters, so each winner must win again, and then all must together. */
static double confirm_winners(search *job) {
  if (!has_winner(job) || !try_choices(job)) return 0;
  bool has_changed = false;
  FOR_EACH (next, job->climbers) {
    if (next->speed == 1) continue;
    next->speed = latest_speed(job, next);
    if (next->speed > 1.01) continue;
    *next = (climber){next->sample, next->work, .speed = 1};
    has_changed = true;
  }
  if (!has_winner(job) || (has_changed && !try_choices(job))) return 0;
  return trials_race(job->of, compile_holder(job), job->latest.built, RACE_SHARE * job->seconds);
}

static void print_entries(text *out, tuning_entries entries) {
  FOR_EACH (entry, entries) {
    const char *settings = choice_string(out->memory, entry);
    if (*settings) text_print(out, "%4d%%  %-60s %s\n", entry->speed_percent, entry->key, settings);
  }
}

tuning_entries tune(const subject *of, double budget, text *report, arena *scratch) {
  enum { CLOSING_ROUNDS = 2 };
  double start = clock_seconds();
  int whole_seconds = (int)fmin(budget, INT32_MAX);
  const char *path = tuning_path(scratch, of->settings, of->machine);
  progress_report(of->watcher, "tuning", 0, whole_seconds);
  search job = {of, scratch, budget, trial_create(scratch, of, (tuning_entries){0}),
                .stored = tuning_read(scratch, path)};
  trials_time_steps(of, &job.standard, NULL, budget / 60);
  find_climbers(&job);
  double race =
      fmax(RACE_SHARE * budget, 2 * HEATS * FEWEST_TURNS * execution_time_body(job.standard.state));
  for (double round = 0, now;
       (now = clock_seconds()) - start + (1 + CLOSING_ROUNDS) * round + race < budget;
       round = clock_seconds() - now) {
    progress_report(of->watcher, "tuning", (int)(now - start), whole_seconds);
    if (!run_round(&job)) break;
  }
  double speed = confirm_winners(&job);
  text_print(report, "tried %d plans for %d kinds of kernel in %d s\n", job.tried_count,
             job.climbers.count, (int)ceil(clock_seconds() - start));
  if (job.at_peak_count)
    text_print(report, "left out, as they run at the device's peak: %d\n", job.at_peak_count);
  if (job.refused_count)
    text_print(report, "%d were dropped, as their round changed the answer\n", job.refused_count);
  if (speed <= 1) {
    text_append(report, "nothing was clearly faster than before\n");
    return (tuning_entries){0};
  }
  tuning_entries winners = list_choices(&job);
  print_entries(report, winners);
  text_print(report, "the whole runs at %s%% of its former speed\n",
             real_string(scratch, "%.1f", 100 * speed));
  if (path) tuning_store(scratch, path, winners);
  if (path) text_print(report, "kept in %s\n", path);
  return winners;
}

void print_stored_tuning(text *out, const options *settings) {
  target machine = target_find(settings);
  const char *path = tuning_path(out->memory, settings, &machine);
  tuning_entries entries = tuning_read(out->memory, path);
  if (path)
    text_print(out, "%s holds %d %s\n", path, entries.count, entries.count == 1 ? "plan" : "plans");
  if (!path)
    text_append(out, "the tuner's results are not kept; see options tuning_cache and cache_dir\n");
  print_entries(out, entries);
}
