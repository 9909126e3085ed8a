/* Links an object file into this process with LLVM's ORC. Each has a linker of its own, so kernels
 * of one name stay apart, and their memory goes with the module. */
#include "runtime/cpu/cpu.h"
#include "runtime/llvm/api.h"
#include "runtime/llvm/llvm.h"

typedef struct linked_module {
  const llvm_api *api;
  void *linker;
} linked_module;

static void release_module(void *object) {
  const linked_module *held = object;
  void *error = held->linker ? held->api->OrcDisposeLLJIT(held->linker) : NULL;
  if (error) held->api->DisposeErrorMessage(held->api->GetErrorMessage(error));
}

void *llvm_load_module(arena *memory, void *context, const binary *code) {
  (void)context;
  linked_module *made = NEW(memory, linked_module);
  const llvm_api *api = made->api = llvm_start();
  arena_defer(memory, release_module, made);
  llvm_check(api->OrcCreateLLJIT(&made->linker, NULL), "start its linker");
  void *library = api->OrcLLJITGetMainJITDylib(made->linker), *mathematics = NULL;
  llvm_check(
      api->OrcCreateDynamicLibrarySearchGeneratorForPath(&mathematics, "libm.so.6", 0, NULL, NULL),
      "open the C library");
  api->OrcJITDylibAddGenerator(library, mathematics);
  void *object =
      api->CreateMemoryBufferWithMemoryRangeCopy(code->bytes, code->size_bytes, "kernels");
  llvm_check(api->OrcLLJITAddObjectFile(made->linker, library, object), "load the kernels");
  return made;
}

void *llvm_find_kernel(void *context, void *module, const char *name, int64_t shared_bytes) {
  (void)context;
  ENSURE(shared_bytes <= CPU_SHARED_BYTES);
  const linked_module *held = module;
  uint64_t address = 0;
  llvm_check(held->api->OrcLLJITLookup(held->linker, &address, name), "link the kernels");
  return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}
