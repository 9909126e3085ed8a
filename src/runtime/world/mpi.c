#include "runtime/world/mpi.h"

#include <dlfcn.h>
#include <stdlib.h>

launcher find_launcher(void) {
  static const struct {
    const char *variable, *size;
    bool is_open_mpi;
  } signs[] = {
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", true},
      {"PMI_RANK", "PMI_SIZE", false},                 /* Hydra, and srun --mpi=pmi2 */
      {"PALS_RANKID", "PMI_SIZE", false},              /* Cray's */
      {"PMIX_RANK", "SLURM_STEP_NUM_TASKS", true},     /* srun --mpi=pmix */
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", false}, /* also set in a plain batch script */
  };
  for (int i = 0; i < COUNT_OF(signs); i++) {
    const char *count = getenv(signs[i].size);
    int size = count ? (int)clamp(strtol(count, NULL, 10), 0, INT32_MAX) : 0;
    if (!getenv(signs[i].variable) || (i == COUNT_OF(signs) - 1 && size < 2)) continue;
    return (launcher){signs[i].variable, size, signs[i].is_open_mpi};
  }
  return (launcher){0};
}

/* Open MPI's plug-ins expect its symbols to be global. */
static void *open_library(const char *name) {
  return dlopen(name, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
}

static void *find_library(const options *settings, launcher starter) {
  static const char *const names[] = {"libmpi.so.40", "libmpi.so.12", "libmpich.so.12",
                                      "libmpi_cray.so.12", "libmpi.so.40"};
  if (*settings->mpi) {
    void *chosen = open_library(settings->mpi);
    if (!chosen) raise_error(TN_ERROR_DEVICE, "option mpi: %s", dlerror());
    return chosen;
  }
  if (dlsym(RTLD_DEFAULT, "MPI_Init_thread")) return RTLD_DEFAULT;
  for (int i = starter.is_open_mpi ? 0 : 1; i < COUNT_OF(names); i++) {
    void *found = open_library(names[i]);
    if (found) return found;
  }
  raise_error(TN_ERROR_DEVICE,
              "a launcher started this process (%s is set), but there is no libmpi.so.40, "
              "libmpi.so.12 or libmpich.so.12; name its MPI library in TENTER_MPI",
              starter.variable);
}

/* A program that is linked to Open MPI has its own copies of the handles, which are the live ones.
 */
static void *find_symbol(void *library, const char *name) {
  void *own = dlsym(library, name);
  if (!own) raise_error(TN_ERROR_DEVICE, "the MPI library lacks %s; it must have MPI 3.0", name);
  void *first = dlsym(RTLD_DEFAULT, name);
  return first ? first : own;
}

mpi_api mpi_load(const options *settings, launcher starter) {
  void *library = find_library(settings, starter);
  mpi_api api;
#define X(name, parameters) api.name = (__typeof__(api.name))find_symbol(library, "MPI_" #name);
  MPI_FUNCTIONS(X)
#undef X
  bool is_open_mpi = dlsym(library, "ompi_mpi_comm_world");
  if (!is_open_mpi && !dlsym(library, "MPIR_Dup_fn")) {
    raise_error(TN_ERROR_UNSUPPORTED, "the MPI library has neither Open MPI's ABI nor MPICH's");
  }
#define X(name, symbol, value) \
  api.name = is_open_mpi ? (mpi_handle)find_symbol(library, #symbol) : (value);
  MPI_HANDLES(X)
#undef X
  api.in_place = (const void *)(intptr_t)(is_open_mpi ? 1 : -1);
  api.shared_memory = is_open_mpi ? 0 : 1;
  return api;
}

void mpi_check(const mpi_api *api, int result, const char *doing) {
  if (result == 0) return;
  char description[1024] = "";
  int length = 0;
  api->Error_string(result, description, &length);
  raise_error(TN_ERROR_DEVICE, "MPI failed to %s: %s (error %d)", doing, description, result);
}
