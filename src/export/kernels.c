/* The kernels' source file. It holds the JIT's own text, and says in pragmas what the JIT says in
 * flags, so that neither speed nor results depend on how the user compiles it. */
#include <string.h>

#include "export/bundle.h"
#include "export/carry.h"

static const char REFUSALS[] =
    "#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__) || \\\n"
    "    defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)\n"
    "#error \"these kernels rely on IEEE arithmetic; compile them without fast-math\"\n"
    "#endif\n"
    "#if __FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2\n"
    "#error \"these kernels rely on floats being rounded as floats; on x86, use -mfpmath=sse\"\n"
    "#endif\n"
    "#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__\n"
    "#error \"the weights are little-endian\"\n"
    "#endif\n";

/* What generated code does on purpose. Only clang takes the groups. */
static const char IGNORED_WARNINGS[] =
    "pragmas unknown-warning-option all extra pedantic psabi pass-failed unused-parameter "
    "unused-variable unused-function unused-but-set-variable unused-local-typedefs type-limits "
    "tautological-compare bool-compare sign-compare maybe-uninitialized parentheses overflow";

/* A pragma takes no flag that concerns the whole file, and only the last value of a setting. */
static bool suits_a_pragma(const toolchain *tools, int number) {
  const char *flag = tools->flags.items[number];
  for (int later = number + 1; later < tools->flags.count; later++) {
    if (strncmp(flag, tools->flags.items[later], strcspn(flag, "=") + 1) == 0) return false;
  }
  return strcmp(flag, "-fPIC") != 0 && !strstr(flag, "unwind");
}

/* The JIT's flags that start so, without that start. */
static const char *list_flags(const bundle *whole, const char *start, bool with_values,
                              const char *separator) {
  text list = {.memory = whole->memory};
  for (int n = 0; n < whole->tools.flags.count; n++) {
    const char *flag = whole->tools.flags.items[n];
    if (strncmp(flag, start, strlen(start)) != 0 || !suits_a_pragma(&whole->tools, n)) continue;
    if (strchr(flag, '=') && !with_values) continue;
    text_print(&list, "%s%s", list.length ? separator : "", flag + strlen(start));
  }
  return text_string(&list);
}

/* Compilers cannot all ask about F16C, but no CPU has AVX2 without it. */
const char *print_processor_test(const bundle *whole) {
  text test = {.memory = whole->memory};
  if (!(whole->editions.items[0].machine.features & HAS_AVX2)) return "1";
  text_append(&test, "(__builtin_cpu_init(), 1");
  char *features = format_string(whole->memory, "%s", list_flags(whole, "-m", false, ","));
  for (const char *name; (name = strsep(&features, ","));) {
    if (strcmp(name, "f16c") == 0) continue;
    text_print(&test, " && \\\n    __builtin_cpu_supports(\"%s\")", name);
  }
  text_append(&test, ")");
  return text_string(&test);
}

static void print_settings(text *out, const bundle *whole, const target *machine) {
  const char *family = machine->features & HAS_AVX2   ? "x86_64"
                       : machine->features & HAS_NEON ? "aarch64"
                                                      : NULL;
  if (family) {
    text_print(out, "#ifndef __%s__\n#error \"these %s kernels need a compiler for %s\"\n#endif\n",
               family, machine->architecture, family);
  }
  text_print(out, "%s\n", REFUSALS);
  for (char *rest = format_string(out->memory, "%s", IGNORED_WARNINGS); rest;) {
    text_print(out, "#pragma GCC diagnostic ignored \"-W%s\"\n", strsep(&rest, " "));
  }
  const char *features = list_flags(whole, "-m", false, ",");
  text_append(out, "#ifdef __clang__\n#pragma clang fp contract(fast)\n");
  if (*features) {
    text_print(out,
               "#pragma clang attribute push( \\\n    __attribute__((target(\"%s\"))), "
               "apply_to = function)\n#pragma clang attribute push("
               "__attribute__((min_vector_width(%d))), apply_to = function)\n",
               features, 8 * machine->vector_bytes);
  }
  text_print(out, "#else\n#pragma GCC optimize(\"O2\", \"%s\")\n",
             list_flags(whole, "-f", true, "\", \""));
  if (*features)
    text_print(out, "#pragma GCC target(\"%s\")\n", list_flags(whole, "-m", true, ","));
  text_append(out, "#endif\n#undef bool\n#define bool boolean /* a keyword from C23 on */\n\n");
}

/* Declarations come first, and keep the kernels' names to this file. */
static const char *print_private_unit(arena *memory, const edition *of) {
  text declarations = {.memory = memory};
  text_append(&declarations, "typedef void kernel(const argument *, i64, void *);\n");
  for (int n = 0; n < of->kernels.count; n++) {
    text_print(&declarations, "static kernel %s;\n", of->kernel_names.items[n]);
  }
  LIST(rendered_kernel) parts = {0};
  PUSH(memory, parts, {.definition = text_string(&declarations)});
  for (int n = 0; n < of->kernels.count; n++) PUSH(memory, parts, of->kernels.items[n]);
  return render_unit(memory, &of->machine, parts.items, parts.count);
}

const char *print_kernels(const bundle *whole, const edition *of) {
  arena *memory = whole->memory;
  text out = {.memory = memory};
  text_print(&out, "/* " EXPORT_MARK ": the kernels for %s%s. */\n", of->machine.architecture,
             whole->uses_gpu ? ", to read; their binaries are among the other sources" : "");
  if (whole->uses_gpu) {
    text_append(&out, render_unit(memory, &of->machine, of->kernels.items, of->kernels.count));
    return text_string(&out);
  }
  print_settings(&out, whole, &of->machine);
  text_append(&out, print_private_unit(memory, of));
  text_print(&out,
             "\ntypedef void kernel_function(const void *, __INT64_TYPE__, void *);\n"
             "__attribute__((visibility(\"hidden\"))) kernel_function *const %s_kernels[] = {\n",
             whole->prefix);
  for (int n = 0; n < of->kernels.count; n++) {
    text_print(&out, "    (kernel_function *)%s,\n", of->kernel_names.items[n]);
  }
  text_append(&out, "    0,\n};\n");
  if (*list_flags(whole, "-m", false, ",")) {
    text_append(&out,
                "\n#ifdef __clang__\n#pragma clang attribute pop\n"
                "#pragma clang attribute pop\n#endif\n");
  }
  return text_string(&out);
}
