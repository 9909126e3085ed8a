/* CUDA C++ for NVRTC, with no header. Vectors are plain structs that only memory accesses use.
 * Inline PTX stands only in helpers, each of which ends with a line that holds just a brace. */
#include <string.h>

#include "render/dialect.h"

#define DEVICE "static __device__ __forceinline__ "
#define FROM_LIBRARY(name, function) \
  { name, .source = "#define $N " function "$F\n" }

/* clang-format off */

/* A function that is one statement of PTX, which stays in order with accesses to memory. */
#define STATEMENT(parameters, code, inputs)     \
  DEVICE "void $N(" parameters ") {\n"          \
  "  asm volatile(\"" code "\"\n"               \
  "      :: " inputs " : \"memory\");\n"        \
  "}\n"
#define EFFECT(name, ...) {name, .source = STATEMENT(__VA_ARGS__)}

/* The same with no operands; but registers that it is given are not computed after it, nor used
 * before it. */
#define FENCE(name, code)                                                    \
  {name, .source = STATEMENT("", code, "")                                   \
  "template <class... Held> " DEVICE "void $N(Held &...registers) {\n"       \
  "  (keep_in_order(registers), ...);\n"                                     \
  "  $N();\n"                                                                \
  "  (keep_in_order(registers), ...);\n"                                     \
  "}\n"}

#define KEEP_IN_ORDER(type, constraint)                  \
  DEVICE "void keep_in_order(" type " &x) {\n"           \
  "  asm volatile(\"\" : \"+" constraint "\"(x));\n"     \
  "}\n"

#define FUNCTION_OF_FLOATS(name, parameters, code, inputs)     \
  {name, DEVICE "f32 $N(" parameters ") {\n"                   \
  "  f32 result;\n"                                            \
  "  asm(\"" code "\" : \"=f\"(result) : " inputs ");\n"       \
  "  return result;\n"                                         \
  "}\n", .dtypes = DTYPE_BIT(TN_F32)}

#define ROUND_PAIR(type)                                                                       \
  DEVICE "u32 round_pair_" type "(f32 low, f32 high) {\n"                                      \
  "  u32 pair;\n"                                                                              \
  "  asm(\"cvt.rn." type "x2.f32 %0, %1, %2;\" : \"=r\"(pair) : \"f\"(high), \"f\"(low));\n"   \
  "  return pair;\n"                                                                           \
  "}\n"

/* In pieces of 16 bytes, a description holds the address, from bit 16 the step to the next box or
 * piece, and from bit 32 the step to the next eight lines. Bit 62 asks for the swizzle. */
#define DESCRIBE(name, step, swizzles)                                               \
  {name, .source = DEVICE "u64 $N(const void *tile, u32 pieces) {\n"                 \
  "  u32 low = ((shared_offset(tile) & 0x3ffff) >> 4 | " step " << 16) + pieces;\n"  \
  "  return low | 64ull << 32 | " swizzles "ull << 62;\n"                            \
  "}\n"}

/* clang-format on */

/* The statements that begin with @one are done by one thread of the warp. */
#define ONCE(code) "{ .reg .pred one; elect.sync _|one, -1; " code " }"

#define UNARY(name, code) FUNCTION_OF_FLOATS(name, "f32 x", code " %0, %1;", FLOAT("x"))
#define BINARY(name, code) \
  FUNCTION_OF_FLOATS(name, "f32 x, f32 y", code " %0, %1, %2;", FLOAT("x") ", " FLOAT("y"))

/* Operands of PTX. */
#define FLOAT(x) "\"f\"(" x ")"
#define WORD(x) "\"r\"(" x ")"
#define GLOBAL(address) "\"l\"(" address ")"
#define SHARED(address) WORD("shared_offset(" address ")")

