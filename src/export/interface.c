/* What an export says of itself: its header, and the description of its ports. */
#include <inttypes.h>

#include "export/bundle.h"
#include "export/carry.h"

enum {
  HOST_FRAME_BYTES = 2 << 10,   /* of the functions between the caller and a kernel */
  SYSTEM_FRAME_BYTES = 32 << 10 /* for paths, and the C library's calls */
};

static void list_ports(text *out, const char *kind, port_list ports) {
  for (int n = 0; n < ports.count; n++) {
    const node *value = ports.items[n].value;
    const char *line =
        format_string(out->memory, "%s: %s %s", ports.items[n].name, tn_dtype_name(value->dtype),
                      shape_string(out->memory, value->shape));
    text_print(out, " *   %s %d is %s\n", kind, n, comment_string(out->memory, line));
  }
}

static int64_t stack_bytes(const bundle *whole) {
  const edition *only = whole->editions.items;
  int64_t frame_bytes = 0;
  for (int n = 0; n < only->kernels.count; n++) {
    frame_bytes = larger(frame_bytes, only->kernels.items[n].value_bytes);
  }
  return round_up(frame_bytes + 8 * (int64_t)only->most_operands + HOST_FRAME_BYTES, 1 << 10) +
         (whole->is_freestanding ? 0 : SYSTEM_FRAME_BYTES);
}

static void print_limits(text *out, const bundle *whole) {
  int64_t arena_bytes = 0, numbers = 0;
  FOR_EACH (next, whole->editions) {
    arena_bytes = larger(arena_bytes, next->most_arena_bytes);
    numbers = larger(numbers, next->value_count);
  }
  FOR_EACH (output, whole->outputs) numbers += node_rank(output->value);
  if (arena_bytes == INT64_MAX) {
    text_append(out,
                "/* Some size has no bound, so the arena has none: see Prefix_arena_bytes. */\n");
  } else {
    if (!whole->uses_gpu) arena_bytes += whole->variable_offsets[whole->variables.count];
    text_print(out, "#define PREFIX_ARENA_BYTES %" PRId64 " /* enough for any run */\n",
               arena_bytes + SLOT_ALIGNMENT);
  }
  if (!whole->uses_gpu) {
    text_print(out, "#define PREFIX_STACK_BYTES %" PRId64 " /* the most that a call takes */\n",
               stack_bytes(whole));
  }
  if (whole->is_freestanding) {
    text_append(out, "#define PREFIX_NEEDS_ARENA 1 /* there are no files, threads or heap */\n");
  }
  text_print(out, "#define PREFIX_PRIVATE_NUMBERS %" PRId64 "\n", numbers + 1);
}

const char *print_header(const bundle *whole) {
  text out = {.memory = whole->memory}, limits = {.memory = whole->memory};
  text_print(&out, "/* " EXPORT_MARK " " TENTER_VERSION " for %s.\n *\n", whole->targets);
  list_ports(&out, "input", whole->inputs);
  list_ports(&out, "output", whole->outputs);
  list_ports(&out, "variable", whole->variables);
  text_print(&limits,
             " */\n#ifndef PREFIX_EXPORT_H\n#define PREFIX_EXPORT_H\n\n"
             "#define PREFIX_INPUT_COUNT %d\n#define PREFIX_OUTPUT_COUNT %d\n"
             "#define PREFIX_VARIABLE_COUNT %d\n",
             whole->inputs.count, whole->outputs.count, whole->variables.count);
  print_limits(&limits, whole);
  append_prefixed(&out, text_string(&limits), whole->prefix);
  append_carried(&out, CARRIED_TYPES, whole->prefix);
  text_append(&out, "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n");
  append_carried(&out, CARRIED_INTERFACE, whole->prefix);
  text_append(&out, "\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
  return text_string(&out);
}

static void print_axis(text *out, const expr *length) {
  const char *name = length->kind == EXPR_VARIABLE ? length->name : expr_string(length);
  text_print(out, "{%s, %" PRId64 ", ",
             expr_is_constant(length) ? "NULL" : literal_string(out->memory, name),
             larger(length->bounds.min, 0));
  if (length->bounds.max == INT64_MAX) {
    text_append(out, "INT64_MAX}");
  } else {
    text_print(out, "%" PRId64 "}", length->bounds.max);
  }
}

static void print_port_table(text *out, const char *name, port_list ports) {
  text_print(out, "static const tnx_port %s_PORTS[] = {\n", name);
  FOR_EACH (next, ports) {
    const node *value = next->value;
    text_print(out, "    {%s, \"%s\", %d, %d, %s", literal_string(out->memory, next->name),
               tn_dtype_name(value->dtype), dtype_bytes(value->dtype), node_rank(value),
               node_rank(value) ? "(const tnx_axis[]){" : "NULL");
    for (int axis = 0; axis < node_rank(value); axis++) {
      print_axis(out, node_dim(value, axis));
      text_append(out, axis + 1 < node_rank(value) ? ", " : "}");
    }
    text_append(out, "},\n");
  }
  text_append(out, "    {0},\n};\n\n");
}

void print_about(text *out, const bundle *whole, const char *weights_file) {
  arena *memory = whole->memory;
  text_append(out, "\n/* ---- The ports */\n\n");
  print_port_table(out, "INPUT", whole->inputs);
  print_port_table(out, "OUTPUT", whole->outputs);
  print_port_table(out, "VARIABLE", whole->variables);
  text_print(out,
             "const tnx_about %s_about = {\n    TNX_FORMAT, \"%s\", \"%s\", %s, %" PRId64
             ",\n"
             "    %d, %d, %d, INPUT_PORTS, OUTPUT_PORTS, VARIABLE_PORTS,\n};\n\n",
             whole->prefix, whole->targets, whole->layout,
             weights_file ? literal_string(memory, weights_file) : "NULL",
             whole->weights.size_bytes, whole->inputs.count, whole->outputs.count,
             whole->variables.count);
  text_append(out, "static const size_source SIZE_SOURCES[] = {");
  free_sizes sizes = find_free_sizes(memory, &whole->editions.items[0].source);
  FOR_EACH (size, sizes) text_print(out, "{%d, %d}, ", size->input, size->axis);
  text_append(out, "{0}};\nstatic const int64_t VARIABLE_OFFSETS[] = {");
  for (int n = 0; n <= whole->variables.count; n++) {
    text_print(out, "%s%" PRId64, n ? ", " : "", whole->variable_offsets[n]);
  }
  text_append(out, "};\n");
}
