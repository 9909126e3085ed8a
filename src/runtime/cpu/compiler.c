/* Runs the user's C compiler, without a shell, to make a shared library of one source. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/cpu/cpu.h"
#include "runtime/host.h"

/* Every flag, for gcc and clang alike, by the features that call for it. They follow the source
 * file. Kernels are vectorised already, and may use FMA but no other licence with arithmetic. */
static const struct {
  unsigned features;
  const char *words;
} FLAGS[] = {
    {0, "-std=gnu11 -O2 -fno-tree-vectorize -fno-strict-aliasing -w"},
    {0, "-ffp-contract=fast -fno-math-errno -fno-trapping-math"},
    {0, "-fno-stack-protector -fno-asynchronous-unwind-tables"},
    {HAS_AVX2, "-mavx2 -mfma -mf16c -mtune=haswell"},
    {HAS_AVX512, "-mavx512f -mavx512vl -mavx512bw -mavx512dq"},
    {HAS_AVX512, "-mtune=skylake-avx512 -mprefer-vector-width=512"},
    {0, "-pipe -fPIC -shared -nostdlib -lm -lgcc"},
};

static const char *find_compiler(arena *memory, const char *name) {
  if (strchr(name, '/')) return is_file_for(name, X_OK) ? name : NULL;
  const char *folders = getenv("PATH") ? getenv("PATH") : "/usr/local/bin:/usr/bin:/bin";
  const char *path = find_in_folders(memory, folders, name, X_OK);
  if (path || strcmp(name, "cc") != 0) return path;
  path = find_in_folders(memory, folders, "gcc", X_OK);
  return path ? path : find_in_folders(memory, folders, "clang", X_OK);
}

toolchain cpu_find_toolchain(arena *memory, const options *settings, const target *machine) {
  const char *name = settings->cc && settings->cc[0] ? settings->cc : "cc";
  toolchain tools = {.path = find_compiler(memory, name)};
  if (!tools.path) {
    raise_error(TN_ERROR_COMPILER,
                "no C compiler: %s was not found. Install gcc or clang (on Debian and Ubuntu, "
                "apt install gcc libc6-dev), or name one with TENTER_CC",
                quoted_string(memory, name));
  }
  for (int i = 0; i < COUNT_OF(FLAGS); i++) {
    if (FLAGS[i].features & ~machine->features) continue;
    char *words = format_string(memory, "%s", FLAGS[i].words);
    while (words) PUSH(memory, tools.flags, strsep(&words, " "));
  }
  return tools;
}

/* Linkers put the section headers last. Only a cross compiler makes a 32-bit library. */
bool cpu_is_whole_library(const void *bytes, size_t size_bytes) {
  Elf64_Ehdr header;
  if (size_bytes < sizeof header) return false;
  memcpy(&header, bytes, sizeof header);
  if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return false;
  return header.e_ident[EI_CLASS] == ELFCLASS32 ||
         (header.e_shoff <= size_bytes &&
          (size_t)header.e_shnum * header.e_shentsize <= size_bytes - header.e_shoff);
}

static _Noreturn void raise_failure(arena *memory, const toolchain *tools, int status, int log) {
  contents output = read_contents(memory, log);
  const char *how = "made no library; is it gcc or clang?";
  if (WIFSIGNALED(status)) {
    how = format_string(memory, "was killed by signal %d", WTERMSIG(status));
  } else if (status != 0 || output.size_bytes > 0) {
    how = output.size_bytes > 0 ? "failed:" : "failed and printed nothing; is it gcc or clang?";
  }
  raise_error(TN_ERROR_COMPILER, "the C compiler %s %s%s", tools->path, how,
              first_lines(memory, output.bytes ? output.bytes : ""));
}

binary cpu_compile(arena *memory, const toolchain *tools, const char *source) {
  arena *scratch = arena_create_child(memory);
  const char *folder = create_private_folder(scratch);
  const char *input = format_string(scratch, "%s/kernels.c", folder);
  const char *output = format_string(scratch, "%s/kernels.so", folder);
  int log = open_in(scratch, format_string(scratch, "%s/log", folder), O_RDWR | O_CREAT);
  int file = open_in(scratch, input, O_WRONLY | O_CREAT);
  if (log < 0 || file < 0 || !write_fully(file, source, strlen(source))) {
    raise_error(TN_ERROR_FILE, "cannot write %s (%s); set TMPDIR to a folder with room", input,
                strerror(errno));
  }
  const char *leading[] = {tools->path, input, "-o", output};
  const char **words = NEW_ARRAY(scratch, const char *, COUNT_OF(leading) + tools->flags.count + 1);
  for (int i = 0; i < COUNT_OF(leading); i++) words[i] = leading[i];
  for (int i = 0; i < tools->flags.count; i++) words[COUNT_OF(leading) + i] = tools->flags.items[i];

  pid_t child;
  int error = start_program(&child, (char *const *)words, environment_for(scratch, folder), log);
  if (error) {
    raise_error(TN_ERROR_COMPILER, "cannot start the C compiler %s: %s", tools->path,
                strerror(error));
  }
  int status = wait_for_program(child, tools->cancel);
  contents library = read_contents(memory, open_in(scratch, output, O_RDONLY));
  if (status != 0 || !cpu_is_whole_library(library.bytes, library.size_bytes))
    raise_failure(scratch, tools, status, log);
  arena_destroy(scratch);
  return (binary){.bytes = library.bytes, .size_bytes = library.size_bytes};
}
