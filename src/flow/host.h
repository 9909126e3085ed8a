/* The operators that run between stages, and what they see of a run. */
#ifndef TENTER_FLOW_HOST_H
#define TENTER_FLOW_HOST_H

#include "flow/flow.h"

struct host_call {
  flow *state;
  datum_pool *pool;
  onnx_call node;       /* for its attributes */
  datum *const *inputs; /* NULL where one is skipped */
  datum **outputs;      /* as many as the node names, for datum_assign */
  int input_count, output_count;
  uint64_t *random_draws; /* of this flow, so far */
  const atomic_bool *cancel;
};

host_operator *find_host_operator(const char *name); /* or NULL */

datum *host_optional_input(const host_call *call, int index);
datum *host_input(const host_call *call, int index);
datum *host_tensor(const host_call *call, int index); /* with its elements fetched */
datum *host_sequence(const host_call *call, int index);

/* The one element of a tensor. */
double host_real(const host_call *call, const datum *x, const char *role);
int64_t host_integer(const host_call *call, const datum *x, const char *role);

/* Does nothing if the node has no such output. */
void host_set_output(host_call *call, int index, datum *value);

void host_stop_if_cancelled(const host_call *call);

/* From flow.c. Assigns each output of the block to an entry of `outputs`, which may overlap
 * `inputs`. */
void flow_call(flow *state, const onnx_block *block, datum *const *inputs, datum **outputs);

/* control.c */
host_operator host_if, host_loop, host_scan, host_sequence_map;
host_operator host_extend_state; /* a Concat of two along the first axis */

/* sequences.c */
host_operator host_sequence_construct, host_sequence_insert, host_sequence_erase, host_sequence_at;
host_operator host_sequence_length, host_split_to_sequence, host_concat_from_sequence;
host_operator host_optional, host_optional_has_element, host_optional_get_element;

/* selections.c */
host_operator host_non_zero, host_compress, host_unique, host_top_k, host_non_max_suppression;

#endif
