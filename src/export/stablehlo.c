/* A function as a StableHLO module. It gets the rewrites that suit any target, and its constants
 * are folded. Its weights are further arguments, or with inline_parameters constants. */
#include "export/stablehlo.h"

#include <string.h>

#include "export/bundle.h"
#include "export/carried/types.h"
#include "graph/passes.h"

typedef struct module_writer {
  arena *memory;
  const export_request *request;
  export_source source;
  const void *const *prepared;
  weight_store weights;
  text arguments, body;
  piece_list pieces; /* of the body so far, but for what is still in its text */
  hlo_writer values;
} module_writer;

static void require_fixed_sizes(arena *memory, const export_source *source) {
  if (source->outline.count > 0) {
    raise_error(TN_ERROR_UNSUPPORTED,
                "control flow and sizes that depend on data cannot be written as StableHLO");
  }
  free_sizes sizes = find_free_sizes(memory, source);
  if (sizes.count == 0) return;
  text names = {.memory = memory};
  FOR_EACH (size, sizes) {
    text_print(&names, "%s%s", names.length ? ", " : "",
               quoted_string(memory, size->variable->name));
  }
  raise_error(TN_ERROR_UNSUPPORTED, "StableHLO is written for fixed sizes; fix %s with option dim",
              text_string(&names));
}

/* Returns the set-up function. */
static function optimise(function *main, const options *settings) {
  simplify_graph(main);
  fold_scales(main);
  merge_siblings(main);
  if (settings->precision == PRECISION_BF16) lower_precision(main, TN_BF16, false);
  if (settings->precision == PRECISION_F16) lower_precision(main, TN_F16, false);
  simplify_graph(main);
  function set_up = split_constants(main, true);
  keep_to_stablehlo(main);
  return set_up;
}

static const char *mlir_string(arena *memory, const char *string) {
  text out = {.memory = memory};
  for (const unsigned char *at = (const unsigned char *)string; *at; at++) {
    bool is_plain = *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\';
    text_print(&out, is_plain ? "%c" : "\\%02X", *at);
  }
  return format_string(memory, "\"%s\"", text_string(&out));
}

static const char *type_of(const node *x) {
  return hlo_type(x->graph->memory, x->dtype, x->shape);
}

/* ---- Stored values */

static const char *add_argument(module_writer *job, const node *x, const char *kind,
                                const char *name) {
  const char *value = format_string(job->memory, "%%%d", job->values.count++);
  text_print(&job->arguments, "%s\n      %s: %s {tenter.%s = %s}", job->arguments.length ? "," : "",
             value, type_of(x), kind, mlir_string(job->memory, name));
  return value;
}

static void end_piece(module_writer *job) {
  PUSH(job->memory, job->pieces, (file_piece){job->body.bytes, job->body.length});
  job->body = (text){job->memory, .indent = job->body.indent};
}

/* Versions of MLIR differ in how they lay out i1, so bools are written as bytes. */
static const char *add_constant(module_writer *job, const node *x, const unsigned char *bytes) {
  size_t size_bytes = (size_t)constant_bytes(x);
  char *digits = NEW_ARRAY(job->memory, char, 2 * size_bytes);
  for (size_t at = 0; at < 2 * size_bytes; at++) {
    digits[at] = "0123456789ABCDEF"[at % 2 ? bytes[at / 2] % 16 : bytes[at / 2] / 16];
  }
  const char *type = hlo_type(job->memory, x->dtype == TN_BOOL ? TN_U8 : x->dtype, x->shape);
  text_print(&job->body, "%%%d = stablehlo.constant dense<\"0x", job->values.count++);
  end_piece(job);
  PUSH(job->memory, job->pieces, (file_piece){digits, 2 * size_bytes});
  const char *ending = format_string(job->memory, "\"> : %s\n", type);
  PUSH(job->memory, job->pieces, (file_piece){ending, strlen(ending)});
  if (x->dtype == TN_BOOL) {
    int number = job->values.count++;
    text_print(&job->body, "%%%d = stablehlo.convert %%%d : (%s) -> %s\n", number, number - 1, type,
               type_of(x));
  }
  return format_string(job->memory, "%%%d", job->values.count - 1);
}

