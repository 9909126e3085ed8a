/* The mock NVRTC: adapts a CUDA source, and has the host's C++ compiler make a library of it. */
#include <stdlib.h>
#include <string.h>

#include "cuda_mock/mock.h"
#include "runtime/cpu/cpu.h"

enum { NVRTC_OK = 0, NVRTC_INVALID_OPTION = 5, NVRTC_COMPILATION = 6 };

static const char *const FLAGS[] = {
    "-std=c++17",
    "-O1",
    "-w",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fno-math-errno",
    "-fno-stack-protector",
    "-fno-gnu-unique",
    "-fsanitize=alignment",
    "-include",
    SHIM_PATH,
    "-pipe",
    "-fPIC",
    "-shared",
    "-nostdlib",
    "-Wl,-Bsymbolic",
    DRIVER_PATH,
    "-lm",
    "-lgcc",
};

typedef struct mock_program {
  char *source;
  int capability;
  bool is_virtual; /* there is PTX, and no cubin */
  arena *memory;
  binary library;
  failure outcome;
} mock_program;

static bool starts_with(const char *string, const char *start) {
  return strncmp(string, start, strlen(start)) == 0;
}

/* The end of the function that starts at `line`, if it has inline PTX; else NULL. */
static const char *end_of_ptx_function(const char *line) {
  if (!starts_with(line, "static __device__")) return NULL;
  size_t length = strcspn(line, "\n");
  const char *end = line[length - 1] == '}' ? line + length - 2 : strstr(line, "\n}");
  if (!end) return NULL;
  const char *word = memmem(line, (size_t)(end - line), "asm", strlen("asm"));
  return word ? end + strlen("\n}") : NULL;
}

/* Lines keep their numbers. A `__shared__` array that is not `extern` stays, and fails to compile.
 */
static void adapt_source(text *out, const char *source) {
  static const char SHARED[] = "extern __shared__";
  text_append(out, "#line 1 \"kernels.cu\"\n");
  for (const char *line = source; *line;) {
    for (const char *end = end_of_ptx_function(line); end && line < end; line++) {
      if (*line == '\n') text_append(out, "\n");
    }
    size_t length = strcspn(line, "\n");
    const char *shared = memmem(line, length, SHARED, strlen(SHARED)), *end = line + length;
    if (shared) {
      text_print(out, "%.*sextern", (int)(shared - line), line);
      line = shared + strlen(SHARED);
    }
    text_print(out, "%.*s\n", (int)(end - line), line);
    line = end + (*end == '\n');
  }
}

static const char *skip_blanks(const char *at) {
  return at + strspn(at, " \n");
}

static void describe_kernels(text *out, const char *source) {
  static const char KERNEL[] = "extern \"C\" __global__ void", BOUNDS[] = "__launch_bounds__(";
  for (const char *at = source; (at = strstr(at, KERNEL));) {
    at = skip_blanks(at + strlen(KERNEL));
    const char *bounds = starts_with(at, BOUNDS) ? at + strlen(BOUNDS) : "";
    int bounds_length = (int)strcspn(bounds, ")");
    if (bounds[bounds_length]) at = skip_blanks(bounds + bounds_length + 1);
    int length = (int)strcspn(at, " \n(");
    text_print(out, "extern \"C\" const mock_kernel %.*s_description = ", length, at);
    text_print(out, "mock_signature<%.*s>::describe(%.*s);\n", length, at, bounds_length, bounds);
  }
}

static void compile(void *state) {
  mock_program *unit = state;
  unit->memory = arena_create();
  text source = {.memory = unit->memory};
  adapt_source(&source, unit->source);
  describe_kernels(&source, unit->source);
  toolchain tools = {.path = CXX_PATH};
  for (int i = 0; i < COUNT_OF(FLAGS); i++) PUSH(unit->memory, tools.flags, FLAGS[i]);
  PUSH(unit->memory, tools.flags,
       format_string(unit->memory, "-D__CUDA_ARCH__=%d0", unit->capability));
  unit->library = cpu_compile(unit->memory, &tools, text_string(&source));
}

EXPORTED int nvrtcVersion(int *major, int *minor) {
  *major = 13;
  *minor = 0;
  return NVRTC_OK;
}

EXPORTED const char *nvrtcGetErrorString(int result) {
  return result == NVRTC_INVALID_OPTION ? "NVRTC_ERROR_INVALID_OPTION" : "NVRTC_ERROR_COMPILATION";
}

EXPORTED int nvrtcCreateProgram(mock_program **unit, const char *source, const char *name,
                                int header_count, const char *const *headers,
                                const char *const *header_names) {
  if (!name || header_count || headers || header_names) return NVRTC_INVALID_OPTION;
  *unit = calloc(1, sizeof **unit);
  (*unit)->source = strdup(source);
  return NVRTC_OK;
}

EXPORTED int nvrtcDestroyProgram(mock_program **unit) {
  arena_destroy((*unit)->memory);
  free((*unit)->source);
  free(*unit);
  *unit = NULL;
  return NVRTC_OK;
}

EXPORTED int nvrtcCompileProgram(mock_program *unit, int flag_count, const char *const *flags) {
  static const char ARCHITECTURE[] = "--gpu-architecture=";
  for (int i = 0; i < flag_count; i++) {
    if (!starts_with(flags[i], ARCHITECTURE)) continue;
    unit->is_virtual = starts_with(flags[i] + strlen(ARCHITECTURE), "compute_");
    unit->capability = (int)strtol(strchr(flags[i], '_') + 1, NULL, 10);
  }
  if (unit->capability == 0) return NVRTC_INVALID_OPTION;
  return attempt(compile, unit, &unit->outcome) == TN_OK ? NVRTC_OK : NVRTC_COMPILATION;
}

EXPORTED int nvrtcGetProgramLogSize(const mock_program *unit, size_t *size_bytes) {
  *size_bytes = strlen(unit->outcome.message) + 1;
  return NVRTC_OK;
}

EXPORTED int nvrtcGetProgramLog(const mock_program *unit, char *log) {
  memcpy(log, unit->outcome.message, strlen(unit->outcome.message) + 1);
  return NVRTC_OK;
}

EXPORTED int nvrtcGetPTXSize(const mock_program *unit, size_t *size_bytes) {
  *size_bytes = sizeof(image_header) + unit->library.size_bytes;
  return NVRTC_OK;
}

EXPORTED int nvrtcGetCUBINSize(const mock_program *unit, size_t *size_bytes) {
  *size_bytes = 0;
  return unit->is_virtual ? NVRTC_OK : nvrtcGetPTXSize(unit, size_bytes);
}

EXPORTED int nvrtcGetCUBIN(const mock_program *unit, char *cubin) {
  image_header header = {IMAGE_MAGIC, unit->is_virtual ? -unit->capability : unit->capability,
                         unit->library.size_bytes};
  memcpy(cubin, &header, sizeof header);
  memcpy(cubin + sizeof header, unit->library.bytes, unit->library.size_bytes);
  return NVRTC_OK;
}

EXPORTED int nvrtcGetPTX(const mock_program *unit, char *ptx) {
  return nvrtcGetCUBIN(unit, ptx);
}
