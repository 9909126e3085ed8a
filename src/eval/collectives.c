/* The public side of a job: joining it, and the operations over its ranks. */
#include "eval/collectives.h"

#include <inttypes.h>

#include "eval/ops_support.h"
#include "eval/store.h"
#include "ops/collectives.h"
#include "ops/indexing.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "runtime/world/world.h"
#include "tenter/distributed.h"

/* ---- The job */

static void join(arena *scratch, void *state) {
  (void)scratch;
  const tn_context *context = state;
  bool had_gpu = world_standing().size == 0 && context->tensors->devices.pools[DEVICE_CUDA].space;
  world_join(&context->settings);
  if (had_gpu && world_local_rank() > 0) {
    raise_error(TN_ERROR_ARGUMENT, "the first GPU is in use already; join before making tensors");
  }
}

tn_status tn_world_join(tn_context *context) {
  return context_enter(context, "join", join, context);
}

int tn_world_rank(void) {
  return world_standing().rank;
}

int tn_world_size(void) {
  return (int)larger(world_standing().size, 1);
}

typedef struct splitting {
  int64_t rows;
  int64_t *first, *count;
} splitting;

static void split(arena *scratch, void *state) {
  const splitting *job = state;
  int64_t rank = tn_world_rank(), size = tn_world_size();
  require_argument(job->first, "first");
  require_argument(job->count, "count");
  world_agree(format_string(scratch, "a batch of %" PRId64 " rows", job->rows));
  if (job->rows < size) {
    raise_error(TN_ERROR_ARGUMENT, "a batch of %" PRId64 " has too few rows for %" PRId64 " %s",
                job->rows, size, size == 1 ? "rank" : "ranks");
  }
  *job->first = rank * (job->rows / size) + smaller(rank, job->rows % size);
  *job->count = job->rows / size + (rank < job->rows % size);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): they are written through the request */
tn_status tn_world_split(tn_context *context, int64_t rows, int64_t *first, int64_t *count) {
  return context_enter(context, "split", split, &(splitting){rows, first, count});
}

/* ---- For the layers above */

static const node *build_collective(const operation *call) {
  return op_collective(call->operands[0], *(const collective *)call->arguments, world_standing());
}

tn_tensor *lazy_collective(tn_tensor *x, collective how) {
  return operate(collective_name(how.kind), TN_LIST(x), build_collective, &how);
}

tn_tensor *lazy_sum_ranks(tn_tensor *x) {
  return lazy_collective(x, (collective){ALL_REDUCE, ALU_ADD, 0});
}

static const node *build_share(const operation *call) {
  const node *batch = call->operands[0];
  const expr *rows =
      batch && node_rank(batch) > 0 ? node_dim(batch, 0) : graph_number(call->graph, 1);
  const node *own = op_size(call->graph, rows);
  const node *all = op_sum(op_stack_ranks(own, world_standing()), AXIS(0));
  return op_divide(op_cast(own, TN_F64), op_cast(op_squeeze(all, AXIS(0)), TN_F64));
}

tn_tensor *share_of_rows(tn_context *context, tn_tensor *batch) {
  tn_tensor *share = NULL;
  operate_many(&(operation_request){"share", context, TN_LIST(batch), 1, build_share, NULL}, &share,
               1);
  return share;
}

/* A state is {seed, counter}, and a draw takes a counter for each element. */
static const node *advanced(const node *state, const node *counts) {
  const node *is_counter = op_count(state->graph, graph_number(state->graph, 2));
  return op_add(state, op_multiply(is_counter, op_sum(counts, AXIS(0))));
}

static const node *build_dropout(const operation *call) {
  const node *state = call->operands[0], *x = call->operands[1];
  standing place = world_standing();
  const node *counts = op_stack_ranks(op_size(call->graph, node_element_count(x)), place);
  const node *ranks = op_count(call->graph, node_dim(counts, 0));
  const node *is_earlier = op_less(ranks, op_own_rank(call->graph, place));
  const node *own = advanced(state, op_where(is_earlier, counts, op_number(counts, 0)));
  operation_assign(call, 0, advanced(state, counts));
  return op_dropout(&own, x, *(const double *)call->arguments);
}

tn_tensor *dropout_over_ranks(tn_tensor *state, tn_tensor *x, double rate) {
  return operate("dropout", TN_LIST(state, x), build_dropout, &rate);
}

tn_status settle_among_ranks(tn_context *context, tn_list tensors) {
  if (world_standing().size == 0 || context->tensors->innermost) return TN_OK;
  return tn_evaluate(context, tensors);
}

/* ---- The public operations */

static tn_tensor *settled(tn_tensor *result) {
  if (!result || result->failure) return result;
  if (settle_among_ranks(result->context, TN_LIST(result)) != TN_OK) {
    fail_tensors(result->context, &result, 1);
  }
  return result;
}

static const node *build_all_reduce(const operation *call) {
  tn_combination by = *(const tn_combination *)call->arguments;
  const node *x = call->operands[0];
  require_choice((int)by, TN_COMBINE_MIN, "the combination");
  if (by == TN_COMBINE_MEAN) {
    op_check_dtype(x, "the input", FLOATING);
    const node *sum = op_sum_ranks(op_widen(x), world_standing());
    return op_cast(op_divide(sum, op_number(sum, tn_world_size())), x->dtype);
  }
  alu_op alu = by == TN_COMBINE_MAX ? ALU_MAX : by == TN_COMBINE_MIN ? ALU_MIN : ALU_ADD;
  return op_collective(x, (collective){ALL_REDUCE, alu, 0}, world_standing());
}

tn_tensor *tn_all_reduce(tn_tensor *x, tn_combination by) {
  return settled(operate("all_reduce", TN_LIST(x), build_all_reduce, &by));
}

tn_tensor *tn_all_gather(tn_tensor *x) {
  return settled(lazy_collective(x, (collective){ALL_GATHER, ALU_ADD, 0}));
}

tn_tensor *tn_reduce_scatter(tn_tensor *x) {
  return settled(lazy_collective(x, (collective){REDUCE_SCATTER, ALU_ADD, 0}));
}

tn_tensor *tn_broadcast_from(tn_tensor *x, int root) {
  return settled(lazy_collective(x, (collective){BROADCAST, ALU_ADD, root}));
}