/* A box of a map comes first among the operands. */
#define BOX_PARAMETERS "const tensor_map &map, i32 column, i32 line, i32 sheet"
#define BOX_INPUTS GLOBAL("&map") ", " WORD("column") ", " WORD("line") ", " WORD("sheet")
#define BOX "[%0, {%1, %2, %3}]"
#define INTO_SHARED ".shared::cluster.global.mbarrier::complete_tx::bytes"
#define FETCH_BOX(name, modifier, blocks)                                                          \
  EFFECT(                                                                                          \
      name, "void *to, u64 *gate, " BOX_PARAMETERS,                                                \
      ONCE("@one cp.async.bulk.tensor.3d" INTO_SHARED modifier " [%4], " BOX ", [%5]" blocks ";"), \
      BOX_INPUTS ", " SHARED("to") ", " SHARED("gate"))
#define BULK_COPY(name, expected, modifier, blocks)                                       \
  EFFECT(                                                                                 \
      name, "void *to, const void *from, u32 bytes, u64 *gate",                           \
      ONCE("@one mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %4; "                 \
           "@one cp.async.bulk" INTO_SHARED modifier " [%0], [%1], %2, [%3]" blocks ";"), \
      SHARED("to") ", " GLOBAL("from") ", " WORD("bytes") ", " SHARED("gate") ", " WORD(expected))

#define WARPGROUP_STEP(places, flags)                           \
  {"matrix_m64_" places, flags, .compose = warpgroup_matrix}, { \
    "product_m64_" places, flags, .compose = warpgroup_product  \
  }

/* ---- Helpers whose text depends on more than placeholders can say */

static const char *matrix_type(tn_dtype dtype) {
  return dtype == TN_F32 ? "tf32" : tn_dtype_name(dtype);
}

/* A matrix step is 32 bytes deep. */
static int matrix_depth(tn_dtype dtype) {
  return 32 / dtype_bytes(dtype);
}

static const char *numbered_list(arena *memory, const char *before, const char *after, int count) {
  text list = {.memory = memory};
  for (int i = 0; i < count; i++) text_print(&list, "%s%s%d%s", i ? ", " : "", before, i, after);
  return text_string(&list);
}

static const char *warp_matrix(arena *memory, const char *layouts, tn_dtype dtype, int columns) {
  return format_string(
      memory,
      DEVICE
      "void $N(%s, %s) {\n"
      "  asm(\"mma.sync.aligned.m16n%dk%d.%s.f32.%s.%s.f32 \"\n"
      "      \"{%%0, %%1, %%2, %%3}, {%%4, %%5, %%6, %%7}, {%%8, %%9}, {%%0, %%1, %%2, %%3};\"\n"
      "      : %s\n"
      "      : %s);\n"
      "}\n",
      numbered_list(memory, "f32 &d", "", 4), numbered_list(memory, "u32 x", "", 6), columns,
      matrix_depth(dtype), layouts, matrix_type(dtype), matrix_type(dtype),
      numbered_list(memory, "\"+f\"(d", ")", 4), numbered_list(memory, "\"r\"(x", ")", 6));
}

/* `flags` has one entry for each operand that is described; with only one, the left is held. */
static const char *warpgroup_step(arena *memory, const char *flags, tn_dtype dtype, int columns,
                                  bool adds) {
  int n = columns / 2;
  bool is_held = strlen(flags) == strlen(", 0");
  const char *left =
      is_held ? format_string(memory, "{%%%d, %%%d, %%%d, %%%d}", n + 1, n + 2, n + 3, n + 4)
              : format_string(memory, "%%%d", n + 1);
  return format_string(
      memory,
      DEVICE
      "void $N(%s, %s, u64 right) {\n"
      "  asm volatile(\"wgmma.mma_async.sync.aligned.m64n$Kk%d.f32.%s.%s \"\n"
      "      \"{%s}, %s, %%%d, %d, 1, 1%s;\"\n"
      "      : %s\n"
      "      : \"l\"(right), %s);\n"
      "}\n",
      numbered_list(memory, "f32 &d", "", n),
      is_held ? numbered_list(memory, "u32 x", "", 4) : "u64 left", matrix_depth(dtype),
      matrix_type(dtype), matrix_type(dtype), numbered_list(memory, "%", "", n), left, n, adds,
      dtype == TN_F32 ? "" : flags, numbered_list(memory, adds ? "\"+f\"(d" : "\"=f\"(d", ")", n),
      is_held ? numbered_list(memory, "\"r\"(x", ")", 4) : "\"l\"(left)");
}

