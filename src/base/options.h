/* The one table of options, from which come the C setter, the flags, the TENTER_* variables,
 * --help and the reference page. Code and flags beat the environment, which beats the default. */
#ifndef TENTER_BASE_OPTIONS_H
#define TENTER_BASE_OPTIONS_H

#include "base/expr.h"
#include "base/log.h"

/* A choice is stored as its place in the list of choices. */
typedef enum device_kind {
  DEVICE_CPU,
  DEVICE_CUDA,
  DEVICE_LLVM,
  DEVICE_OPENCL,
  DEVICE_METAL,
  DEVICE_REFERENCE
} device_kind;
typedef enum precision { PRECISION_F32, PRECISION_TF32, PRECISION_BF16, PRECISION_F16 } precision;
typedef enum weight_loading { WEIGHTS_MAPPED, WEIGHTS_COPIED } weight_loading;
typedef enum tuning_scope { TUNE_NOTHING, TUNE_LAUNCHES, TUNE_PLANS } tuning_scope;
typedef enum ir_logging { IR_LOG_OFF, IR_LOG_INFO, IR_LOG_DEBUG } ir_logging;

/* How far a compilation goes. The stages come first, in order. */
typedef enum depth {
  DEPTH_GRAPH,
  DEPTH_SCHEDULE,
  DEPTH_LOWERED,
  DEPTH_SOURCE,
  DEPTH_BINARY,
  DEPTH_COMPILE_OP_BY_OP,
  DEPTH_EXECUTE_OP_BY_OP,
  DEPTH_EXECUTE,
} depth;

typedef struct dim_range {
  const char *name;
  interval bounds;
} dim_range;
typedef LIST(dim_range) dim_ranges;

