/* The files of an export as C:
 *
 *   NAME.h           the interface
 *   NAME.c           the program, as tables
 *   NAME_runtime.h   the code that runs the tables; only NAME.c includes it
 *   NAME_kernels.c   for a CPU; a GPU's binaries are embedded, as weights may be */
#include <inttypes.h>
#include <string.h>

#include "export/bundle.h"
#include "export/carry.h"

/* Beyond this, a compiler takes longer over a literal than over the kernels. */
enum { LONGEST_LITERAL_BYTES = 1 << 20, LITERAL_LINE_BYTES = 24 };

/* The functions that the carried files do not keep to themselves. */
static const char *const SHARED_NAMES[] = {
    "thread_pool_create", "thread_pool_destroy", "thread_pool_enter", "thread_pool_leave",
    "thread_pool_launch", "usable_processors",   "cgroup_processors",
};

static void add_source(bundle *whole, const char *ending, const char *content) {
  const char *name = format_string(whole->memory, "%s%s", whole->prefix, ending);
  add_text_file(whole->memory, &whole->files, name, content);
}

/* ---- Embedded data */

static void print_as_literal(text *out, const char *symbol, piece_list pieces) {
  text_print(out,
             "#pragma GCC diagnostic ignored \"-Woverlength-strings\"\n"
             "__attribute__((aligned(%d), visibility(\"hidden\"))) const char %s[] = \"\"",
             SLOT_ALIGNMENT, symbol);
  FOR_EACH (piece, pieces) {
    for (size_t at = 0; at < piece->size_bytes; at += LITERAL_LINE_BYTES) {
      text_append(out, "\n");
      append_literal(out, (const char *)piece->bytes + at,
                     (size_t)smaller((int64_t)(piece->size_bytes - at), LITERAL_LINE_BYTES));
    }
  }
  text_append(out, ";\n");
}

/* The assembler reads the file, which it finds beside the source from whatever folder. */
static void print_as_inclusion(text *out, const char *symbol, size_t skipped_bytes) {
  text_print(out,
             "__asm__(\".pushsection .rodata\\n.balign %d\\n\"\n"
             "        \".globl %s\\n.hidden %s\\n%s:\\n\"\n"
             "        \".incbin \\\"\" __FILE__ \".bin\\\", %zu\\n.popsection\");\n"
             "extern const char %s[];\n",
             SLOT_ALIGNMENT, symbol, symbol, symbol, skipped_bytes, symbol);
}

static void embed(bundle *whole, const char *ending, piece_list pieces) {
  static const char MARK[] = EXPORT_MARK "\n";
  arena *memory = whole->memory;
  const char *symbol = format_string(memory, "%s%s", whole->prefix, ending);
  piece_list marked = {0};
  size_t size_bytes = 0;
  PUSH(memory, marked, (file_piece){MARK, strlen(MARK)});
  FOR_EACH (piece, pieces) {
    PUSH(memory, marked, *piece);
    size_bytes += piece->size_bytes;
  }
  text out = {.memory = memory};
  text_print(&out, "/* " EXPORT_MARK ": %zu bytes of data. */\n", size_bytes);
  if (size_bytes <= LONGEST_LITERAL_BYTES) {
    print_as_literal(&out, symbol, pieces);
  } else {
    print_as_inclusion(&out, symbol, strlen(MARK));
    PUSH(memory, whole->files,
         (new_file){format_string(memory, "%s.c.bin", symbol), marked.items, marked.count});
  }
  add_source(whole, format_string(memory, "%s.c", ending), text_string(&out));
}

static void embed_modules(text *out, bundle *whole, const edition *of) {
  text list = {.memory = whole->memory};
  text_append(out, "\n");
  for (int n = 0; n < of->units.sources.count; n++) {
    const char *ending = format_string(whole->memory, "_%s_%d", of->machine.architecture, n);
    embed(whole, ending,
          (piece_list){arena_copy(whole->memory,
                                  &(file_piece){of->modules[n].bytes, of->modules[n].size_bytes},
                                  sizeof(file_piece)),
                       1, 1});
    text_print(out, "extern const char %s%s[] __attribute__((visibility(\"hidden\")));\n",
               whole->prefix, ending);
    text_print(&list, "%s%s, ", whole->prefix, ending);
  }
  text_print(out, "static const void *const MODULES_%d[] = {%sNULL};\n", of->number,
             text_string(&list));
}

/* ---- The runtime and the program */

static const char *print_runtime(const bundle *whole) {
  const char *prefix = whole->prefix;
  text out = {.memory = whole->memory};
  text_print(&out, "/* " EXPORT_MARK ": the code that runs the tables of %s.c. */\n", prefix);
  append_carried(&out, CARRIED_INTEGER, prefix);
  if (whole->uses_gpu) {
    append_carried(&out, CARRIED_CUDA_API, prefix);
  } else if (!whole->is_freestanding) {
    text_append(&out, "\n");
    for (int n = 0; n < COUNT_OF(SHARED_NAMES); n++) {
      text_print(&out, "#define %s %s_%s\n", SHARED_NAMES[n], prefix, SHARED_NAMES[n]);
    }
    text_append(&out, "#pragma GCC visibility push(hidden)\n");
    append_carried(&out, CARRIED_PROCESSORS_HEADER, prefix);
    append_carried(&out, CARRIED_POOL_HEADER, prefix);
    text_append(&out, "#pragma GCC visibility pop\n");
    append_carried(&out, CARRIED_PROCESSORS, prefix);
    append_carried(&out, CARRIED_POOL, prefix);
  }
  append_carried(&out, CARRIED_ENTRY, prefix);
  append_carried(&out, CARRIED_TABLES, prefix);
  append_carried(&out, whole->uses_gpu ? CARRIED_CUDA : CARRIED_CPU, prefix);
  append_carried(&out, whole->inlines_weights ? CARRIED_WEIGHTS_INLINE : CARRIED_WEIGHTS_FILE,
                 prefix);
  append_carried(&out, CARRIED_REPLAY, prefix);
  return text_string(&out);
}

