/* Users' kernels as nodes of a tensor graph: one for each tensor that is stored whole. */
#include <string.h>

#include "compute/definition.h"
#include "device/kernel.h"
#include "eval/tensor.h"

/* Equal kernels get one address, so that their nodes are equal and their programs are reused. */
static const custom_kernel *intern_kernel(const operation *call, custom_kernel draft) {
  device_store *store = device_store_of(call->context);
  text key = {.memory = call->scratch};
  const char **texts[] = {&draft.name, &draft.definition, &draft.schedule, &draft.source};
  for (int i = 0; i < COUNT_OF(texts); i++) text_quoted(&key, *texts[i] ? *texts[i] : "");
  text_print(&key, "%d %lld %d %lld", draft.launches, (long long)draft.blocks, draft.threads,
             (long long)draft.shared_bytes);
  for (int i = 0; i < draft.number_count; i++)
    text_print(&key, " %lld", (long long)draft.numbers[i]);
  const void **known = table_place(&store->custom_kernels, key.bytes, key.length);
  if (*known) return *known;
  for (int i = 0; i < COUNT_OF(texts); i++) {
    if (*texts[i]) *texts[i] = format_string(store->memory, "%s", *texts[i]);
  }
  return *known = arena_copy(store->memory, &draft, sizeof draft);
}

/* ---- Definitions */

static definition *define_for(const operation *call, const tn_kernel *kernel) {
  definition *defined =
      definition_for_nodes(call->graph, kernel->definition, call->operands, call->operand_count);
  FOR_EACH (rule, defined->rules) {
    if (!graph_require(call->graph, rule->condition))
      raise_error(TN_ERROR_ARGUMENT, "%s", rule->meaning);
  }
  return defined;
}

/* A scalar may come as any integer, or as a wider float. */
static const node *take_input(const stage *input, const node *given) {
  bool is_number = dtype_is(given->dtype, SIGNED | UNSIGNED) ||
                   (dtype_is(given->dtype, FLOATING) && dtype_is(input->dtype, FLOATING) &&
                    dtype_bytes(given->dtype) > dtype_bytes(input->dtype));
  if (given->dtype == input->dtype) return given;
  if (input->dims.rank == 0 && is_number) return node_cast(given, input->dtype);
  raise_error(TN_ERROR_ARGUMENT, "%s must be %s, but is %s", input->name,
              tn_dtype_name(input->dtype), tn_dtype_name(given->dtype));
}

static void add_nodes(void *state) {
  const operation *call = state;
  const tn_kernel *kernel = call->arguments;
  definition *defined = define_for(call, kernel);
  target machine = target_find(&call->context->settings);
  definition_schedule(defined, text_string(&kernel->schedule), &machine);
  node_list inputs = {0};
  for (int i = 0; i < call->operand_count; i++)
    PUSH(call->scratch, inputs, take_input(defined->stages.items[i], call->operands[i]));
  FOR_EACH (next, defined->stages) {
    const stage *of = *next;
    if (!stage_is_launched(of)) continue;
    custom_kernel draft = {of->name, of->clearing ? 2 : 1, kernel->definition,
                           text_string(&kernel->schedule), .input_count = call->operand_count};
    PUSH(call->scratch, inputs,
         node_custom(call->graph, intern_kernel(call, draft), inputs, of->dtype, &of->dims));
    for (int i = 0; i < call->result_count; i++) {
      if (defined->outputs.items[i] == of) call->results[i] = LAST(inputs);
    }
  }
}

static const node *build_defined(const operation *call) {
  const tn_kernel *kernel = call->arguments;
  if (call->operand_count != kernel->input_count || call->result_count != kernel->output_count) {
    raise_error(TN_ERROR_ARGUMENT, "%s has %d inputs and %d outputs, not %d and %d", kernel->name,
                kernel->input_count, kernel->output_count, call->operand_count, call->result_count);
  }
  failure caught;
  if (attempt(add_nodes, (void *)call, &caught) != TN_OK) raise_within(&caught, "%s", kernel->name);
  return call->results[0];
}

tn_status tn_kernel_apply(tn_kernel *kernel, tn_list inputs, tn_tensor **outputs,
                          int output_count) {
  if (!outputs || output_count < 1) return TN_ERROR_ARGUMENT;
  if (!kernel) {
    memset((void *)outputs, 0, sizeof(tn_tensor *) * (size_t)output_count);
    return TN_ERROR_ARGUMENT;
  }
  operation_request request = {"kernel", kernel->context, inputs, .body = build_defined,
                               .arguments = kernel};
  return operate_many(&request, outputs, output_count);
}

/* ---- Source */

static const node *build_source(const operation *call) {
  const tn_source_kernel *given = call->arguments;
  require_argument(given, "kernel");
  require_argument(given->source, "source");
  require_argument(given->entry, "entry");
  if (given->blocks < 0 || given->threads < 0 || given->shared_bytes < 0 ||
      given->numbers.rank < 0 || given->numbers.rank > TN_MAX_RANK) {
    raise_error(TN_ERROR_ARGUMENT,
                "the blocks, threads, shared bytes or count of numbers are out of range");
  }
  custom_kernel draft = {given->entry,
                         1,
                         .source = given->source,
                         .blocks = given->blocks,
                         .threads = (int)larger(given->threads, 1),
                         .shared_bytes = given->shared_bytes,
                         .number_count = given->numbers.rank};
  memcpy(draft.numbers, given->numbers.dims, sizeof(int64_t) * (size_t)draft.number_count);
  shape dims = operation_shape(call, &given->shape);
  node_list inputs = {(const node **)call->operands, call->operand_count, 0};
  return node_custom(call->graph, intern_kernel(call, draft), inputs, require_dtype(given->dtype),
                     &dims);
}

tn_tensor *tn_source_apply(tn_context *context, const tn_source_kernel *kernel, tn_list inputs) {
  tn_tensor *result = NULL;
  operation_request request = {"source", context, inputs, .body = build_source,
                               .arguments = kernel};
  operate_many(&request, &result, 1);
  return result;
}
