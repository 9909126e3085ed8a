/* C with GNU vector types, for gcc and clang. It includes no header: <immintrin.h> alone would
 * cost more than compiling a dozen kernels, so the few intrinsics needed are reached directly. */
#include "render/dialect.h"

#define INLINE "static inline __attribute__((always_inline)) "

#define ON_EACH_LANE(parameters, result)          \
  "static $T $N(" parameters                      \
  ") {\n"                                         \
  "  for (int i = 0; i < $L; i++) x[i] = " result \
  ";\n"                                           \
  "  return x;\n"                                 \
  "}\n"

#define FROM_LIBRARY(name, function)                                                          \
  {name, "#define $N __builtin_" function "$F\n", .dtypes = DTYPE_BIT(TN_F32), .bytes = 4}, { \
    name, "#define $N __builtin_" function "$F\n", .dtypes = DTYPE_BIT(TN_F64), .bytes = 8    \
  }
#define UNARY_FROM_LIBRARY(name, function)                                 \
  FROM_LIBRARY(name, function), {                                          \
    name, .source = ON_EACH_LANE("$T x", "__builtin_" function "$F(x[i])") \
  }
#define BINARY_FROM_LIBRARY(name, function)                                            \
  FROM_LIBRARY(name, function), {                                                      \
    name, .source = ON_EACH_LANE("$T x, $T y", "__builtin_" function "$F(x[i], y[i])") \
  }

#define SQUARE_ROOT(instruction, register) \
  INLINE "$T $N($T x) {\n"                                                   \
  "  __asm__(\"" instruction "\" : \"=" register "\"(x) : \"" register "\"(x));\n" \
  "  return x;\n"                                                            \
  "}\n"

#define X86_WIDEN(element, instruction)                                          \
  "typedef " element " $N_result __attribute__((vector_size(4 * $L)));\n" INLINE \
  "$N_result $N($T x) {\n"                                                       \
  "  $N_result wide;\n"                                                          \
  "  __asm__(\"" instruction                                                     \
  " %1, %0\" : \"=v\"(wide) : \"vm\"(x));\n"                                     \
  "  return wide;\n"                                                             \
  "}\n"
#define X86_EXTEND(dtype, size, instruction)                                          \
  {"extend", X86_WIDEN("int", instruction), DTYPE_BIT(dtype), .bytes = 8 * (size),    \
   .features = HAS_AVX2},                                                             \
  {                                                                                   \
    "extend", X86_WIDEN("int", instruction), DTYPE_BIT(dtype), .bytes = 16 * (size),  \
                                                               .features = HAS_AVX512 \
  }

#define X86_BINARY(instruction)                        \
  INLINE                                               \
  "$T $N($T x, $T y) {\n"                              \
  "  __asm__(\"" instruction                           \
  " %2, %1, %0\" : \"=v\"(x) : \"v\"(x), \"v\"(y));\n" \
  "  return x;\n"                                      \
  "}\n"

#define MASKED_LOAD(bits, call)                             \
  INLINE                                                    \
  "$T $N(const void *from, $M mask) {\n"                    \
  "  typedef float floats __attribute__((vector_size(" bits \
  " / 8)));\n"                                              \
  "  return ($T)" call                                      \
  ";\n"                                                     \
  "}\n"
#define MASKED_STORE(bits, call)                            \
  INLINE                                                    \
  "void $N(void *to, $T x, $M mask) {\n"                    \
  "  typedef float floats __attribute__((vector_size(" bits \
  " / 8)));\n"                                              \
  "  " call                                                 \
  ";\n"                                                     \
  "}\n"

#define VACATE(registers) "#define $N() __asm__ volatile(\"\" ::: " registers "\"cc\")\n"
#define FOUR(name, a, b, c, d) \
  "\"" name #a "\", \"" name #b "\", \"" name #c "\", \"" name #d "\", "
#define EIGHT(name, a, b, c, d, ...) FOUR(name, a, b, c, d) FOUR(name, __VA_ARGS__) "\\\n  "
#define REGISTERS_TO_15(name) \
  EIGHT(name, 0, 1, 2, 3, 4, 5, 6, 7) EIGHT(name, 8, 9, 10, 11, 12, 13, 14, 15)
#define REGISTERS_TO_31(name) \
  EIGHT(name, 16, 17, 18, 19, 20, 21, 22, 23) EIGHT(name, 24, 25, 26, 27, 28, 29, 30, 31)

