/* Chooses, compiles and keeps the variants of a model. */
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "model/model.h"

enum { CANCEL_CHECK_NANOSECONDS = 5 * 1000 * 1000 };

void variant_release(variant *held) {
  if (held && atomic_fetch_sub(&held->references, 1) == 1) arena_destroy(held->memory);
}

static variant *retained(variant *shared) {
  atomic_fetch_add(&shared->references, 1);
  return shared;
}

bool variant_serves(const variant *candidate, const int64_t *sizes) {
  return graph_serves(candidate->main.graph, candidate->bounds, sizes);
}

/* ---- Compiling */

void model_ensure_device(tn_model *model) {
  if (model->device) return;
  arena_destroy(model->device_memory); /* of an attempt that failed */
  model->device_memory = NULL;
  model->machine = target_find(&model->settings);
  model->device_memory = arena_create();
  model->device = device_open(model->device_memory, &model->settings, &model->machine);
}

const executable *model_compile(tn_model *model, function *main, const destination *destinations,
                                const compilation **compiled) {
  if (model->settings.device == DEVICE_REFERENCE) return NULL;
  model_ensure_device(model);
  const compilation *made = *compiled = compile(&(compile_request){.main = main,
                                                                   .settings = &model->settings,
                                                                   .machine = &model->machine,
                                                                   .watcher = model->watcher,
                                                                   .stop_after = DEPTH_BINARY,
                                                                   .destinations = destinations,
                                                                   .tuning = model->tuned});
  for (int unit = 0; unit < made->package.sources.count; unit++) {
    atomic_fetch_add(&model->sources_built, !made->binaries[unit].was_cached);
  }
  return executable_create(main->graph->memory, model->device, &made->package, made->binaries);
}

typedef struct construction {
  tn_model *model;
  const interval *bounds;
  arena *memory;
  variant *made;
} construction;

static void construct(void *state) {
  construction *job = state;
  tn_model *model = job->model;
  arena *memory = job->memory = arena_create();
  variant *made = job->made = NEW(memory, variant);
  made->memory = memory;
  atomic_init(&made->references, 1);
  made->bounds = arena_copy(memory, job->bounds, model->about->sizes.count * sizeof(interval));
  made->main = onnx_import(model->file, made->bounds, memory);
  made->code = model_compile(model, &made->main, NULL, &made->compiled);
  made->has_transfers = made->code && !model->machine.shares_host_memory;
}

static void look_for_stages(arena *scratch, void *state) {
  const construction *job = state;
  job->model->has_stages = onnx_needs_stages(job->model->file, job->bounds, scratch);
}

/* Returns NULL, with the reason in `caught`, if the model cannot be compiled for these bounds.
 * While some sizes are free that may be the fault of their freedom; other failures are raised. */
static variant *try_to_make(tn_model *model, const interval *bounds, failure *caught) {
  construction job = {.model = model, .bounds = bounds};
  tn_status status = attempt(construct, &job, caught);
  if (status == TN_OK) {
    atomic_fetch_add(&model->compilations, 1);
    return job.made;
  }
  arena_destroy(job.memory);
  if (status != TN_ERROR_UNSUPPORTED && status != TN_ERROR_ARGUMENT) raise_again(caught);
  failure other;
  if (status == TN_ERROR_UNSUPPORTED && enter(&other, NULL, look_for_stages, &job) != TN_OK) {
    raise_again(&other);
  }
  return NULL;
}

/* ---- Choosing */

/* One thread's search for a variant. It holds the model's lock. */
typedef struct search {
  tn_model *model;
  const int64_t *sizes;
  variant *found;
} search;

/* Puts a variant first among the special ones, in place of the one at `place`. */
static void move_to_front(tn_model *model, int place, variant *latest) {
  memmove(model->special + 1, model->special, place * sizeof *model->special);
  model->special[0] = latest;
}

static variant *find_special(const search *wanted) {
  for (int place = 0; place < KEPT_VARIANTS; place++) {
    variant *kept = wanted->model->special[place];
    if (!kept || !variant_serves(kept, wanted->sizes)) continue;
    move_to_front(wanted->model, place, kept);
    return kept;
  }
  return NULL;
}

static variant *keep_special(tn_model *model, variant *made) {
  if (!made) return NULL;
  variant_release(model->special[KEPT_VARIANTS - 1]);
  move_to_front(model, KEPT_VARIANTS - 1, made);
  return made;
}

