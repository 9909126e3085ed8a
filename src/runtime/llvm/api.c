#include "runtime/llvm/api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

enum { OLDEST_VERSION = 15, NEWEST_VERSION = 30, NAME_BYTES = 64 };

#ifdef __aarch64__
#define FAMILY "AArch64"
#else
#define FAMILY "X86"
#endif

/* LLVM keeps its list of targets in globals, so it is set up once, and never unloaded. */
static llvm_api api;
static failure outcome;

static void *open_library(void) {
  for (int version = NEWEST_VERSION; version >= OLDEST_VERSION; version--) {
    char names[3][NAME_BYTES];
    snprintf(names[0], NAME_BYTES, "libLLVM.so.%d.1", version);
    snprintf(names[1], NAME_BYTES, "libLLVM-%d.so.1", version);
    snprintf(names[2], NAME_BYTES, "libLLVM-%d.so", version);
    for (int i = 0; i < COUNT_OF(names); i++) {
      void *library = dlopen(names[i], RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
      if (library) return library;
    }
  }
  raise_error(TN_ERROR_DEVICE,
              "no libLLVM of version %d or later was found. Install one (on Debian and Ubuntu, "
              "apt install libllvm15), put its folder in LD_LIBRARY_PATH, or use the device cpu",
              OLDEST_VERSION);
}

static void *find_function(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (!function) raise_error(TN_ERROR_DEVICE, "this libLLVM cannot be used, as it lacks %s", name);
  return function;
}

static void load(void *state) {
  static const char *const parts[] = {
      "LLVMInitialize" FAMILY "TargetInfo", "LLVMInitialize" FAMILY "Target",
      "LLVMInitialize" FAMILY "TargetMC", "LLVMInitialize" FAMILY "AsmPrinter"};
  (void)state;
  void *library = open_library();
#define X(result, name, parameters) \
  api.name = (__typeof__(api.name))find_function(library, "LLVM" #name);
  LLVM_FUNCTIONS(X)
#undef X
  for (int i = 0; i < COUNT_OF(parts); i++) ((void (*)(void))find_function(library, parts[i]))();
  Dl_info found;
  ENSURE(dladdr((void *)api.ContextCreate, &found));
  api.path = found.dli_fname;
}

static void attempt_to_load(void) {
  attempt(load, NULL, &outcome);
}

const llvm_api *llvm_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, attempt_to_load);
  if (outcome.status != TN_OK) raise_again(&outcome);
  return &api;
}

void llvm_check(void *error, const char *doing) {
  if (!error) return;
  failure reported = {.status = TN_ERROR_COMPILER};
  char *message = api.GetErrorMessage(error);
  snprintf(reported.message, sizeof reported.message, "LLVM failed to %s: %s", doing, message);
  api.DisposeErrorMessage(message);
  raise_again(&reported);
}
