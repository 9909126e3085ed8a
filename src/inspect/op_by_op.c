/* Takes each of the user's operations alone: compiles it, runs it, and compares it with the oracle.
 * Whatever goes wrong with one is noted, and the next gets the oracle's inputs all the same. */
#include <math.h>
#include <string.h>

#include "graph/origin.h"
#include "inspect/checks.h"
#include "inspect/ledger.h"

/* How far an operation got: nowhere, through the import, through each depth, and through a run. */
enum { IMPORTED = 1, COMPILED = IMPORTED + DEPTH_BINARY + 1, EXECUTED };

/* Operations of one kind, with the same types, code and fate. */
typedef struct tally {
  const entry *first;
  const char *inputs, *outputs, *error;
  int reached, count;
} tally;

typedef struct survey {
  const inspection *job;
  bool runs, verifies;
  ledger book;
  holdings values;
  workspace *space;
  table binaries; /* by the digest of their sources */
  table tallied;
  LIST(tally *) tallies;
  check_list checks;
} survey;

/* One operation's turn. */
typedef struct trial {
  survey *of;
  const entry *asked;
  arena *memory;
  piece part;
  int stages_done; /* of the compilation */
  digest sources;
  compilation *built;
  unsigned dtypes;
  sample *actual, *expected; /* NULL until they are had */
  int result;                /* that is being checked */
  failure outcome;
} trial;

/* ---- Compiling and running */

static const binary *find_binaries(trial *turn) {
  const inspection *job = turn->of->job;
  const package *made = &turn->built->package;
  FOR_EACH (source, made->sources)
    turn->sources = digest_add(turn->sources, *source, strlen(*source));
  const void **place = table_place(&turn->of->binaries, &turn->sources, sizeof turn->sources);
  if (!*place) {
    progress unreported = job->of->watcher;
    unreported.report = NULL;
    *place = build_binaries(job->memory, &job->settings, job->of->machine, made, unreported);
  }
  return *place;
}

static void run_alone(trial *turn, const binary *binaries) {
  const subject *of = turn->of->job->of;
  executable *code = executable_create(turn->memory, of->on, &turn->built->package, binaries);
  execution *run = execution_create_in(turn->memory, code, turn->of->space);
  execution_run(run, &(run_request){of->sizes, .inputs = turn->part.inputs});
  node_list results = turn->asked->results;
  sample *actual = NEW_ARRAY(turn->memory, sample, results.count);
  for (int i = 0; i < results.count; i++) {
    actual[i] = (sample){results.items[i]->dtype, .bytes = execution_output(run, i)};
  }
  turn->actual = actual;
}

static void try_operation(void *state) {
  trial *turn = state;
  const inspection *job = turn->of->job;
  const entry *asked = turn->asked;
  if (asked->record->refusal) raise_error(TN_ERROR_UNSUPPORTED, "%s", asked->record->refusal);
  turn->part = piece_cut(asked->results, known_to(&turn->of->values, asked), TN_F32, turn->memory);
  turn->built = compile(&(compile_request){.main = &turn->part.main,
                                           .settings = &job->settings,
                                           .machine = job->of->machine,
                                           .stop_after = DEPTH_SOURCE,
                                           .stages_done = &turn->stages_done});
  const binary *binaries = find_binaries(turn);
  turn->stages_done++;
  node_list order = function_order(&turn->built->main, turn->memory);
  FOR_EACH (next, order) turn->dtypes |= dtypes_of(*next, &job->settings);
  if (turn->of->runs) run_alone(turn, binaries);
}

static void ask_oracle(void *state) {
  trial *turn = state;
  turn->expected = consult_oracle(&turn->of->values, turn->asked, OPINION_WIDE, turn->memory);
}

/* Only an operation's own failures are noted. */
static void attempt_step(void (*step)(void *), trial *turn) {
  failure caught;
  tn_status status = attempt(step, turn, &caught);
  if (status == TN_ERROR_CANCELLED) raise_again(&caught);
  if (turn->outcome.status == TN_OK) turn->outcome = caught;
}

