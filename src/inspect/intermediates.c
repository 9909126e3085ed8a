/* Checks each kernel of the real program. One run takes a snapshot of all that the kernels store.
 * Then each of the user's values that has a witness there is computed again, by the user's own
 * operations, from the nearest earlier witnesses: so it is one kernel's error that shows.
 *
 * A stored value that is none of the user's, such as the first stage of a long sum, is checked
 * against its own nodes, and against the user's operations together with the kernel after it. */
#include <math.h>
#include <stdlib.h>

#include "graph/origin.h"
#include "inspect/checks.h"
#include "inspect/ledger.h"
#include "inspect/witness.h"

typedef struct verifier {
  const inspection *job;
  witness_finder finder;
  ledger book;
  witness *witnesses; /* by node id */
  sample *prepared;   /* by number; only those that unwitnessed values need */
  holdings local;     /* the witnesses' values, and between them those of the check under way */
  holdings pure;      /* the oracle's own, from the start */
  int *visits;        /* by entry */
  check_list checks;
  const node *root; /* the stored value that is being computed again */

  /* The failure in the earliest kernel so far: */
  const step *failed;
  const node *failed_value;
  sample failed_actual, failed_expected;
} verifier;

/* ---- Snapshots */

static sample read_slot(const verifier *of, const watched_launch *done, int place, const node *x) {
  size_t count = (size_t)element_count_at(x, done->sizes), size = tn_dtype_size(x->dtype);
  void *bytes = arena_allocate(of->job->memory, count, size);
  watched_read(done, place, bytes, (int64_t)(count * size));
  return (sample){x->dtype, .bytes = bytes};
}

static void take_snapshots(void *state, const watched_launch *done) {
  verifier *of = state;
  const kernel *launched = launched_kernel(of->job, done->step);
  bool stands_alone = false;
  for (int i = 0; i < launched->writes.count; i++) {
    stored_value *stored =
        find_stored(&of->finder, launched->writes.items[i].buffer->alias_group->held);
    stands_alone |= !stored->is_witnessed;
    if (stored->writer != done->step) continue;
    stored->snapshot = read_slot(of, done, launched->reads.count + i, stored->value);
  }
  for (int i = 0; i < launched->reads.count && stands_alone; i++) {
    const node *x = launched->reads.items[i].value;
    if (x->op != OP_PREPARED || of->prepared[x->as.number].bytes) continue;
    of->prepared[x->as.number] = read_slot(of, done, i, x);
  }
}

static const sample *find_snapshot(const node *x, void *state) {
  const verifier *of = state;
  if (x->op == OP_INPUT) return &of->job->inputs[x->as.number];
  if (x->op == OP_PREPARED) return &of->prepared[x->as.number];
  const stored_value *stored = x == of->root ? NULL : find_stored(&of->finder, x);
  return stored ? &stored->snapshot : NULL;
}

/* ---- Choosing what to compare */

/* A view of what has been compared already would tell nothing new. */
static void choose_witnesses(verifier *of) {
  stored_value **bases = NEW_ARRAY(of->job->memory, stored_value *, of->finder.graph->node_count);
  FOR_EACH (next, of->book.entries) {
    FOR_EACH (result, next->results) {
      witness found = find_witness(&of->finder, *result);
      bases[(*result)->id] = found.base;
      bool repeats = next->only_moves && next->needs.count == 1 &&
                     bases[next->needs.items[0]->id] == found.base;
      if (!found.view || repeats || of->book.is_constant[(*result)->id]) continue;
      of->witnesses[(*result)->id] = found;
      found.base->is_witnessed = true;
    }
  }
}

static void follow_dtypes(const verifier *of) {
  FOR_EACH (launch, of->job->launches) {
    const kernel *launched = launched_kernel(of->job, *launch);
    unsigned dtypes = 0;
    FOR_EACH (next, launched->nodes) dtypes |= dtypes_of(*next, &of->job->settings);
    FOR_EACH (read, launched->reads) {
      const stored_value *stored = find_stored(&of->finder, read->value);
      dtypes |= 1U << read->value->dtype | (stored && !stored->is_witnessed ? stored->dtypes : 0);
    }
    FOR_EACH (write, launched->writes) {
      find_stored(&of->finder, write->buffer->alias_group->held)->dtypes |= dtypes;
    }
  }
}

/* The entries between a value and the nearest witnesses before it, in order. */
typedef struct region {
  LIST(const entry *) entries;
  unsigned dtypes;
} region;

static int by_address(const void *a, const void *b) {
  const entry *left = *(const entry *const *)a, *right = *(const entry *const *)b;
  return (left > right) - (left < right);
}

