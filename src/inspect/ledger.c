#include "inspect/ledger.h"

#include "graph/origin.h"
#include "graph/passes.h"

/* ---- Operations, for a front end that records none: each run of nodes with one origin */

static operation_records derive_operations(const function *whole, arena *memory) {
  static const origin unnamed = {.name = "unnamed"};
  node_list order = function_order(whole, memory);
  operation_records records = {NEW_ARRAY(memory, operation_record, order.count), 0, order.count};
  int *homes = NEW_ARRAY(memory, int, whole->graph->node_count);
  bool *escapes = NEW_ARRAY(memory, bool, whole->graph->node_count);
  FOR_EACH (output, whole->outputs) escapes[output->value->id] = true;
  FOR_EACH (next, order) {
    const node *x = *next;
    if (x->input_count == 0) continue;
    const origin *own = node_origin(x) ? origin_first(node_origin(x)) : &unnamed;
    if (records.count == 0 || LAST(records).origin != own) {
      records.items[records.count++].origin = own;
    }
    homes[x->id] = records.count;
    for (int i = 0; i < x->input_count; i++) {
      if (homes[x->inputs[i]->id] == records.count) continue;
      escapes[x->inputs[i]->id] = true;
      PUSH(memory, LAST(records).inputs, x->inputs[i]);
    }
  }
  FOR_EACH (next, order) {
    int home = homes[(*next)->id];
    if (home && escapes[(*next)->id]) PUSH(memory, records.items[home - 1].outputs, *next);
  }
  return records;
}

/* ---- Entries */

const entry *ledger_maker(const ledger *book, const node *x) {
  int number = book->makers[x->id] - 1;
  return number < 0 ? NULL : &book->entries.items[number];
}

static const sample *find_earlier_result(const node *x, void *state) {
  static const sample unknown;
  const ledger *book = state;
  return book->makers[x->id] && book->makers[x->id] <= book->entries.count ? &unknown : NULL;
}

/* An outside oracle wants every input of the operation, whether or not its nodes use it. */
static void find_needs(ledger *book, entry *added, arena *memory) {
  node_list roots = {0};
  FOR_EACH (result, added->results) PUSH(memory, roots, *result);
  FOR_EACH (input, added->record->inputs) {
    if (*input && book->job->of->oracle.compute) PUSH(memory, roots, *input);
  }
  node_list order = piece_order(roots, (knower){find_earlier_result, book}, memory);
  added->only_moves = true;
  FOR_EACH (next, order) {
    const node *x = *next;
    added->dtypes |= 1U << x->dtype;
    if (find_earlier_result(x, book)) {
      PUSH(memory, added->needs, x);
      book->readers[x->id]++;
    } else {
      added->has_product |= node_is_product(x);
      added->only_moves &= node_class(x) == CLASS_VIEW || x->op == OP_CAST;
    }
  }
}

/* A node that failed hides what it would have read, so all its inputs count as needed. */
static bool *find_needed(ledger *book, operation_records records, arena *memory) {
  const subject *of = book->job->of;
  function roots = function_copy(&of->main);
  FOR_EACH (record, records) {
    if (!record->refusal && !of->oracle.compute) continue;
    FOR_EACH (input, record->inputs) {
      if (*input) PUSH(memory, roots.outputs, (port){NULL, *input});
    }
  }
  node_list order = function_order(&roots, memory);
  book->is_constant = find_constants(&roots, order, memory);
  bool *is_needed = NEW_ARRAY(memory, bool, of->main.graph->node_count);
  FOR_EACH (next, order) is_needed[(*next)->id] = true;
  return is_needed;
}

ledger ledger_create(const inspection *job, arena *memory) {
  const function *whole = &job->of->main;
  ledger book = {job, .makers = NEW_ARRAY(memory, int, whole->graph->node_count),
                 .readers = NEW_ARRAY(memory, int, whole->graph->node_count)};
  operation_records records = whole->graph->operations;
  if (records.count == 0) records = derive_operations(whole, memory);
  const bool *is_needed = find_needed(&book, records, memory);
  FOR_EACH (record, records) {
    entry added = {record, .number = book.entries.count};
    FOR_EACH (output, record->outputs) {
      const node *x = *output;
      if (!x || !is_needed[x->id] || book.makers[x->id]) continue;
      if (x->input_count == 0 && !record->refusal && x->op != OP_IOTA) continue;
      book.makers[x->id] = added.number + 1;
      PUSH(memory, added.results, x);
    }
    if (added.results.count > 0 && !record->refusal) find_needs(&book, &added, memory);
    PUSH(memory, book.entries, added);
  }
  return book;
}

/* ---- Values */

