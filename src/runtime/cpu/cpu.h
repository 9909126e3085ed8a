/* The CPU driver, and the parts that it is made of. */
#ifndef TENTER_RUNTIME_CPU_CPU_H
#define TENTER_RUNTIME_CPU_CPU_H

#include "runtime/driver.h"

extern const driver CPU_DRIVER;

/* Each thread's scratch memory. */
enum { CPU_SHARED_BYTES = 4 << 20 };

/* architecture.c */
void cpu_list_devices(arena *memory, const options *settings, driver_report *report);
target cpu_find_target(arena *memory, const options *settings);
void cpu_require_features(const target *machine);

/* compiler.c */
toolchain cpu_find_toolchain(arena *memory, const options *settings, const target *machine);
binary cpu_compile(arena *memory, const toolchain *tools, const char *source);
bool cpu_is_whole_library(const void *bytes, size_t size_bytes);

/* loader.c */
void *cpu_load_module(arena *memory, void *context, const binary *code);
void *cpu_find_kernel(void *context, void *module, const char *name, int64_t shared_bytes);

#endif
