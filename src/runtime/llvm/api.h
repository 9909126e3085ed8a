/* The part of LLVM's C API that Tenter uses. It is declared here and found at run time, so that
 * building needs no LLVM, and one build serves every version from 15 on. */
#ifndef TENTER_RUNTIME_LLVM_API_H
#define TENTER_RUNTIME_LLVM_API_H

#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"

enum {
  LLVM_RETURN_STATUS = 2, /* LLVMVerifierFailureAction */
  LLVM_USUAL_EFFORT = 2,  /* LLVMCodeGenOptLevel */
  LLVM_STATIC = 1,        /* LLVMRelocMode */
  LLVM_LARGE_MODEL = 6,   /* LLVMCodeModel */
  LLVM_OBJECT_FILE = 1,   /* LLVMCodeGenFileType */
};

/* X(result, name without its "LLVM", parameters). An int result is true on failure. */
#define LLVM_FUNCTIONS(X)                                                                         \
  X(void, DisposeMessage, (void *message))                                                        \
  X(char *, GetErrorMessage, (void *error))                                                       \
  X(void, DisposeErrorMessage, (void *message))                                                   \
  X(void *, CreateMemoryBufferWithMemoryRangeCopy, (const void *bytes, size_t, const char *name)) \
  X(const char *, GetBufferStart, (void *buffer))                                                 \
  X(size_t, GetBufferSize, (void *buffer))                                                        \
  X(void, DisposeMemoryBuffer, (void *buffer))                                                    \
  X(void *, ContextCreate, (void))                                                                \
  X(void, ContextDispose, (void *context))                                                        \
  X(int, ParseIRInContext, (void *context, void *buffer, void **module, char **message))          \
  X(int, VerifyModule, (void *module, int action, char **message))                                \
  X(char *, GetDefaultTargetTriple, (void))                                                       \
  X(int, GetTargetFromTriple, (const char *triple, void **target, char **message))                \
  X(void *, CreateTargetMachine,                                                                  \
    (void *target, const char *triple, const char *processor, const char *features, int effort,   \
     int relocation, int model))                                                                  \
  X(void, DisposeTargetMachine, (void *machine))                                                  \
  X(void *, CreateTargetDataLayout, (void *machine))                                              \
  X(void, DisposeTargetData, (void *layout))                                                      \
  X(void, SetTarget, (void *module, const char *triple))                                          \
  X(void, SetModuleDataLayout, (void *module, void *layout))                                      \
  X(void *, CreatePassBuilderOptions, (void))                                                     \
  X(void, DisposePassBuilderOptions, (void *choices))                                             \
  X(void *, RunPasses, (void *module, const char *passes, void *machine, void *choices))          \
  X(int, TargetMachineEmitToMemoryBuffer,                                                         \
    (void *machine, void *module, int kind, char **message, void **buffer))                       \
  X(void *, OrcCreateLLJIT, (void **linker, void *builder))                                       \
  X(void *, OrcDisposeLLJIT, (void *linker))                                                      \
  X(void *, OrcLLJITGetMainJITDylib, (void *linker))                                              \
  X(void *, OrcCreateDynamicLibrarySearchGeneratorForPath,                                        \
    (void **generator, const char *path, char prefix, void *filter, void *state))                 \
  X(void, OrcJITDylibAddGenerator, (void *library, void *generator))                              \
  X(void *, OrcLLJITAddObjectFile, (void *linker, void *library, void *buffer))                   \
  X(void *, OrcLLJITLookup, (void *linker, uint64_t *address, const char *name))

typedef struct llvm_api {
#define X(result, name, parameters) result(*name) parameters;
  LLVM_FUNCTIONS(X)
#undef X
  const char *path;
} llvm_api;

/* Loads the newest LLVM that there is, once for the process. Raises if there is none. */
const llvm_api *llvm_start(void);

/* Raises unless `error`, which is an LLVMErrorRef, is NULL. */
void llvm_check(void *error, const char *doing);

#endif