static void print_constants(text *out, const bundle *whole, size_t weights_start) {
  int64_t values = 0, operands = 0, steps = 0, modules = 1;
  FOR_EACH (next, whole->editions) {
    values = larger(values, next->value_count);
    operands = larger(operands, next->most_operands);
    steps = larger(steps, next->step_count);
    modules = larger(modules, next->units.sources.count);
  }
  const struct {
    const char *name;
    int64_t value;
  } constants[] = {
      {"USES_GPU", whole->uses_gpu},
      {"HAS_SYSTEM", !whole->is_freestanding},
      {"PROGRAM_COUNT", whole->editions.count},
      {"SIZE_COUNT", find_free_sizes(whole->memory, &whole->editions.items[0].source).count},
      {"VALUE_COUNT", values},
      {"MOST_OPERANDS", operands},
      {"MOST_STEPS", steps},
      {"MOST_MODULES", modules},
      {"WEIGHTS_START", (int64_t)weights_start},
  };
  for (int n = 0; n < COUNT_OF(constants); n++) {
    text_print(out, "#define %s %" PRId64 "\n", constants[n].name, constants[n].value);
  }
  if (whole->request->emit == TN_EMIT_SO) text_append(out, "#define IS_SHARED_LIBRARY 1\n");
  if (!whole->uses_gpu)
    text_print(out, "#define HAS_INSTRUCTIONS %s\n", print_processor_test(whole));
}

static const char *print_main_source(bundle *whole, const new_file *weights) {
  text out = {.memory = whole->memory};
  text_append(&out, "/* " EXPORT_MARK ": what a run does, step by step. */\n");
  if (!whole->is_freestanding)
    text_append(&out, "#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif\n");
  text_print(&out, "#include \"%s.h\"\n\n", whole->prefix);
  print_constants(&out, whole, weights ? weights->pieces[0].size_bytes : 0);
  text_print(&out, "#include \"%s_runtime.h\"\n", whole->prefix);
  print_about(&out, whole, weights ? weights->path : NULL);
  FOR_EACH (next, whole->editions) {
    text_append(&out, next->tables);
    if (whole->uses_gpu) embed_modules(&out, whole, next);
  }
  text_append(&out, "\nstatic const program PROGRAMS[] = {\n");
  FOR_EACH (next, whole->editions) text_append(&out, next->summary);
  text_append(&out, "};\n");
  return text_string(&out);
}

/* Two exports can swap weights only if their kernels and their tables are the same. */
static const char *digest_layout(const bundle *whole) {
  digest sum =
      digest_add((digest){0}, text_string(&whole->weights.entries), whole->weights.entries.length);
  FOR_EACH (next, whole->editions) {
    sum = digest_add(sum, next->tables, strlen(next->tables));
    for (int n = 0; n < next->kernels.count; n++) {
      const char *source = next->kernels.items[n].definition;
      sum = digest_add(sum, source, strlen(source));
    }
  }
  return digest_string(whole->memory, sum);
}

void add_sources(bundle *whole) {
  arena *memory = whole->memory;
  FOR_EACH (next, whole->editions) {
    print_program(whole, next);
    add_source(whole,
               whole->uses_gpu ? format_string(memory, "_%s.cu", next->machine.architecture)
                               : "_kernels.c",
               print_kernels(whole, next));
  }
  whole->layout = digest_layout(whole);
  if (whole->inlines_weights) {
    embed(whole, "_weights", whole->weights.pieces);
  } else {
    whole->weights_file = weights_file(&whole->weights, weights_name(memory, whole->stem),
                                       whole->targets, whole->layout);
  }
  add_source(whole, ".c",
             print_main_source(whole, whole->inlines_weights ? NULL : &whole->weights_file));
  add_source(whole, "_runtime.h", print_runtime(whole));
  add_source(whole, ".h", print_header(whole));
}

bool is_c_source(const new_file *file) {
  return strcmp(strrchr(file->path, '.'), ".c") == 0;
}

void add_sample(bundle *whole) {
  const char *prefix = whole->prefix;
  text sample = {.memory = whole->memory}, rules = {.memory = whole->memory};
  text_print(&sample,
             "/* " EXPORT_MARK
             ". The next export replaces this file unless this line goes. */\n"
             "#include \"%s.h\"\n",
             prefix);
  append_carried(&sample, CARRIED_SAMPLE, prefix);
  text_append(&rules, "# " EXPORT_MARK
                      ". For another machine, name its compiler: make CC=...\n"
                      "CFLAGS ?= -O2 -Wall -Wextra\nOBJECTS =");
  FOR_EACH (file, whole->files) {
    if (is_c_source(file)) text_print(&rules, " %.*so", (int)strlen(file->path) - 1, file->path);
  }
  text_print(&rules,
             "\n\nmain: main.o $(OBJECTS)\n"
             "\t$(CC) $(CFLAGS) $(LDFLAGS) -o $@ main.o $(OBJECTS) %s\n\n"
             "main.o: %s.h\n%s.o: %s.h %s_runtime.h\n\n"
             "clean:\n\trm -f main main.o $(OBJECTS)\n\n.PHONY: clean\n",
             whole->is_freestanding ? "-lm" : "-pthread -ldl -lm", prefix, prefix, prefix, prefix);
  add_text_file(whole->memory, &whole->files, "main.c", text_string(&sample));
  add_text_file(whole->memory, &whole->files, "Makefile", text_string(&rules));
}