holdings holdings_create(const ledger *book, arena *memory) {
  int count = book->job->of->main.graph->node_count;
  return (holdings){book, memory, .of = NEW_ARRAY(memory, struct holding, count)};
}

static const sample *find_held(const node *x, void *state) {
  const holdings *values = state;
  const entry *maker = ledger_maker(values->book, x);
  if (maker) return maker->number < values->reader->number ? &values->of[x->id].value : NULL;
  return x->op == OP_INPUT ? &values->book->job->inputs[x->as.number] : NULL;
}

knower known_to(holdings *values, const entry *reader) {
  values->reader = reader;
  return (knower){find_held, values};
}

static void release_if_read(holdings *values, const node *x) {
  struct holding *held = &values->of[x->id];
  if (held->readers_done < values->book->readers[x->id]) return;
  arena_destroy(held->memory);
  held->memory = NULL;
}

void release_after(holdings *values, const entry *done) {
  FOR_EACH (need, done->needs) {
    values->of[(*need)->id].readers_done++;
    release_if_read(values, *need);
  }
  FOR_EACH (result, done->results) release_if_read(values, *result);
}

/* ---- The oracle */

static tn_array *gather_inputs(knower known, node_list inputs, const int64_t *sizes,
                               arena *memory) {
  tn_array *arrays = NEW_ARRAY(memory, tn_array, inputs.count);
  for (int i = 0; i < inputs.count; i++) {
    const node *x = inputs.items[i];
    arrays[i].rank = -1;
    if (!x) continue;
    const sample *value = known.find(x, known.state);
    sample weights = {x->dtype, .bytes = x->op == OP_WEIGHT ? x->as.weight->bytes : NULL};
    if (weights.bytes) value = &weights;
    if (!value) value = piece_evaluate((node_list){&x, 1, 1}, known, TN_F64, sizes, memory);
    arrays[i] = sample_array(*value, x, sizes, memory);
  }
  return arrays;
}

static void round_inputs(tn_array *arrays, int count, tn_dtype half, arena *memory) {
  for (tn_array *next = arrays; next < arrays + count; next++) {
    if (next->rank < 0 || next->dtype != TN_F32) continue;
    int64_t elements = tn_array_count(next);
    sample rounded = sample_convert((sample){TN_F32, .bytes = next->data}, half, elements, memory);
    next->data = sample_convert(rounded, TN_F32, elements, memory).bytes;
  }
}

static sample *consult_outside(const subject *of, const entry *asked, knower known,
                               tn_dtype arithmetic, arena *memory) {
  bool is_wide = arithmetic == TN_F64;
  const operation_record *record = asked->record;
  arena *scratch = arena_create_child(memory);
  tn_array *inputs = gather_inputs(known, record->inputs, of->sizes, scratch);
  if (asked->has_product && dtype_is_half(arithmetic)) {
    round_inputs(inputs, record->inputs.count, arithmetic, scratch);
  }
  tn_array *outputs = NEW_ARRAY(scratch, tn_array, record->outputs.count);
  sample *samples = NEW_ARRAY(memory, sample, asked->results.count);
  for (int i = 0, result = 0; i < record->outputs.count; i++) {
    const node *x = record->outputs.items[i];
    outputs[i].rank = -1;
    if (result == asked->results.count || x != asked->results.items[result]) continue;
    tn_dtype dtype = is_wide && dtype_is(x->dtype, FLOATING) ? TN_F64 : x->dtype;
    size_t count = (size_t)element_count_at(x, of->sizes);
    samples[result] = (sample){dtype, .bytes = arena_allocate(memory, count, tn_dtype_size(dtype))};
    outputs[i] = sample_array(samples[result++], x, of->sizes, scratch);
  }
  bool is_answered = of->oracle.compute(of->oracle.user, record->origin->name, is_wide, inputs,
                                        record->inputs.count, outputs, record->outputs.count);
  arena_destroy(scratch);
  return is_answered ? samples : NULL;
}

/* f16 has as many digits as tf32. */
static tn_dtype operand_dtype(const options *settings) {
  if (settings->precision == PRECISION_F32) return TN_F32;
  return settings->precision == PRECISION_BF16 ? TN_BF16 : TN_F16;
}

sample *consult_oracle(holdings *values, const entry *asked, opinion kind, arena *memory) {
  const subject *of = values->book->job->of;
  tn_dtype arithmetic = kind == OPINION_NATIVE ? operand_dtype(of->settings) : TN_F64;
  knower known = known_to(values, asked);
  if (kind == OPINION_JITTERED) known = knower_jittered(known, of->sizes, memory);
  sample *answer =
      of->oracle.compute ? consult_outside(of, asked, known, arithmetic, memory) : NULL;
  return answer ? answer : piece_evaluate(asked->results, known, arithmetic, of->sizes, memory);
}