static const char *warpgroup_matrix(arena *memory, const char *flags, tn_dtype dtype, int columns) {
  return warpgroup_step(memory, flags, dtype, columns, true);
}

static const char *warpgroup_product(arena *memory, const char *flags, tn_dtype dtype,
                                     int columns) {
  return warpgroup_step(memory, flags, dtype, columns, false);
}

static const char *load_squares(arena *memory, const char *shape, tn_dtype dtype, int transposes) {
  (void)dtype;
  return format_string(
      memory,
      DEVICE "$T $N(const void *line) {\n"
      "  $T x;\n"
      "  asm volatile(\"ldmatrix.sync.aligned.%s%s.shared.b16 {%%0, %%1, %%2, %%3}, [%%4];\"\n"
      "      : %s\n"
      "      : " SHARED("line") " : \"memory\");\n"
      "  return x;\n"
      "}\n",
      shape, transposes ? ".trans" : "", numbered_list(memory, "\"=r\"(x.lane[", "])", 4));
}

static const helper helpers[] = {
    {"type", .source = "struct __align__($B) $T { $E lane[$L]; };\n"},
    {"map_parameter", .source = "struct __align__(64) tensor_map { u64 opaque[16]; };\n"
                                "#define $N const __grid_constant__ tensor_map\n"},
    {"widen",
     DEVICE "f32 $N(f16 x) {\n"
            "  f32 wide;\n"
            "  asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(wide) : \"h\"(x));\n"
            "  return wide;\n"
            "}\n",
     .dtypes = DTYPE_BIT(TN_F16)},
    {"narrow", "#define $N(x) (($T)round_pair_$T(x, 0))\n", .bytes = 2},
    {"narrow", .source = "template <class Wide> " DEVICE "$T $N(Wide x) {\n"
                         "  union { u32 pairs[$L / 2]; $T whole; } narrow;\n"
                         "  for (int i = 0; i < $L / 2; i++) {\n"
                         "    narrow.pairs[i] = round_pair_$E(x.lane[2 * i], x.lane[2 * i + 1]);\n"
                         "  }\n"
                         "  return narrow.whole;\n"
                         "}\n"},
    {"pack_bf16", .source = "#define $N round_pair_bf16\n"},
    {"pack_f16", .source = "#define $N round_pair_f16\n"},
    {"shuffle_xor",
     .source = "#define $N(x, distance) (($T)__shfl_xor_sync(~0u, +(x), distance))\n"},
    {"uniform", .source = "#define $N(x) __shfl_sync(~0u, x, 0)\n"},

    EFFECT("copy", "void *to, const void *from, bool is_wanted",
           "cp.async.cg.shared.global [%0], [%1], 16, %2;",
           SHARED("to") ", " GLOBAL("from") ", " WORD("is_wanted ? 16 : 0")),
    EFFECT("copy_small", "void *to, const void *from, bool is_wanted",
           "cp.async.ca.shared.global [%0], [%1], $K, %2;",
           SHARED("to") ", " GLOBAL("from") ", " WORD("is_wanted ? $K : 0")),
    EFFECT("commit_copies", "", "cp.async.commit_group;", ""),
    EFFECT("await_copies", "", "cp.async.wait_group $K;", ""),
    {"load_squares", "m8n8.x4", .compose = load_squares},
    /* An operand is in registers, or in shared memory as it is (n) or transposed. */
    {"matrix_m16_rr", "row.col", .compose = warp_matrix},

    EFFECT(
        "create_gate", "u64 *gate, u32 arrivals",
        ONCE("@one mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;"),
        SHARED("gate") ", " WORD("arrivals")),
    EFFECT("expect_bytes", "u64 *gate, u32 bytes",
           ONCE("@one mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"),
           SHARED("gate") ", " WORD("bytes")),
    BULK_COPY("bulk_copy", "bytes", "", ""),
    EFFECT("arrive", "u64 *gate", "mbarrier.arrive.shared::cta.b64 _, [%0];", SHARED("gate")),
    EFFECT("arrive_in", "u64 *gate, u32 rank",
           "{ .reg .b32 gate; mapa.shared::cluster.u32 gate, %0, %1; "
           "mbarrier.arrive.shared::cluster.b64 _, [gate]; }",
           SHARED("gate") ", " WORD("rank")),
    EFFECT("arrive_after_copies", "u64 *gate",
           "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];", SHARED("gate")),
    EFFECT("await_gate", "u64 *gate, u32 phase",
           "{ .reg .pred open; again: "
           "mbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1; @!open bra again; }",
           SHARED("gate") ", " WORD("phase & 1")),
    EFFECT("publish", "", "fence.proxy.async.shared::cta;", ""),
    DESCRIBE("describe_swizzled", "$K", "1"),
    DESCRIBE("describe_packed", "8", "0"),
    FENCE("begin_matrices", "wgmma.fence.sync.aligned;"),
    EFFECT("commit_matrices", "", "wgmma.commit_group.sync.aligned;", ""),
    FENCE("await_matrices", "wgmma.wait_group.sync.aligned $K;"),
    WARPGROUP_STEP("rn", ", 0"),
    WARPGROUP_STEP("rt", ", 1"),
    WARPGROUP_STEP("nn", ", 0, 0"),
    WARPGROUP_STEP("nt", ", 0, 1"),
    WARPGROUP_STEP("tn", ", 1, 0"),
    WARPGROUP_STEP("tt", ", 1, 1"),
    {"opaque_one", .source = DEVICE
                   "i32 $N() {\n"
                   "  u32 threads;\n"
                   "  asm volatile(\"activemask.b32 %0;\" : \"=r\"(threads) :: \"memory\");\n"
                   "  return threads != 0;\n"
                   "}\n"},
    EFFECT("shed_registers", "", "setmaxnreg.dec.sync.aligned.u32 $K;", ""),
    EFFECT("claim_registers", "", "setmaxnreg.inc.sync.aligned.u32 $K;", ""),
    EFFECT("cluster_barrier", "", "barrier.cluster.arrive.relaxed; barrier.cluster.wait;", ""),
    EFFECT("send", "void *to, u64 *gate, u32 rank, f32 a, f32 b, f32 c, f32 d",
           "{ .reg .b32 to, gate; mapa.shared::cluster.u32 to, %0, %2; "
           "mapa.shared::cluster.u32 gate, %1, %2; "
           "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
           "[to], {%3, %4, %5, %6}, [gate]; }",
           SHARED("to") ", " SHARED("gate") ", " WORD(
               "rank") ", "
                       "\"f\"(a), \"f\"(b), \"f\"(c), \"f\"(d)"),
    EFFECT("admit_next", "", "griddepcontrol.launch_dependents;", ""),
    EFFECT("await_previous", "", "griddepcontrol.wait;", ""),

    EFFECT("prefetch_map", "const tensor_map &map", ONCE("@one prefetch.tensormap [%0];"),
           GLOBAL("&map")),
    FETCH_BOX("fetch_box", "", ""),
    FETCH_BOX("spread_box", ".multicast::cluster", ", 3"),
    BULK_COPY("spread_bytes", "2 * bytes", ".multicast::cluster", ", 3"),
    EFFECT("store_box", "const void *from, " BOX_PARAMETERS,
           ONCE("@one cp.async.bulk.tensor.3d.global.shared::cta.bulk_group " BOX ", [%4];"),
           BOX_INPUTS ", " SHARED("from")),
    EFFECT("commit_stores", "", "cp.async.bulk.commit_group;", ""),
    EFFECT("await_stores", "", "cp.async.bulk.wait_group.read $K;", ""),

    BINARY("max", "max.NaN.f32"),
    BINARY("min", "min.NaN.f32"),
    BINARY("quick_divide", "div.approx.ftz.f32"),
    UNARY("quick_exp2", "ex2.approx.ftz.f32"),
    UNARY("quick_log2", "lg2.approx.f32"),
    UNARY("quick_tanh", "tanh.approx.f32"),
    {"atomic_add", .source = "#define $N(to, x) atomicAdd(($T *)(to), x)\n"},
    EFFECT("prefetch", "const void *address", "prefetch.global.L2 [%0];", "\"l\"(address)"),
    FROM_LIBRARY("erf", "erf"),
    COMMON_MATHEMATICS(FROM_LIBRARY),
    {0},
};