static const char *add_weight(module_writer *job, const node *x) {
  const void *bytes = x->op == OP_WEIGHT ? x->as.weight->bytes : job->prepared[x->as.number];
  if (job->request->settings->inline_parameters) return add_constant(job, x, bytes);
  const char *name = format_string(job->memory, "weight_%d", job->values.count);
  store_array(&job->weights, name, x, bytes);
  return add_argument(job, x, "weight", name);
}

static void add_inputs(module_writer *job) {
  const export_source *source = &job->source;
  for (int n = 0; n < source->main.inputs.count; n++) {
    port input = source->main.inputs.items[n];
    int variable = n - input_count_of(source);
    job->values.names[input.value->id] =
        add_argument(job, input.value, variable < 0 ? "name" : "variable", input.name);
    if (variable < 0) continue;
    store_array(&job->weights, input.name, input.value, source->first_values[variable]);
  }
}

/* ---- The module */

static void write_body(module_writer *job) {
  const function *main = &job->source.main;
  node_list order = function_order(main, job->memory);
  bool *is_needed = NEW_ARRAY(job->memory, bool, main->graph->node_count);
  FOR_EACH (output, main->outputs) is_needed[output->value->id] = true;
  for (int n = order.count - 1; n >= 0; n--) {
    const node *x = order.items[n];
    for (int i = 0; i < x->input_count && is_needed[x->id]; i++) {
      is_needed[hlo_operand(x, i)->id] = true;
    }
  }
  FOR_EACH (next, order) {
    const node *x = *next;
    if (!is_needed[x->id] || x->op == OP_INPUT) continue;
    job->values.names[x->id] =
        node_class(x) == CLASS_STORED ? add_weight(job, x) : hlo_write_node(&job->values, x);
  }
  text_append(&job->body, "return");
  for (int part = 0; part < 2; part++) {
    FOR_EACH (output, main->outputs) {
      text_append(&job->body, output != main->outputs.items ? ", " : part ? " : " : " ");
      text_append(&job->body, part ? type_of(output->value) : job->values.names[output->value->id]);
    }
  }
  job->body.indent = 0;
  text_append(&job->body, "\n  }\n}\n");
  end_piece(job);
}

static file_piece print_head(const module_writer *job, const char *layout) {
  const export_source *source = &job->source;
  text out = {.memory = job->memory};
  text_print(&out,
             "// " EXPORT_MARK " " TENTER_VERSION
             ".\n"
             "module @%s attributes {tenter.format = %d : i64, tenter.layout = \"%s\"} {\n"
             "  func.func public @main(%s\n  ) -> (",
             job->request->settings->prefix, TNX_FORMAT, layout, text_string(&job->arguments));
  for (int n = 0; n < source->main.outputs.count; n++) {
    port output = source->main.outputs.items[n];
    bool is_update = n >= source->main.outputs.count - source->update_count;
    text_print(&out, "%s\n      %s {tenter.%s = %s}", n ? "," : "", type_of(output.value),
               is_update ? "variable" : "name", mlir_string(job->memory, output.name));
  }
  text_append(&out, "\n  ) {\n");
  return (file_piece){out.bytes, out.length};
}

void export_stablehlo(arena *scratch, const export_request *request) {
  const char *name = name_part(request->path);
  if (!*name) raise_error(TN_ERROR_ARGUMENT, "%s names a folder, not a file", request->path);
  module_writer job = {scratch,
                       request,
                       request->build(scratch, request->state),
                       .weights = weight_store_create(scratch),
                       .arguments = {.memory = scratch},
                       .body = {scratch, .indent = 2}};
  require_fixed_sizes(scratch, &job.source);
  function set_up = optimise(&job.source.main, request->settings);
  job.prepared = run_set_up(scratch, &set_up, request);
  job.values = (hlo_writer){
      &job.body, .names = NEW_ARRAY(scratch, const char *, job.source.main.graph->node_count)};
  PUSH(scratch, job.pieces, (file_piece){0});
  add_inputs(&job);
  write_body(&job);
  const text *entries = &job.weights.entries;
  const char *layout =
      digest_string(scratch, digest_add((digest){0}, text_string(entries), entries->length));
  job.pieces.items[0] = print_head(&job, layout);

  file_list files = {0};
  PUSH(scratch, files, (new_file){name, job.pieces.items, job.pieces.count});
  if (entries->length > 0) {
    const char *beside = weights_name(scratch, stem_of(scratch, name));
    PUSH(scratch, files, weights_file(&job.weights, beside, "stablehlo", layout));
  }
  publish_files(scratch, folder_part(scratch, request->path), files);
}