static variant *find_general(tn_model *model, failure *caught) {
  if (!model->general) model->general = try_to_make(model, model->bounds, caught);
  model->needs_fixed_sizes = !model->general;
  return model->general;
}

static bool is_kept(const tn_model *model, const interval *bounds) {
  size_t size_bytes = model->about->sizes.count * sizeof *bounds;
  for (int place = 0; place < KEPT_VARIANTS && model->special[place]; place++) {
    if (memcmp(model->special[place]->bounds, bounds, size_bytes) == 0) return true;
  }
  return false;
}

/* The variant that leaves most sizes free: the general one, or if some sizes are 0 and it excludes
 * that, one with just those fixed. NULL if it cannot be made, or is known not to serve. */
static variant *find_widest(search *wanted, arena *scratch) {
  tn_model *model = wanted->model;
  if (model->needs_fixed_sizes) return NULL;
  interval *bounds = NEW_ARRAY(scratch, interval, model->about->sizes.count);
  bool is_general = true;
  for (int n = 0; n < model->about->sizes.count; n++) {
    bool is_excluded = wanted->sizes[n] < model->bounds[n].min;
    bounds[n] = is_excluded ? (interval){0, 0} : model->bounds[n];
    is_general &= !is_excluded;
  }
  failure unheeded; /* fixing every size either works, or says better what is wrong */
  if (is_general) return find_general(model, &unheeded);
  if (is_kept(model, bounds)) return NULL;
  return keep_special(model, try_to_make(model, bounds, &unheeded));
}

static variant *find_for_sizes(search *wanted, arena *scratch, failure *caught) {
  tn_model *model = wanted->model;
  interval *exact = NEW_ARRAY(scratch, interval, model->about->sizes.count);
  bool has_freedom = false;
  for (int n = 0; n < model->about->sizes.count; n++) {
    exact[n] = (interval){wanted->sizes[n], wanted->sizes[n]};
    has_freedom |= model->bounds[n].min != exact[n].min || model->bounds[n].max != exact[n].max;
  }
  if (!has_freedom) return find_general(model, caught);
  variant *found = find_special(wanted);
  if (!found) found = find_widest(wanted, scratch);
  if (model->has_stages) return NULL;
  if (found && variant_serves(found, wanted->sizes)) return found;
  return keep_special(model, try_to_make(model, exact, caught));
}

static void find(arena *scratch, void *state) {
  search *wanted = state;
  failure caught;
  variant *found = wanted->sizes ? find_for_sizes(wanted, scratch, &caught)
                                 : find_general(wanted->model, &caught);
  if (wanted->model->has_stages) return;
  if (!found) raise_again(&caught);
  wanted->found = retained(found);
}

/* The thread that held the lock was not copied by a fork, and may have left anything half done. */
static void forget_unfinished_work(tn_model *model) {
  memset((void *)model->special, 0, sizeof model->special);
  if (!model->device) model->device_memory = NULL;
  model->stage_memory = NULL;
  model->stages = NULL;
}

/* Another thread's compilation may take seconds, so the wait for it can be cancelled. */
static void lock_unless_cancelled(tn_model *model, const atomic_bool *cancel) {
  int own = getpid(), holder;
  while ((holder = atomic_exchange(&model->locked_by, own)) == own) {
    if (cancel && atomic_load(cancel)) raise_error(TN_ERROR_CANCELLED, "the run was cancelled");
    progress_check(model->watcher);
    nanosleep(&(struct timespec){.tv_nsec = CANCEL_CHECK_NANOSECONDS}, NULL);
  }
  if (holder != 0) forget_unfinished_work(model);
}

void model_enter_locked(tn_model *model, const atomic_bool *cancel, entry_body *body, void *state) {
  failure caught;
  lock_unless_cancelled(model, cancel);
  tn_status status = enter(&caught, NULL, body, state);
  atomic_store(&model->locked_by, 0);
  if (status != TN_OK) raise_again(&caught);
}

variant *variant_acquire(tn_model *model, const int64_t *sizes, const atomic_bool *cancel) {
  variant *general = model->general;
  if (general && (!sizes || variant_serves(general, sizes))) return retained(general);
  search wanted = {model, sizes, NULL};
  if (!model->has_stages) model_enter_locked(model, cancel, find, &wanted);
  return wanted.found;
}

static void open_for(arena *scratch, void *model) {
  (void)scratch;
  model_ensure_device(model);
}

void model_open_device(tn_model *model) {
  model_enter_locked(model, NULL, open_for, model);
}