static const helper helpers[] = {
    {"type", "typedef int $T __attribute__((vector_size(4 * $L)));\n",
     .dtypes = DTYPE_BIT(TN_BOOL)},
    {"type", .source = "typedef $E $T __attribute__((vector_size($B), aligned(1)));\n"},
    {"splat", .source = "#define $N(x) (($E)(x) - ($T){0})\n"},
    {"select",
     INLINE "$T $N($M mask, $T yes, $T no) {\n"
            "  return __builtin_ia32_blendvps256(no, yes, ($T)mask);\n"
            "}\n",
     DTYPE_BIT(TN_F32), 4, 32, .features = HAS_AVX2},
    {"select", .source = INLINE "$T $N($M mask, $T yes, $T no) {\n"
                                "  $I bits = __builtin_convertvector(mask, $I);\n"
                                "  return ($T)((($I)yes & bits) | (($I)no & ~bits));\n"
                                "}\n"},
    {"shuffle", .source = "#ifdef __clang__\n"
                          "#define $N(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)\n"
                          "#else\n"
                          "#define $N(x, y, ...) __builtin_shuffle(x, y, ($I){__VA_ARGS__})\n"
                          "#endif\n"},

    {"load_masked",
     MASKED_LOAD("512",
                 "__builtin_ia32_loadups512_mask(from, (floats){0},\n"
                 "      __builtin_ia32_cvtd2mask512(mask))"),
     .element_bytes = 4, .bytes = 64, .features = HAS_AVX512},
    {"load_masked", MASKED_LOAD("256", "__builtin_ia32_maskloadps256(from, mask)"),
     .element_bytes = 4, .bytes = 32, .features = HAS_AVX2},
    {"load_masked", MASKED_LOAD("128", "__builtin_ia32_maskloadps(from, mask)"), .element_bytes = 4,
     .bytes = 16, .features = HAS_AVX2},
    {"load_masked",
     .source =
         "static $T $N(const void *from, $M mask) {\n"
         "  $T x = {0};\n"
         "  for (int i = 0; i < $L; i++) {\n"
         "    $E element = 0;\n"
         "    if (mask[i]) __builtin_memcpy(&element, (const $E *)from + i, sizeof element);\n"
         "    x[i] = element;\n"
         "  }\n"
         "  return x;\n"
         "}\n"},
    {"store_masked",
     MASKED_STORE("512",
                  "__builtin_ia32_storeups512_mask(to, (floats)x, "
                  "__builtin_ia32_cvtd2mask512(mask))"),
     .element_bytes = 4, .bytes = 64, .features = HAS_AVX512},
    {"store_masked", MASKED_STORE("256", "__builtin_ia32_maskstoreps256(to, mask, (floats)x)"),
     .element_bytes = 4, .bytes = 32, .features = HAS_AVX2},
    {"store_masked", MASKED_STORE("128", "__builtin_ia32_maskstoreps(to, mask, (floats)x)"),
     .element_bytes = 4, .bytes = 16, .features = HAS_AVX2},
    {"store_masked", .source = "static void $N(void *to, $T x, $M mask) {\n"
                               "  for (int i = 0; i < $L; i++) {\n"
                               "    if (mask[i]) (($E *)to)[i] = x[i];\n"
                               "  }\n"
                               "}\n"},
    {"lesser", .source = X86_BINARY("vminps")},
    {"greater", .source = X86_BINARY("vmaxps")},
    /* One statement, or the compiler would regroup the sums and run out of registers. */
    {"dot_pairs", .source = INLINE "$T $N($T x, $T y, $T sum) {\n"
                                   "  $T dot;\n"
                                   "  __asm__(\"vpmaddwd %3, %2, %1; vpaddd %1, %0, %0\"\n"
                                   "          : \"+v\"(sum), \"=&v\"(dot) : \"v\"(x), \"v\"(y));\n"
                                   "  return sum;\n"
                                   "}\n"},
    X86_EXTEND(TN_I8, 1, "vpmovsxbd"),
    X86_EXTEND(TN_U8, 1, "vpmovzxbd"),
    X86_EXTEND(TN_I16, 2, "vpmovsxwd"),
    X86_EXTEND(TN_U16, 2, "vpmovzxwd"),
    {"extend", .source = "typedef int $N_result __attribute__((vector_size(4 * $L)));\n"
                         "#define $N(...) __builtin_convertvector(__VA_ARGS__, $N_result)\n"},
    {"truncate",
     "typedef int $N_source __attribute__((vector_size(32)));\n"
     "#define $N(...) $N_words(($N_source)(__VA_ARGS__))\n" INLINE "$T $N_words($N_source x) {\n"
     "  typedef char bytes __attribute__((vector_size(32)));\n"
     "  bytes picks = {0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 8, 12};\n"
     "  x = ($N_source)__builtin_ia32_pshufb256((bytes)x, picks);\n"
     "  return ($T)((unsigned)x[0] | (u64)(unsigned)x[4] << 32);\n"
     "}\n",
     .element_bytes = 1, .bytes = 8, .features = HAS_AVX2},
    {"truncate", .source = "#define $N(...) __builtin_convertvector(__VA_ARGS__, $T)\n"},
    {"widen", .source = X86_WIDEN("float", "vcvtph2ps")},
    {"narrow", .source =
                   "typedef float $N_source __attribute__((vector_size(4 * $L)));\n" INLINE
                   "$T $N($N_source x) {\n"
                   "  $T half;\n"
                   "  __asm__(\"vcvtps2ph %2, %1, %0\" : \"=v\"(half) : \"v\"(x), \"i\"(0));\n"
                   "  return half;\n"
                   "}\n"},
    {"stream", .source = "typedef float $N_vector __attribute__((vector_size($K), aligned(1)));\n"
                         "#define $N(to, is_large, ...) $N_floats((void *)(to), is_large, "
                         "($N_vector)(__VA_ARGS__))\n" INLINE
                         "void $N_floats($N_vector *to, bool is_large, $N_vector x) {\n"
                         "  if (!is_large || (u64)to % $K) *to = x;\n"
                         "  else __asm__(\"vmovntps %1, %0\" : \"=m\"(*to) : \"v\"(x));\n"
                         "}\n"},
    {"vacate", VACATE(REGISTERS_TO_15("xmm") REGISTERS_TO_31("xmm")), .features = HAS_AVX512},
    {"vacate", VACATE(REGISTERS_TO_15("xmm")), .features = HAS_AVX2},
    {"vacate", VACATE(REGISTERS_TO_15("v") REGISTERS_TO_31("v")), .features = HAS_NEON},
    {"vacate", .source = VACATE("")},
    {"atomic_add", .source = "static $T $N(void *to, $T x) {\n"
                             "  $E old, sum;\n"
                             "  __atomic_load(($E *)to, &old, __ATOMIC_RELAXED);\n"
                             "  do sum = old + x;\n"
                             "  while (!__atomic_compare_exchange(($E *)to, &old, &sum, 1, "
                             "__ATOMIC_RELAXED, __ATOMIC_RELAXED));\n"
                             "  return old;\n"
                             "}\n"},
    {"prefetch", .source = "#define $N(address) __builtin_prefetch(address, 0, 2)\n"},

    {"sqrt", SQUARE_ROOT("vsqrtps %1, %0", "v"), DTYPE_BIT(TN_F32), 4, 64, .features = HAS_AVX512},
    {"sqrt", SQUARE_ROOT("vsqrtps %1, %0", "x"), DTYPE_BIT(TN_F32), 4, 32, .features = HAS_AVX2},
    {"sqrt", SQUARE_ROOT("fsqrt %0.4s, %1.4s", "w"), DTYPE_BIT(TN_F32), 4, 16,
     .features = HAS_NEON},
    UNARY_FROM_LIBRARY("sqrt", "sqrt"),
    UNARY_FROM_LIBRARY("exp", "exp"),
    UNARY_FROM_LIBRARY("log", "log"),
    UNARY_FROM_LIBRARY("tanh", "tanh"),
    UNARY_FROM_LIBRARY("erf", "erf"),
    UNARY_FROM_LIBRARY("sin", "sin"),
    UNARY_FROM_LIBRARY("cos", "cos"),
    BINARY_FROM_LIBRARY("rem", "fmod"),
    BINARY_FROM_LIBRARY("pow", "pow"),
    {0},
};

