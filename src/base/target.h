/* What the compiler may know about a machine. It asks what a target can do, never its name. */
#ifndef TENTER_BASE_TARGET_H
#define TENTER_BASE_TARGET_H

#include <stdbool.h>
#include <stdint.h>

typedef enum language {
  LANGUAGE_C,
  LANGUAGE_CUDA,
  LANGUAGE_LLVM,
  LANGUAGE_OPENCL,
  LANGUAGE_METAL,
} language;

/* Instructions beyond the language's own, which a renderer can spell. */
typedef enum target_feature {
  HAS_AVX2 = 1 << 0,   /* with FMA and F16C */
  HAS_AVX512 = 1 << 1, /* F, VL, BW and DQ; implies HAS_AVX2 */
  HAS_NEON = 1 << 2,
  HAS_WARP_MATRIX = 1 << 3,      /* mma.sync on f16, bf16 and tf32, ldmatrix and cp.async */
  HAS_WARPGROUP_MATRIX = 1 << 4, /* wgmma, TMA, mbarriers and clusters */
} target_feature;

typedef struct target {
  char architecture[16]; /* as --arch spells it: "avx2", "sm_90a" */
  language language;
  unsigned features;
  bool shares_host_memory; /* else data moves by transfers */
  int processors;          /* blocks that run side by side: CPU threads, or multiprocessors */
  int warp_size;           /* threads that shuffle together, or 1; 0 where a block is one thread */
  int vector_bytes;        /* of a SIMD register; 0 where arithmetic is scalar */
  int vector_registers;
  int access_bytes;     /* the widest load or store */
  int64_t shared_bytes; /* the most shared memory, or CPU scratch, that a block may ask for */
  int64_t l1_bytes;     /* data cache of one processor */
  int64_t l2_bytes;     /* of one CPU core, or of the whole GPU */
  int64_t memory_bytes; /* of an NVIDIA GPU; else 0 */
  /* Of a typical machine of its kind, for estimates alone: */
  double flops_per_processor, matrix_flops_per_processor; /* in f32, and by matrix units in f16 */
  double bytes_per_second;
  bool lacks_erf; /* in the library of its language */
  bool lacks_f64, lacks_wide_atomics;
} target;

/* What any GPU has, in a language that promises no shuffles. */
static inline target plain_gpu(language spoken) {
  enum { SHARED_BYTES = 32 << 10 };
  return (target){.architecture = "gpu",
                  .language = spoken,
                  .processors = 32,
                  .warp_size = 1,
                  .vector_registers = 128,
                  .access_bytes = 16,
                  .shared_bytes = SHARED_BYTES,
                  .l1_bytes = SHARED_BYTES,
                  .l2_bytes = 4 << 20,
                  .flops_per_processor = 3e11,
                  .matrix_flops_per_processor = 3e11,
                  .bytes_per_second = 4e11};
}

#endif