#define COMMON_FUNCTIONS \
  ROUND_PAIR("bf16") ROUND_PAIR("f16") KEEP_IN_ORDER("f32", "f") KEEP_IN_ORDER("u32", "r")

const dialect cuda_dialect = {
    .prelude =
        "/* Generated by Tenter. */\n"
        "typedef signed char i8;\n"
        "typedef unsigned char u8;\n"
        "typedef short i16;\n"
        "typedef unsigned short u16, f16, bf16;\n"
        "typedef int i32;\n"
        "typedef unsigned u32;\n"
        "typedef long long i64;\n"
        "typedef unsigned long long u64;\n"
        "typedef float f32;\n"
        "typedef double f64;\n"
        "extern __shared__ __align__(1024) char shared_memory[];\n"
        "template <class To, class From> " DEVICE
        "To reread(From x) {\n"
        "  union { From given; To taken; } both = {x};\n"
        "  return both.taken;\n"
        "}\n"
        "#define bits_as(to, from, x) reread<to, from>(x)\n"
        "#define ON_INDICES(name, result) \\\n"
        "  template <class A, class B> " DEVICE
        "auto name(A a, B b) { return result; }\n"
        "ON_INDICES(index_min, a < b ? a : b)\n"
        "ON_INDICES(index_max, a > b ? a : b)\n"
        "ON_INDICES(floor_div, a / b - (a % b < 0))\n"
        "ON_INDICES(floor_mod, a % b + (a % b < 0 ? b : 0))\n"
        "#define min index_min\n"
        "#define max index_max\n"
        "#define shared_offset(address) "
        "((u32)__cvta_generic_to_shared(address))\n" COMMON_FUNCTIONS,
    .long_suffix = "ll",
    .kernel_head = "extern \"C\" __global__ void __launch_bounds__($K, $R) $N",
    .parameters = PARAMETERS_LISTED,
    .size_parameter = "i64 size$K",
    .restrict_keyword = "__restrict__",
    .block_index = "blockIdx.x",
    .thread_index = "threadIdx.x",
    .shared_memory = "shared_memory",
    .unroll = "#pragma unroll $K",
    .vector_opening = "$T{",
    .vector_closing = "}",
    .lane_access = ".lane[$K]",
    .syncs = {[SYNC_BARRIER] = {[SCOPE_WARP] = "__syncwarp()", [SCOPE_BLOCK] = "__syncthreads()"},
              [SYNC_FENCE] = {[SCOPE_BLOCK] = "__threadfence_block()",
                              [SCOPE_DEVICE] = "__threadfence()",
                              [SCOPE_SYSTEM] = "__threadfence_system()"}},
    .helpers = helpers,
};