/* Where neither the oracle nor the device could say, the later operations get zeros. */
static void hand_results_on(const trial *turn) {
  survey *of = turn->of;
  const sample *known = turn->expected ? turn->expected : turn->actual;
  for (int i = 0; i < turn->asked->results.count; i++) {
    const node *x = turn->asked->results.items[i];
    struct holding *held = &of->values.of[x->id];
    bool is_constant = of->book.is_constant[x->id];
    int64_t count = of->runs || is_constant ? element_count_at(x, of->job->of->sizes) : 0;
    held->memory = arena_create_child(of->values.memory);
    held->value = (sample){x->dtype, .is_constant = is_constant};
    held->value.bytes = known
                            ? sample_convert(known[i], x->dtype, count, held->memory).bytes
                            : arena_allocate(held->memory, (size_t)count, tn_dtype_size(x->dtype));
  }
}

/* ---- Verifying */

/* An operation's weights are part of its case, so here they are inputs too. */
static void keep_case(const trial *turn, int result) {
  const inspection *job = turn->of->job;
  if (job->report->case_files.count > 0 || job->report->first_failure) return;
  LIST(rendered_kernel) kernels = {0};
  FOR_EACH (next, turn->built->library->kernels) PUSH(turn->memory, kernels, next->source);
  add_case_source(job, kernels.items, kernels.count);
  knower known = known_to(&turn->of->values, turn->asked);
  piece part = piece_cut(turn->asked->results, known, TN_F32, turn->memory);
  text listing = {.memory = turn->memory};
  function_print(&listing, &part.main);
  add_case_text(job, "graph.txt", text_string(&listing));
  node_list order = function_order(&part.main, turn->memory);
  int weights = 0;
  FOR_EACH (next, order) {
    const node *x = *next;
    if (node_class(x) != CLASS_STORED) continue;
    bool is_input = x->op == OP_INPUT;
    const char *name = format_string(turn->memory, "%s_%d", is_input ? "input" : "weight",
                                     is_input ? x->as.number : weights++);
    const void *bytes = is_input ? part.inputs[x->as.number] : x->as.weight->bytes;
    add_case_array(job, name, x, (sample){x->dtype, .bytes = bytes});
  }
  add_case_array(job, "expected", turn->asked->results.items[result], turn->expected[result]);
  add_case_array(job, "actual", turn->asked->results.items[result], turn->actual[result]);
}

static check begin_check(const trial *turn) {
  check made = {turn->asked->record->origin, .drift = NAN};
  PUSH(turn->of->job->memory, made.operations, TEXT(made.node->name));
  return made;
}

static sample ask_again(void *state, opinion kind) {
  trial *turn = state;
  return consult_oracle(&turn->of->values, turn->asked, kind, turn->memory)[turn->result];
}

static void check_result(trial *turn, int result) {
  const inspection *job = turn->of->job;
  check made = begin_check(turn);
  turn->result = result;
  made.value = turn->asked->results.items[result];
  comparison both = {turn->actual[result],
                     turn->expected[result],
                     element_count_at(made.value, job->of->sizes),
                     turn->dtypes | turn->asked->dtypes,
                     ask_again,
                     turn};
  made.found = compare(&both, &job->settings);
  made.range = statistics_of(both.actual.dtype, both.actual.bytes, both.count);
  if (!made.found.passes) keep_case(turn, result);
  PUSH(job->memory, turn->of->checks, made);
}

static void check_results(trial *turn) {
  arena *memory = turn->of->job->memory;
  if (turn->outcome.status == TN_OK) {
    for (int i = 0; i < turn->asked->results.count; i++) check_result(turn, i);
    return;
  }
  check made = begin_check(turn);
  made.error = format_string(memory, "%s", turn->outcome.message);
  PUSH(memory, turn->of->checks, made);
}

/* ---- Tallying */

static const char *list_types(const survey *of, node_list values) {
  text out = {.memory = of->job->memory};
  FOR_EACH (next, values) {
    if (!*next) continue;
    text_print(&out, "%s%s", out.length ? " " : "",
               node_type_string(*next, of->job->of->sizes, out.memory));
  }
  return text_string(&out);
}

