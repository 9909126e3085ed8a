/* CUDA C++ for a host compiler. This comes before every source, and is kept free of system headers
 * so that it compiles quickly and clashes with nothing that a source declares. */
extern "C" {
#include "machine.h"
}

/* ---- Keywords */

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

/* Turns the declaration of the array into that of a pointer to it, which each launch sets. */
#define shared_memory (*mock_shared_memory)

typedef __SIZE_TYPE__ size_t;
constexpr int warpSize = MOCK_WARP_SIZE;

/* ---- Vector types, with CUDA's alignments */

#define VECTOR_TYPES(name, type)                                            \
  struct __align__(2 * sizeof(type)) name##2 {                              \
    type x, y;                                                              \
  };                                                                        \
  struct __align__(4 * sizeof(type) < 16 ? 4 * sizeof(type) : 16) name##4 { \
    type x, y, z, w;                                                        \
  };                                                                        \
  inline name##2 make_##name##2(type x, type y) {                           \
    return {x, y};                                                          \
  }                                                                         \
  inline name##4 make_##name##4(type x, type y, type z, type w) {           \
    return {x, y, z, w};                                                    \
  }
VECTOR_TYPES(char, signed char)
VECTOR_TYPES(uchar, unsigned char)
VECTOR_TYPES(short, short)
VECTOR_TYPES(ushort, unsigned short)
VECTOR_TYPES(int, int)
VECTOR_TYPES(uint, unsigned)
VECTOR_TYPES(longlong, long long)
VECTOR_TYPES(ulonglong, unsigned long long)
VECTOR_TYPES(float, float)
VECTOR_TYPES(double, double)
#undef VECTOR_TYPES

/* ---- Bits and integers */

#define BIT_CAST(name, to, from)          \
  inline to name(from value) {            \
    return __builtin_bit_cast(to, value); \
  }
BIT_CAST(__float_as_uint, unsigned, float)
BIT_CAST(__float_as_int, int, float)
BIT_CAST(__uint_as_float, float, unsigned)
BIT_CAST(__int_as_float, float, int)
BIT_CAST(__double_as_longlong, long long, double)
BIT_CAST(__longlong_as_double, double, long long)
#undef BIT_CAST

/* Of a NaN and a number, these return the number. */
template <class A, class B>
inline auto min(A a, B b) -> decltype(a + b) {
  return b < a || a != a ? b : a;
}

template <class A, class B>
inline auto max(A a, B b) -> decltype(a + b) {
  return b > a || a != a ? b : a;
}

inline unsigned __umulhi(unsigned a, unsigned b) {
  return (unsigned long long)a * b >> 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

#define __popc __builtin_popcount

/* ---- Mathematics, from libm */

#define UNARY(name)               \
  extern "C" double name(double); \
  extern "C" float name##f(float);
#define BINARY(name)                      \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float);
/* clang-format off */
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(nearbyint) UNARY(round)
UNARY(sqrt) UNARY(cbrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10)
UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc)
BINARY(pow) BINARY(fmod) BINARY(fmin) BINARY(fmax) BINARY(atan2) BINARY(copysign)
/* clang-format on */
#undef UNARY
#undef BINARY

                    extern "C" {
  double fma(double, double, double);
  float fmaf(float, float, float);
  int abs(int);
  long long llabs(long long);
  void *memcpy(void *, const void *, size_t);
}

#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define isfinite __builtin_isfinite
#define signbit __builtin_signbit
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf

inline float rsqrtf(float x) {
  return 1 / sqrtf(x);
}

inline double rsqrt(double x) {
  return 1 / sqrt(x);
}

inline float __frcp_rn(float x) {
  return 1 / x;
}

inline float __fdividef(float a, float b) {
  return a / b;
}

/* ---- Memory. One thread runs at a time, so every access is atomic and in order. */

template <class T>
inline T __ldg(const T *address) {
  return *address;
}

template <class T, class V>
inline T atomicAdd(T *address, V value) {
  T old = *address;
  *address = old + value;
  return old;
}

template <class T, class V>
inline T atomicExch(T *address, V value) {
  T old = *address;
  *address = value;
  return old;
}

inline void prefetch(const void *) {}
inline void __threadfence_block() {}
inline void __threadfence() {}
inline void __threadfence_system() {}

/* -fsanitize=alignment calls this. */
extern "C" __attribute__((visibility("hidden"))) void __ubsan_handle_type_mismatch_v1(void *,
                                                                                      void *) {
  mock_fail("misaligned address");
}

/* ---- Blocks and warps */

inline int mock_lane() {
  return threadIdx.x % MOCK_WARP_SIZE;
}

/* Every lane's `given`, by lane, until this thread's next wait. */
template <class T>
inline const T *warp_exchange(const T &given, unsigned mask = ~0u) {
  static_assert(sizeof(T) <= MOCK_EXCHANGE_BYTES);
  return (const T *)mock_exchange(mask, &given, sizeof(T));
}

inline void __syncthreads() {
  mock_sync_block();
}

inline void __syncwarp(unsigned mask = ~0u) {
  warp_exchange(0, mask);
}

/* Shuffles work within segments of `width` lanes. */
template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return warp_exchange(value, mask)[(mock_lane() & -width) | (source & (width - 1))];
}

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize) {
  int lane = mock_lane(), source = lane ^ (flipped % warpSize);
  return warp_exchange(value, mask)[source <= (lane | (width - 1)) ? source : lane];
}

template <class T>
inline T __shfl_down_sync(unsigned mask, T value, int distance, int width = warpSize) {
  int lane = mock_lane();
  return warp_exchange(value, mask)[lane % width + distance < width ? lane + distance : lane];
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, int distance, int width = warpSize) {
  int lane = mock_lane();
  return warp_exchange(value, mask)[lane % width >= distance ? lane - distance : lane];
}

/* ---- Stand-ins for functions of inline PTX, under the names that sources give them */

inline int read_lane_register() {
  return mock_lane();
}

#include "instructions.h"

/* ---- Calling a kernel from an array of arguments */

template <class T>
constexpr bool mock_points = false;
template <class T>
constexpr bool mock_points<T *> = true;

template <auto kernel, class = decltype(kernel)>
struct mock_signature;

template <auto kernel, class... Parameters>
struct mock_signature<kernel, void (*)(Parameters...)> {
  static_assert(((sizeof(Parameters) % 8 == 0) && ...),
                "a kernel's parameters are of 8-byte words");
  static_assert((sizeof(Parameters) + ... + 0) <= 8 * MOCK_MOST_PARAMETERS);

  template <class T>
  static T take(const long long *&next) {
    T taken;
    __builtin_memcpy(&taken, next, sizeof taken);
    next += sizeof taken / 8;
    return taken;
  }

  /* Braces evaluate from left to right. */
  struct invocation {
    invocation(Parameters... arguments) {
      kernel(arguments...);
    }
  };

  static void call(const long long *next) {
    invocation{take<Parameters>(next)...};
  }

  static constexpr unsigned char is_pointer[] = {mock_points<Parameters>..., 0};
  static constexpr unsigned char words[] = {sizeof(Parameters) / 8 ..., 0};

  static constexpr mock_kernel describe(int most_threads = 1024, int = 0) {
    return {call, most_threads, sizeof...(Parameters), is_pointer, words};
  }
};