/* X(name, kind, C type, choices, default, help) */
#define OPTIONS(X)                                                                                 \
  X(device, CHOICE, device_kind, "cpu|cuda|llvm|opencl|metal|reference", "cpu",                    \
    "where the model runs")                                                                        \
  X(threads, COUNT, int64_t, "N", "0", "CPU threads; 0 is every core that the process may use")    \
  X(precision, CHOICE, precision, "f32|tf32|bf16|f16", "f32",                                      \
    "the operands of float32 products, convolutions and attention")                                \
  X(arch, TEXT, const char *, "NAME", "",                                                          \
    "generate code for this architecture instead of the machine's own")                            \
  X(dim, DIMS, dim_ranges, "NAME=N|NAME=MIN:MAX", "",                                              \
    "fix or bound a named axis; repeat it, or separate with commas")                               \
  X(weights, CHOICE, weight_loading, "map|copy", "map",                                            \
    "map model files, or copy them so that they may be overwritten while in use")                  \
  X(cc, TEXT, const char *, "PATH", "cc", "the C compiler for CPU kernels: gcc or clang")          \
  X(llvm_opt, SWITCH, bool, "on|off", "on", "run LLVM's optimiser, on the device llvm")            \
  X(cache_dir, TEXT, const char *, "DIR", "",                                                      \
    "where compiled kernels are kept; empty is $XDG_CACHE_HOME/tenter or ~/.cache/tenter")         \
  X(cache_limit_mb, COUNT, int64_t, "N", "1024", "the cache's size limit; 0 turns the cache off")  \
  X(kernel_cache, SWITCH, bool, "on|off", "on", "keep compiled kernels on disk")                   \
  X(opt, CHOICE, int, "0|1|2|3|4", "4",                                                            \
    "0 fuses nothing; 1 elementwise operations; 2 all kernels; 3 also rewrites; 4 also attention") \
  X(tune, CHOICE, tuning_scope, "off|launches|plans", "off",                                       \
    "before a model's first run, search for faster launch sizes, or whole plans")                  \
  X(tune_seconds, COUNT, int64_t, "N", "60", "how long the tuner may search")                      \
  X(tuning_cache, SWITCH, bool, "on|off", "on", "keep the tuner's results on disk, and use them")  \
  X(native_exp_log, SWITCH, bool, "on|off", "off",                                                 \
    "use the device's quick, approximate exp and log")                                             \
  X(winograd, SWITCH, bool, "on|off", "on",                                                        \
    "let a CPU compute 3x3 convolutions with fewer products, rounding a little more")              \
  X(fixed_point, SWITCH, bool, "on|off", "on",                                                     \
    "let a CPU keep weights quantised, and round what multiplies them to 16 bits")                 \
  X(lazy, SWITCH, bool, "on|off", "on", "off evaluates each operation at once, by itself")         \
  X(jit, SWITCH, bool, "on|off", "on", "off replays neither traced functions nor CUDA graphs")     \
  X(in_place, SWITCH, bool, "on|off", "on", "update variables in place where that is safe")        \
  X(mpi, TEXT, const char *, "PATH", "",                                                           \
    "the MPI library of a job; empty finds the one that goes with the launcher")                   \
  X(timeline, TEXT, const char *, "PATH", "",                                                      \
    "trace a job's kernels and collectives into PATH.RANK.json, for Perfetto")                     \
  X(prefix, TEXT, const char *, "NAME", "model", "what the names in an export start with")         \
  X(inline_parameters, SWITCH, bool, "on|off", "off",                                              \
    "put the weights inside an export, or bind them into a torch.compile program")                 \
  X(allow_fallback, SWITCH, bool, "on|off", "on", "torch.compile: PyTorch runs what Tenter lacks") \
  X(enable_consteval, SWITCH, bool, "on|off", "off", "torch.compile: fold constant tensors")       \
  X(consteval_parameters, SWITCH, bool, "on|off", "off",                                           \
    "torch.compile: fold and pack parameters too, for inference")                                  \
  X(check_ir, SWITCH, bool, "on|off", "off", "run the IR verifiers after every pass")              \
  X(compile_depth, CHOICE, depth,                                                                  \
    "graph|schedule|lowered|source|binary|compile_op_by_op|execute_op_by_op|execute", "execute",   \
    "stop after this stage, or take each operation alone")                                         \
  X(verify_op_by_op, SWITCH, bool, "on|off", "off",                                                \
    "before a run with new shapes, check each operation alone against the oracle")                 \
  X(verify_intermediates, SWITCH, bool, "on|off", "off",                                           \
    "before a run with new shapes, check each fused kernel against the oracle")                    \
  X(verify_rtol, REAL, double, "X", "",                                                            \
    "the relative tolerance of a check; empty follows the dtype")                                  \
  X(verify_atol, REAL, double, "X", "",                                                            \
    "the absolute tolerance; empty is the relative one times the value's typical size")            \
  X(verify_pcc, REAL, double, "X", "", "the least correlation that a value must also have")        \
  X(verify_case, TEXT, const char *, "DIR", "",                                                    \
    "save the first kernel that fails a check here, with its inputs")                              \
  X(debug, CHOICE, int, "0|1|2|3|4", "0",                                                          \
    "log 1 a summary; 2 each kernel's time and speed; 3 shapes and plans; 4 generated code")       \
  X(ir_log_level, CHOICE, ir_logging, "off|info|debug", "off",                                     \
    "log each stage of compilation, or the IR around every pass too")                              \
  X(print_source, SWITCH, bool, "on|off", "off", "log the source of all kernels")                  \
  X(print_kernel, TEXT, const char *, "NAME", "", "log the source of this kernel")                 \
  X(trace_values, SWITCH, bool, "on|off", "off", "log each value's range, mean and count of NaNs") \
  X(trace_driver, SWITCH, bool, "on|off", "off", "log what the device's driver is asked to do")    \
  X(trace_import, SWITCH, bool, "on|off", "off", "log each ONNX node as it is imported")           \
  X(onnx_limit, COUNT, int64_t, "N", "0",                                                          \
    "import only N nodes, the last of which gives the outputs; 0 is all")                          \
  X(early_stopping, COUNT, int64_t, "N", "0", "stop each run after N kernels; 0 is never")         \
  X(graph, SWITCH, bool, "on|off", "off",                                                          \
    "save a Graphviz picture of each graph that is compiled")                                      \
  X(graph_path, TEXT, const char *, "PATH", "tenter_graph",                                        \
    "where the picture goes, as PATH.dot and PATH.svg")                                            \
  X(prune_graph, SWITCH, bool, "on|off", "off", "leave views and loads out of the picture")

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is the table's */
typedef struct options {
#define X(name, kind, type, choices, fallback, help) type name;
  OPTIONS(X)
#undef X
  uint64_t given;       /* a bit for each option that has been set */
  const char *warnings; /* lines about the environment, which wait for the host to set its log */
  logger log;
} options;

options options_default(arena *memory);

/* The defaults, overridden by the environment. Strings live in `memory`. */
options options_create(arena *memory);

/* Raises TN_ERROR_ARGUMENT for an unknown name or a bad value, and then changes nothing. */
void options_set(options *settings, arena *memory, const char *name, const char *value);

void options_print(text *out, const options *settings, const char *name);

options options_copy(const options *settings, arena *memory);

/* Whether it has been set, even to its default. */
bool option_is_given(const options *settings, const char *name);

/* The option that a misspelt name is likely to mean, or NULL. */
const char *option_resembling(const char *written);

/* As a switch is read. */
bool read_on_or_off(arena *memory, const char *name, const char *value);

/* DEBUG, CUDA and the rest, for the options that have not been given. */
void options_read_short_names(options *settings, arena *memory);

/* Logs the warnings that wait, if any. */
void options_give_warnings(options *settings);

#endif