static void tally_up(survey *of, const trial *turn) {
  arena *memory = of->job->memory;
  const operation_record *record = turn->asked->record;
  tally own = {turn->asked, list_types(of, record->inputs), list_types(of, record->outputs),
               .reached = record->refusal ? 0 : IMPORTED + turn->stages_done + !!turn->actual};
  if (turn->outcome.status != TN_OK) own.error = format_string(memory, "%s", turn->outcome.message);
  const char *kind = record->origin->kind ? record->origin->kind : record->origin->name;
  const char *key = format_string(turn->memory, "%s %s %s %d %llx", kind, own.inputs, own.outputs,
                                  own.reached, (unsigned long long)turn->sources.low);
  const void **place = table_place(&of->tallied, key, strlen(key));
  if (!*place) {
    PUSH(memory, of->tallies, arena_copy(memory, &own, sizeof own));
    *place = LAST(of->tallies);
  }
  ((tally *)*place)->count++;
}

static const char *stage_name(int reached) {
  if (reached <= IMPORTED) return reached ? "import" : "nothing";
  return reached == EXECUTED ? "execute" : depth_name((depth)(reached - IMPORTED - 1));
}

static void report_tallies(const survey *of) {
  static const column columns[] = {
      {"count", "count", .format = "%.0f"},
      {"reached", .title = "reached"},
      {"kind", .title = "kind"},
      {"inputs", .title = "inputs"},
      {"outputs", .title = "outputs"},
      {"node", .title = "first node"},
      {"error", .title = "error"},
  };
  tn_report *report = of->job->report;
  if (!report->operations.columns)
    report->operations = SHEET(report->memory, "operations", columns);
  int failures = 0;
  FOR_EACH (next, of->tallies) {
    const tally *own = *next;
    const origin *first = own->first->record->origin;
    sheet_add_row(
        &report->operations,
        (cell[]){NUMBER(own->count), TEXT(stage_name(own->reached)), TEXT(first->kind),
                 TEXT(own->inputs), TEXT(own->outputs), TEXT(first->name), TEXT(own->error)});
    failures += own->error != NULL;
    if (own->error && !report->first_failure) {
      report->first_failure = format_string(report->memory, "%s", first->name);
    }
  }
  text_print(&report->verdict, "%d of %d distinct operations %s\n", of->tallies.count - failures,
             of->tallies.count, of->runs ? "run" : "compile");
}

/* ---- The walk */

static void take_turn(survey *of, const entry *asked) {
  trial turn = {of, asked, .memory = arena_create_child(of->job->memory)};
  attempt_step(try_operation, &turn);
  bool needs_oracle = of->verifies || (of->runs && !turn.actual);
  FOR_EACH (result, asked->results)
    needs_oracle |= !of->runs && of->book.is_constant[(*result)->id];
  if (needs_oracle && !asked->record->refusal) attempt_step(ask_oracle, &turn);
  if (of->verifies) check_results(&turn);
  tally_up(of, &turn);
  hand_results_on(&turn);
  arena_destroy(turn.memory);
  release_after(&of->values, asked);
}

void study_operations(const inspection *job, unsigned studies) {
  survey of = {job,
               studies & STUDIES_OF_OPERATIONS & STUDIES_THAT_RUN,
               studies & TN_STUDY_VERIFY_OP_BY_OP,
               ledger_create(job, job->memory),
               .binaries.memory = job->memory,
               .tallied.memory = job->memory};
  of.values = holdings_create(&of.book, job->memory);
  if (of.runs) of.space = workspace_create(job->memory, job->of->on);
  FOR_EACH (next, of.book.entries) {
    progress_check(job->of->watcher);
    progress_report(job->of->watcher, "taking each operation", next->number, of.book.entries.count);
    if (next->results.count > 0 || next->record->refusal) take_turn(&of, next);
  }
  if (of.verifies) report_checks(job, "op-by-op", of.checks);
  if (studies & (TN_STUDY_COMPILE_OP_BY_OP | TN_STUDY_EXECUTE_OP_BY_OP)) report_tallies(&of);
}