const dialect c_dialect = {
    .prelude =
        "/* Generated by Tenter. Inputs and weights may lie at any address. */\n"
        "#define UNALIGNED __attribute__((aligned(1)))\n"
        "typedef _Bool bool;\n"
        "typedef signed char i8;\n"
        "typedef unsigned char u8;\n"
        "typedef short i16 UNALIGNED;\n"
        "typedef unsigned short u16 UNALIGNED, f16 UNALIGNED, bf16 UNALIGNED;\n"
        "typedef int i32 UNALIGNED;\n"
        "typedef unsigned u32 UNALIGNED;\n"
        "typedef long long i64 UNALIGNED;\n"
        "typedef unsigned long long u64 UNALIGNED;\n"
        "typedef float f32 UNALIGNED;\n"
        "typedef double f64 UNALIGNED;\n"
        "typedef union { void *address; long long size; } argument;\n"
        "#define bits_as(to, from, x) ((union { from given; to taken; }){x}.taken)\n"
        "static inline i64 min(i64 a, i64 b) { return a < b ? a : b; }\n"
        "static inline i64 max(i64 a, i64 b) { return a > b ? a : b; }\n"
        "static inline i64 floor_div(i64 a, i64 b) { return a / b - (a % b < 0); }\n"
        "static inline i64 floor_mod(i64 a, i64 b) { return a % b + (a % b < 0 ? b : 0); }\n",
    .element_types = {[TN_BOOL] = "int",
                      [TN_I16] = "short",
                      [TN_U16] = "unsigned short",
                      [TN_F16] = "unsigned short",
                      [TN_BF16] = "unsigned short",
                      [TN_I32] = "int",
                      [TN_U32] = "unsigned",
                      [TN_I64] = "long long",
                      [TN_U64] = "unsigned long long",
                      [TN_F32] = "float",
                      [TN_F64] = "double"},
    .long_suffix = "ll",
    .kernel_head = "void $N(const argument *arguments, i64 block_index, void *shared_memory)",
    .restrict_keyword = "restrict",
    .block_index = "block_index",
    .shared_memory = "(char *)shared_memory",
    .unroll = "#pragma GCC unroll $K",
    .vector_opening = "($T){",
    .vector_closing = "}",
    .lane_access = "[$K]",
    .convert_vector = "__builtin_convertvector",
    .helpers = helpers,
};