static region find_region(verifier *of, const entry *last, arena *memory) {
  region found = {0};
  PUSH(memory, found.entries, last);
  for (int n = 0; n < found.entries.count; n++) {
    const entry *next = found.entries.items[n];
    found.dtypes |= next->dtypes;
    FOR_EACH (need, next->needs) {
      const stored_value *base = of->witnesses[(*need)->id].base;
      const entry *maker = ledger_maker(&of->book, *need);
      if (base) found.dtypes |= 1U << base->value->dtype;
      if (base || of->visits[maker->number] == last->number + 1) continue;
      of->visits[maker->number] = last->number + 1;
      PUSH(memory, found.entries, maker);
    }
  }
  qsort(found.entries.items, (size_t)found.entries.count, sizeof(entry *), by_address);
  return found;
}

/* Gives the results of the region's last entry. */
static sample *evaluate_region(verifier *of, const region *part, opinion kind, arena *memory) {
  sample *results = NULL;
  FOR_EACH (next, part->entries) {
    results = consult_oracle(&of->local, *next, kind, memory);
    for (int i = 0; i < (*next)->results.count; i++) {
      int id = (*next)->results.items[i]->id;
      if (!of->witnesses[id].view) of->local.of[id].value = results[i];
    }
  }
  return results;
}

/* The first operation with a result too large for f16; else the last. */
static const origin *find_overflow(verifier *of, const region *part, arena *memory) {
  evaluate_region(of, part, OPINION_WIDE, memory);
  for (int n = 0; n + 1 < part->entries.count; n++) {
    FOR_EACH (result, part->entries.items[n]->results) {
      int64_t count = element_count_at(*result, of->job->of->sizes);
      bool is_narrow = (*result)->dtype == TN_F16 || of->job->settings.precision == PRECISION_F16;
      if (is_narrow && exceeds_f16(of->local.of[(*result)->id].value, count)) {
        return part->entries.items[n]->record->origin;
      }
    }
  }
  return LAST(part->entries)->record->origin;
}

/* ---- Comparing */

static void add_check(verifier *of, check made, const comparison *both) {
  arena *memory = of->job->memory;
  made.range = statistics_of(both->actual.dtype, both->actual.bytes, both->count);
  PUSH(memory, of->checks, made);
  if (made.found.passes || (of->failed && of->failed <= made.launch)) return;
  of->failed = made.launch;
  of->failed_value = made.value;
  of->failed_actual = sample_convert(both->actual, both->actual.dtype, both->count, memory);
  of->failed_expected = sample_convert(both->expected, both->expected.dtype, both->count, memory);
}

static cell_list name_operations(const verifier *of, const region *part) {
  cell_list names = {0};
  FOR_EACH (next, part->entries) {
    if (of->book.is_constant[(*next)->results.items[0]->id]) continue;
    PUSH(of->job->memory, names, TEXT((*next)->record->origin->name));
  }
  return names;
}

/* A value that is being checked, for compare to ask about. */
typedef struct question {
  verifier *of;
  const region *part; /* NULL for the verifier's root */
  int result;
  arena *scratch;
} question;

static sample ask_about(void *state, opinion kind) {
  const question *about = state;
  verifier *of = about->of;
  if (about->part) return evaluate_region(of, about->part, kind, about->scratch)[about->result];
  const int64_t *sizes = of->job->of->sizes;
  knower known = {find_snapshot, of};
  if (kind == OPINION_JITTERED) known = knower_jittered(known, sizes, about->scratch);
  return *piece_evaluate((node_list){&of->root, 1, 1}, known,
                         kind == OPINION_NATIVE ? TN_F32 : TN_F64, sizes, about->scratch);
}

static void check_entry(verifier *of, const entry *asked, arena *scratch) {
  const inspection *job = of->job;
  region part = find_region(of, asked, scratch);
  const sample *expected = evaluate_region(of, &part, OPINION_WIDE, scratch);
  for (int i = 0; i < asked->results.count; i++) {
    const node *x = asked->results.items[i];
    witness seen = of->witnesses[x->id];
    if (!seen.view) continue;
    sample actual = seen.base->snapshot;
    if (seen.view != seen.base->value) {
      actual = *piece_evaluate((node_list){&seen.view, 1, 1}, (knower){find_snapshot, of}, TN_F32,
                               job->of->sizes, job->memory);
    }
    of->local.of[x->id].value = actual;
    comparison both = {actual,
                       expected[i],
                       element_count_at(x, job->of->sizes),
                       part.dtypes | seen.base->dtypes,
                       ask_about,
                       &(question){of, &part, i, scratch}};
    check made = {asked->record->origin, x, seen.base->writer, name_operations(of, &part),
                  .drift = relative_distance(actual, of->pure.of[x->id].value, both.count)};
    made.found = compare(&both, &job->settings);
    if (made.found.overflows) made.node = find_overflow(of, &part, scratch);
    add_check(of, made, &both);
  }
}

