/* Reads every array in a .npy, .npz or safetensors file. The seeds decide which it is. */
#include "formats/arrays.h"

#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"

typedef struct trial {
  arena *memory;
  char path[32];
} trial;

static void read_all(void *state) {
  trial *job = state;
  job->memory = arena_create();
  const array_file *file = array_file_open(job->memory, job->path);
  for (int place = 0; place < file->names.count; place++) {
    tn_array array = array_file_read(job->memory, file, place);
    dense_convert(job->memory, &array, TN_F64);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes) {
  int descriptor = memfd_create("arrays", 0);
  if (descriptor < 0 || write(descriptor, bytes, size_bytes) != (ssize_t)size_bytes) abort();
  trial job = {0};
  snprintf(job.path, sizeof job.path, "/proc/self/fd/%d", descriptor);
  failure caught;
  checked(attempt(read_all, &job, &caught), caught.message);
  arena_destroy(job.memory);
  close(descriptor);
  return 0;
}
