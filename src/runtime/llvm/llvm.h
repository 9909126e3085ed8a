/* What sets the LLVM driver apart from the CPU's, whose memory, queues and threads it shares. */
#ifndef TENTER_RUNTIME_LLVM_LLVM_H
#define TENTER_RUNTIME_LLVM_LLVM_H

#include "runtime/driver.h"

extern const driver LLVM_DRIVER;

/* compiler.c */
void llvm_list_devices(arena *memory, const options *settings, driver_report *report);
target llvm_find_target(arena *memory, const options *settings);
toolchain llvm_find_toolchain(arena *memory, const options *settings, const target *machine);
binary llvm_compile(arena *memory, const toolchain *tools, const char *source);

/* loader.c */
void *llvm_load_module(arena *memory, void *context, const binary *code);
void *llvm_find_kernel(void *context, void *module, const char *name, int64_t shared_bytes);

#endif
