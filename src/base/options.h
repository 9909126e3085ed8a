/* The one table of options, from which come the C setter, the flags, the TENTER_* variables,
 * --help and the reference page. Code and flags beat the environment, which beats the default. */
#ifndef TENTER_BASE_OPTIONS_H
#define TENTER_BASE_OPTIONS_H

#include "base/expr.h"

/* A choice is stored as its place in the list of choices. */
typedef enum device_kind { DEVICE_CPU, DEVICE_CUDA, DEVICE_REFERENCE } device_kind;
typedef enum precision { PRECISION_F32, PRECISION_TF32, PRECISION_BF16, PRECISION_F16 } precision;
typedef enum weight_loading { WEIGHTS_MAPPED, WEIGHTS_COPIED } weight_loading;

typedef struct dim_range {
  const char *name;
  interval bounds;
} dim_range;
typedef LIST(dim_range) dim_ranges;

/* X(name, kind, C type, choices, default, help) */
#define OPTIONS(X)                                                                                \
  X(device, CHOICE, device_kind, "cpu|cuda|reference", "cpu", "where the model runs")             \
  X(threads, COUNT, int64_t, "N", "0", "CPU threads; 0 is every core that the process may use")   \
  X(precision, CHOICE, precision, "f32|tf32|bf16|f16", "f32",                                     \
    "the operands of float32 products, convolutions and attention")                               \
  X(arch, TEXT, const char *, "NAME", "",                                                         \
    "generate code for this architecture instead of the machine's own")                           \
  X(dim, DIMS, dim_ranges, "NAME=N|NAME=MIN:MAX", "",                                             \
    "fix or bound a named axis; repeat it, or separate with commas")                              \
  X(weights, CHOICE, weight_loading, "map|copy", "map",                                           \
    "map model files, or copy them so that they may be overwritten while in use")                 \
  X(cc, TEXT, const char *, "PATH", "cc", "the C compiler for CPU kernels: gcc or clang")         \
  X(cache_dir, TEXT, const char *, "DIR", "",                                                     \
    "where compiled kernels are kept; empty is $XDG_CACHE_HOME/tenter or ~/.cache/tenter")        \
  X(cache_limit_mb, COUNT, int64_t, "N", "1024", "the cache's size limit; 0 turns the cache off") \
  X(check_ir, SWITCH, bool, "on|off", "off", "run the IR verifiers after every pass")

typedef struct options {
#define X(name, kind, type, choices, fallback, help) type name;
  OPTIONS(X)
#undef X
} options;

/* The defaults, overridden by the environment. Strings live in `memory`. */
options options_create(arena *memory);

/* Raises TN_ERROR_ARGUMENT for an unknown name or a bad value, and then changes nothing. */
void options_set(options *settings, arena *memory, const char *name, const char *value);

options options_copy(const options *settings, arena *memory);

#endif
