/* Sequences of tensors, and optionals. An optional that holds something is just that thing. */
#include <inttypes.h>

#include "flow/host.h"

void host_sequence_construct(host_call *call) {
  datum *made = datum_sequence(call->pool, call->input_count);
  for (int i = 0; i < call->input_count; i++) {
    datum_assign(call->pool, &made->items[i], host_tensor(call, i));
  }
  host_set_output(call, 0, made);
}

/* A place up to `last`, which is also the default. A negative one counts from the end. */
static int64_t place_in(const host_call *call, const datum *sequence, int index, int64_t last) {
  const datum *given = host_optional_input(call, index);
  int64_t place = given ? host_integer(call, given, "the position") : last;
  if (place < -sequence->count || place > last || last < 0) {
    raise_error(TN_ERROR_ARGUMENT,
                "position %" PRId64 " is out of range for a sequence of %" PRId64, place,
                sequence->count);
  }
  return place < 0 ? place + sequence->count : place;
}

/* With `item` put in at a place; or if that is NULL, without the item there. */
static datum *spliced(datum_pool *pool, const datum *sequence, int64_t place, datum *item) {
  int64_t growth = item ? 1 : -1;
  datum *made = datum_sequence(pool, sequence->count + growth);
  for (int64_t i = 0; i < made->count; i++) {
    datum_assign(pool, &made->items[i],
                 item && i == place ? item : sequence->items[i < place ? i : i - growth]);
  }
  return made;
}

void host_sequence_insert(host_call *call) {
  datum *sequence = host_sequence(call, 0);
  datum *item = host_tensor(call, 1);
  int64_t place = place_in(call, sequence, 2, sequence->count);
  host_set_output(call, 0,
                  place == sequence->count ? datum_appended(call->pool, sequence, item)
                                           : spliced(call->pool, sequence, place, item));
}

void host_sequence_erase(host_call *call) {
  const datum *sequence = host_sequence(call, 0);
  int64_t place = place_in(call, sequence, 1, sequence->count - 1);
  host_set_output(call, 0, spliced(call->pool, sequence, place, NULL));
}

void host_sequence_at(host_call *call) {
  const datum *sequence = host_sequence(call, 0);
  host_set_output(call, 0, sequence->items[place_in(call, sequence, 1, sequence->count - 1)]);
}

void host_sequence_length(host_call *call) {
  host_set_output(call, 0, datum_scalar(call->pool, TN_I64, host_sequence(call, 0)->count));
}

static _Noreturn void refuse_parts(int64_t whole) {
  raise_error(TN_ERROR_ARGUMENT, "the parts do not add up to the axis, whose length is %" PRId64,
              whole);
}

void host_split_to_sequence(host_call *call) {
  datum_pool *pool = call->pool;
  datum *x = host_tensor(call, 0);
  int axis = op_axis(call_integer(&call->node, "axis", 0), x->dims.rank);
  int64_t whole = x->dims.lengths[axis];
  const datum *split = host_optional_input(call, 1) ? host_tensor(call, 1) : NULL;
  bool is_listed = split && split->dims.rank > 0;
  int64_t usual = split && !is_listed ? host_integer(call, split, "the length of a part") : 1;
  if (usual < 1) refuse_parts(whole);
  bool drops_axis = !split && !call_integer(&call->node, "keepdims", 1);
  datum *parts = datum_sequence(pool, is_listed ? datum_count(split) : ceil_divide(whole, usual));
  int64_t start = 0;
  for (int64_t i = 0; i < parts->count; i++) {
    int64_t length = is_listed ? scalar_load(split->dtype, split->bytes, i).integer
                               : smaller(usual, whole - start);
    if (length < 0 || length > whole - start) refuse_parts(whole);
    datum_assign(
        pool, &parts->items[i],
        drops_axis ? datum_layer(pool, x, axis, start) : datum_part(pool, x, axis, start, length));
    start += length;
  }
  if (start != whole) refuse_parts(whole);
  host_set_output(call, 0, parts);
}

void host_concat_from_sequence(host_call *call) {
  const datum *sequence = host_sequence(call, 0);
  if (sequence->count == 0) raise_error(TN_ERROR_ARGUMENT, "the sequence is empty");
  joining how = {call_required_integer(&call->node, "axis"),
                 call_integer(&call->node, "new_axis", 0), .symbol = call->node.step};
  host_set_output(call, 0, datum_join(call->pool, sequence, how));
}

/* ---- Optionals */

void host_optional(host_call *call) {
  datum *held = host_optional_input(call, 0);
  host_set_output(call, 0, held ? held : datum_nothing(call->pool));
}

void host_optional_has_element(host_call *call) {
  const datum *held = host_optional_input(call, 0);
  host_set_output(call, 0, datum_scalar(call->pool, TN_BOOL, held && held->kind != DATUM_NOTHING));
}

void host_optional_get_element(host_call *call) {
  datum *held = host_input(call, 0);
  if (held->kind == DATUM_NOTHING) raise_error(TN_ERROR_ARGUMENT, "the optional is empty");
  host_set_output(call, 0, held);
}
