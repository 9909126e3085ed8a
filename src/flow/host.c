#include "flow/host.h"

#include <string.h>
#include <sys/random.h>

datum *host_optional_input(const host_call *call, int index) {
  return index < call->input_count ? call->inputs[index] : NULL;
}

datum *host_input(const host_call *call, int index) {
  datum *input = host_optional_input(call, index);
  if (!input) raise_error(TN_ERROR_FILE, "input %d is missing", index);
  return input;
}

static datum *input_of_kind(const host_call *call, int index, datum_kind kind, const char *wanted) {
  datum *input = host_input(call, index);
  if (input->kind == kind) return input;
  raise_error(TN_ERROR_ARGUMENT, "input %d is %s, but must be %s", index,
              datum_describe(input, call->pool->memory), wanted);
}

datum *host_tensor(const host_call *call, int index) {
  datum *input = input_of_kind(call, index, DATUM_TENSOR, "a tensor");
  datum_fetch(call->pool, input);
  return input;
}

datum *host_sequence(const host_call *call, int index) {
  return input_of_kind(call, index, DATUM_SEQUENCE, "a sequence");
}

static scalar lone_element(const host_call *call, const datum *x, const char *role, tn_dtype as) {
  if (x->kind != DATUM_TENSOR || datum_count(x) != 1) {
    raise_error(TN_ERROR_ARGUMENT, "%s is %s, but must be one number", role,
                datum_describe(x, call->pool->memory));
  }
  return scalar_cast(scalar_load(x->dtype, x->bytes, 0), x->dtype, as);
}

double host_real(const host_call *call, const datum *x, const char *role) {
  return lone_element(call, x, role, TN_F64).real;
}

int64_t host_integer(const host_call *call, const datum *x, const char *role) {
  return lone_element(call, x, role, TN_I64).integer;
}

void host_set_output(host_call *call, int index, datum *value) {
  if (index < call->output_count) datum_assign(call->pool, &call->outputs[index], value);
}

void host_stop_if_cancelled(const host_call *call) {
  if (call->cancel && atomic_load_explicit(call->cancel, memory_order_relaxed)) {
    raise_error(TN_ERROR_CANCELLED, "the run was cancelled");
  }
}

/* ---- Operators */

static void host_identity(host_call *call) {
  host_set_output(call, 0, host_input(call, 0));
}

/* The state that ops/random.h draws from. With a seed, a runner's draws are the same every time. */
static void host_random_state(host_call *call) {
  enum { BITS_FOR_A_DRAW = 36 };
  uint64_t state[] = {(uint64_t)(scalar){.real = call_real(&call->node, "seed", 0)}.integer,
                      (*call->random_draws)++ << BITS_FOR_A_DRAW};
  if (!call_attribute(&call->node, "seed") && getrandom(state, sizeof *state, 0) < 0) {
    raise_error(TN_ERROR_DEVICE, "the system gives no random seed");
  }
  host_set_output(call, 0, datum_copying(call->pool, TN_I64, &(extent){1, .lengths = {2}}, state));
}

static const struct {
  const char *name;
  host_operator *run;
} operators[] = {
    {"If", host_if},
    {"Loop", host_loop},
    {"Scan", host_scan},
    {"SequenceMap", host_sequence_map},
    {"Identity", host_identity},
    {"SequenceEmpty", host_sequence_construct},
    {"SequenceConstruct", host_sequence_construct},
    {"SequenceInsert", host_sequence_insert},
    {"SequenceErase", host_sequence_erase},
    {"SequenceAt", host_sequence_at},
    {"SequenceLength", host_sequence_length},
    {"SplitToSequence", host_split_to_sequence},
    {"ConcatFromSequence", host_concat_from_sequence},
    {"Optional", host_optional},
    {"OptionalHasElement", host_optional_has_element},
    {"OptionalGetElement", host_optional_get_element},
    {"NonZero", host_non_zero},
    {"Compress", host_compress},
    {"Unique", host_unique},
    {"TopK", host_top_k},
    {"NonMaxSuppression", host_non_max_suppression},
    {"random state", host_random_state},
};

host_operator *find_host_operator(const char *name) {
  for (int i = 0; i < COUNT_OF(operators); i++) {
    if (strcmp(operators[i].name, name) == 0) return operators[i].run;
  }
  return NULL;
}