static void follow_entry(verifier *of, const entry *next) {
  arena *scratch = arena_create_child(of->job->memory);
  const sample *pure = consult_oracle(&of->pure, next, OPINION_WIDE, scratch);
  bool has_witness = false;
  for (int i = 0; i < next->results.count; i++) {
    const node *x = next->results.items[i];
    struct holding *held = &of->pure.of[x->id];
    held->memory = arena_create_child(of->job->memory);
    held->value = sample_convert(pure[i], pure[i].dtype, element_count_at(x, of->job->of->sizes),
                                 held->memory);
    has_witness |= of->witnesses[x->id].view != NULL;
  }
  if (has_witness) check_entry(of, next, scratch);
  arena_destroy(scratch);
  release_after(&of->pure, next);
}

static void check_own_nodes(verifier *of, const stored_value *stored) {
  static const origin unnamed = {.name = "unnamed"};
  const inspection *job = of->job;
  arena *scratch = arena_create_child(job->memory);
  of->root = stored->value;
  question about = {of, .scratch = scratch};
  comparison both = {stored->snapshot,
                     ask_about(&about, OPINION_WIDE),
                     element_count_at(stored->value, job->of->sizes),
                     stored->dtypes,
                     ask_about,
                     &about};
  origin_list origins = origin_members(node_origin(stored->value), scratch);
  check made = {origins.count ? origins.items[0] : &unnamed,
                stored->value,
                stored->writer,
                kernel_operations(job, launched_kernel(job, stored->writer)),
                .drift = NAN,
                .found = compare(&both, &job->settings)};
  add_check(of, made, &both);
  of->root = NULL;
  arena_destroy(scratch);
}

/* ---- The failing case, from a second run */

static void keep_failing_inputs(void *state, const watched_launch *done) {
  const verifier *of = state;
  if (done->step != of->failed) return;
  const kernel *launched = launched_kernel(of->job, done->step);
  for (int i = 0; i < launched->reads.count; i++) {
    const node *x = launched->reads.items[i].value;
    add_case_array(of->job, format_string(done->scratch, "input_%d", i), x,
                   read_slot(of, done, i, x));
  }
}

static void keep_case(verifier *of) {
  const inspection *job = of->job;
  const built_kernel *code = launched_code(job, of->failed);
  add_case_source(job, &code->source, 1);
  add_case_text(job, "graph.txt", kernel_listing(launched_kernel(job, of->failed), job->memory));
  add_case_text(job, "lowered.txt", code->listing);
  run_whole(job, (launch_watcher){keep_failing_inputs, of});
  add_case_array(job, "expected", of->failed_value, of->failed_expected);
  add_case_array(job, "actual", of->failed_value, of->failed_actual);
  cell_list sizes = {0};
  FOR_EACH (size, of->failed->launch.sizes) {
    PUSH(job->memory, sizes, NUMBER(expr_evaluate(*size, job->of->sizes)));
  }
  report_add_fact(job->report, "failing_size_arguments", CELLS(sizes));
  report_add_fact(job->report, "failing_blocks",
                  NUMBER(expr_evaluate(of->failed->launch.blocks, job->of->sizes)));
}

/* Within a kernel, the user's order stays. */
static int by_kernel(const void *a, const void *b) {
  const check *left = a, *right = b;
  if (left->launch != right->launch) return left->launch < right->launch ? -1 : 1;
  return left->value->id - right->value->id;
}

void study_intermediates(const inspection *job) {
  arena *memory = job->memory;
  verifier of = {job, witness_finder_create(job), .book = ledger_create(job, memory)};
  of.witnesses = NEW_ARRAY(memory, witness, of.finder.graph->node_count);
  of.prepared = NEW_ARRAY(memory, sample, job->built->package.prepared_count);
  of.visits = NEW_ARRAY(memory, int, of.book.entries.count);
  of.local = holdings_create(&of.book, memory);
  of.pure = holdings_create(&of.book, memory);
  choose_witnesses(&of);
  follow_dtypes(&of);
  run_whole(job, (launch_watcher){take_snapshots, &of});
  FOR_EACH (next, of.book.entries) {
    progress_check(job->of->watcher);
    progress_report(job->of->watcher, "checking kernels", next->number, of.book.entries.count);
    if (next->results.count > 0) follow_entry(&of, next);
  }
  FOR_EACH (next, of.finder.stored) {
    if (!(*next)->is_witnessed) check_own_nodes(&of, *next);
  }
  if (of.checks.count > 0)
    qsort(of.checks.items, (size_t)of.checks.count, sizeof(check), by_kernel);
  if (of.failed && !job->report->first_failure) keep_case(&of);
  report_checks(job, "intermediates", of.checks);
}
