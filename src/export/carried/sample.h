/* A sample program. It runs the model once on NumPy files, or on zeros if none is named:
 *
 *     ./main [-w WEIGHTS] [-t THREADS] [-o OUTPUT_FOLDER] [INPUT.npy]...
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_AXES = 16 };

static void quit(const char *subject, const char *reason) {
  fprintf(stderr, "%s: %s\n", subject, reason);
  exit(1);
}

static size_t bytes_of(const tnx_port *port, const int64_t *shape) {
  size_t size_bytes = (size_t)port->element_bytes;
  for (int axis = 0; axis < port->rank; axis++) {
    if (__builtin_mul_overflow(size_bytes, shape[axis], &size_bytes)) quit(port->name, "too large");
  }
  return size_bytes;
}

static void *zeros(size_t size_bytes) {
  void *bytes = calloc(size_bytes ? size_bytes : 1, 1);
  if (!bytes) quit("main", "out of memory");
  return bytes;
}

/* NumPy lacks bf16, so that travels as its bits. */
static char numpy_kind(const tnx_port *port) {
  return strcmp(port->dtype, "bf16") == 0 ? 'u' : port->dtype[0];
}

static void *read_npy(const char *path, const tnx_port *port, int64_t *shape) {
  unsigned char start[10] = {0};
  char header[1024] = "", type[16];
  FILE *file = fopen(path, "rb");
  if (!file) quit(path, "cannot read it");
  size_t length = fread(start, sizeof start, 1, file) ? start[8] + 256u * start[9] : 0;
  if (memcmp(start, "\223NUMPY\1", 7) != 0 || length >= sizeof header ||
      !fread(header, length, 1, file)) {
    quit(path, "it is not a .npy file of version 1");
  }
  snprintf(type, sizeof type, "%c%d'", numpy_kind(port), port->element_bytes);
  if (!strstr(header, type) || strstr(header, "'>") || strstr(header, "True")) {
    fprintf(stderr, "%s: input \"%s\" takes row-major %s\n", path, port->name, port->dtype);
    exit(1);
  }
  int rank = 0;
  for (char *at = strchr(header, '('); at && *at && rank < MOST_AXES;) {
    at += strspn(at, "(, ");
    if (*at < '0' || *at > '9') break;
    shape[rank++] = strtoll(at, &at, 10);
  }
  if (rank != port->rank) quit(path, "it has the wrong number of axes");
  size_t size_bytes = bytes_of(port, shape);
  void *data = zeros(size_bytes);
  if (fread(data, 1, size_bytes, file) != size_bytes) quit(path, "the file is cut short");
  fclose(file);
  return data;
}

static void write_npy(const char *folder, int number, const tnx_port *port, tnx_array array) {
  enum { HEADER_BYTES = 512 - 10 };
  char path[4096];
  snprintf(path, sizeof path, "%s/output_%d.npy", folder, number);
  FILE *file = fopen(path, "wb");
  if (!file) quit(path, "cannot write it");
  fprintf(file, "\223NUMPY%c%c%c%c", 1, 0, HEADER_BYTES % 256, HEADER_BYTES / 256);
  int length = fprintf(file, "{'descr': '<%c%d', 'fortran_order': False, 'shape': (",
                       numpy_kind(port), port->element_bytes);
  for (int axis = 0; axis < port->rank; axis++) {
    length += fprintf(file, "%lld, ", (long long)array.shape[axis]);
  }
  fprintf(file, "%-*s\n", HEADER_BYTES - length - 1, ")}");
  size_t size_bytes = bytes_of(port, array.shape);
  if (fwrite(array.data, 1, size_bytes, file) != size_bytes || fclose(file) != 0) {
    quit(path, "cannot write it");
  }
}

static void print_output(const tnx_port *port, tnx_array array) {
  printf("%s: %s [", port->name, port->dtype);
  for (int axis = 0; axis < port->rank; axis++) {
    printf("%s%lld", axis ? ", " : "", (long long)array.shape[axis]);
  }
  printf("]");
  size_t count = strcmp(port->dtype, "f32") == 0 ? bytes_of(port, array.shape) / sizeof(float) : 0;
  for (size_t n = 0; n < count && n < 10; n++) printf(" %g", ((const float *)array.data)[n]);
  printf(count > 10 ? " ...\n" : "\n");
}

int main(int count, char **words) {
  static Prefix_instance instance;
  static int64_t shapes[PREFIX_INPUT_COUNT + 1][MOST_AXES];
  static tnx_array inputs[PREFIX_INPUT_COUNT + 1], outputs[PREFIX_OUTPUT_COUNT + 1];
  static tnx_options options;
  const char *folder = NULL;
  for (words++, count--; count >= 2 && words[0][0] == '-'; words += 2, count -= 2) {
    switch (words[0][1]) {
      case 'w': options.weights = words[1]; break;
      case 't': options.threads = (int)strtol(words[1], NULL, 10); break;
      case 'o': folder = words[1]; break;
      default: quit(words[0], "there is no such flag");
    }
  }
  if (count != 0 && count != PREFIX_INPUT_COUNT) quit("main", "name one file for each input");

  for (int n = 0; n < PREFIX_INPUT_COUNT; n++) {
    const tnx_port *port = &Prefix_about.inputs[n];
    for (int axis = 0; axis < port->rank; axis++) shapes[n][axis] = port->axes[axis].min;
    inputs[n].shape = shapes[n];
    inputs[n].data = count ? read_npy(words[n], port, shapes[n]) : zeros(bytes_of(port, shapes[n]));
  }
#ifdef PREFIX_NEEDS_ARENA
  options.arena_bytes = Prefix_arena_bytes(&instance, inputs);
  if (options.arena_bytes == 0) options.arena_bytes = 64 << 20; /* and let the run tell */
  options.arena = zeros(options.arena_bytes);
#endif

  if (Prefix_open(&instance, &options) != TNX_OK) quit("main", instance.message);
  if (Prefix_run(&instance, inputs, outputs) != TNX_OK) quit("main", instance.message);
  for (int n = 0; n < PREFIX_OUTPUT_COUNT; n++) {
    print_output(&Prefix_about.outputs[n], outputs[n]);
    if (folder) write_npy(folder, n, &Prefix_about.outputs[n], outputs[n]);
  }
  Prefix_close(&instance);
  return 0;
}
