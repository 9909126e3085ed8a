/* The instructions that only some targets have. A dialect spells each as a helper function. */
#ifndef TENTER_LOWERED_INTRINSICS_H
#define TENTER_LOWERED_INTRINSICS_H

/* X(id, name). The comments list the operands; K is the immediate. */
#define INTRINSICS(X)                                                               \
  X(PREFETCH, "prefetch") /* address: into the outer caches; it cannot fault */     \
  X(VACATE, "vacate")     /* no vector register holds anything across this point */ \
  X86_INTRINSICS(X)                                                                 \
  WARP_INTRINSICS(X)                                                                \
  WARP_MATRIX_INTRINSICS(X)                                                         \
  WARPGROUP_INTRINSICS(X)                                                           \
  MAP_INTRINSICS(X)                                                                 \
  X(ATOMIC_ADD, "atomic_add") /* address, f32, f64 or u32: what was there */

/* With HAS_AVX2, on whole registers. */
#define X86_INTRINSICS(X)                                                                 \
  X(LESSER, "lesser")       /* x, y: x < y ? x : y, of f32 */                             \
  X(GREATER, "greater")     /* x, y: x > y ? x : y */                                     \
  X(DOT_PAIRS, "dot_pairs") /* x, y, sum: plus the two products of the i16 in each i32 */ \
  X(STREAM, "stream")       /* address, condition, K bytes: a store, past the caches if it holds */

/* Wherever there are warps. The quick functions take and give f32. */
#define WARP_INTRINSICS(X)                                                                     \
  X(SHUFFLE_XOR, "shuffle_xor")   /* scalar, distance: that of the warp's thread ^ distance */ \
  X(UNIFORM, "uniform")           /* scalar: itself, where the whole warp has the same */      \
  X(QUICK_EXP2, "quick_exp2")     /* within 2^-22; what would be subnormal is 0 */             \
  X(QUICK_LOG2, "quick_log2")     /* within 2^-22, absolutely near 1 */                        \
  X(QUICK_TANH, "quick_tanh")     /* within 2^-11 */                                           \
  X(QUICK_DIVIDE, "quick_divide") /* within 2^-22; 0 if the divisor is beyond 2^126 */

/* With HAS_WARP_MATRIX. A copy moves 16 bytes from global to shared memory in the background. */
#define WARP_MATRIX_INTRINSICS(X)                                                          \
  X(COPY, "copy")                   /* to, from, condition: zeros unless it holds */       \
  X(COPY_SMALL, "copy_small")       /* the same, of K = 4 or 8 bytes */                    \
  X(COMMIT_COPIES, "commit_copies") /* makes a batch of this thread's copies */            \
  X(AWAIT_COPIES, "await_copies")   /* until at most K batches are under way */            \
  X(LOAD_SQUARES, "load_squares")   /* the address of one of 32 lines; K = 1 transposes */ \
  X(PACK_BF16, "pack_bf16")         /* low, high: both rounded, as a u32 */                \
  X(PACK_F16, "pack_f16")

/* With HAS_WARPGROUP_MATRIX. A gate is a u64 of shared memory. It opens, and enters its next phase,
 * when all of its arrivals and all the bytes that it expects have come. The first three are issued
 * by a whole warp, and happen once. */
#define WARPGROUP_INTRINSICS(X)                                                                 \
  X(CREATE_GATE, "create_gate")                 /* gate, arrivals */                            \
  X(EXPECT_BYTES, "expect_bytes")               /* gate, bytes: also an arrival */              \
  X(BULK_COPY, "bulk_copy")                     /* to, from, bytes, gate: which expects them */ \
  X(ARRIVE, "arrive")                           /* gate */                                      \
  X(ARRIVE_IN, "arrive_in")                     /* gate, rank: at that block's */               \
  X(ARRIVE_AFTER_COPIES, "arrive_after_copies") /* gate: once this thread's are done */         \
  X(AWAIT_GATE, "await_gate")                   /* gate, the present or the previous phase */   \
  X(PUBLISH, "publish")                         /* shows shared memory to steps and maps */     \
  X(DESCRIBE_SWIZZLED, "describe_swizzled")     /* address, pieces to add; a box has K */       \
  X(DESCRIBE_PACKED, "describe_packed")         /* address, pieces to add */                    \
  X(BEGIN_MATRICES, "begin_matrices")           /* the registers that a batch of steps reads */ \
  X(COMMIT_MATRICES, "commit_matrices")         /* ends the batch */                            \
  X(AWAIT_MATRICES, "await_matrices")           /* finished sums: until K batches are left */   \
  X(SHED_REGISTERS, "shed_registers")           /* leaves each thread of the warpgroup K */     \
  X(OPAQUE_ONE, "opaque_one") /* an i32 that is 1, though no compiler can tell */               \
  X(CLAIM_REGISTERS, "claim_registers")                                                         \
  X(CLUSTER_BARRIER, "cluster_barrier") /* of memory, it orders only new gates */               \
  X(SEND, "send")                       /* address, gate, rank, four f32: to that block */      \
  X(ADMIT_NEXT, "admit_next")           /* lets the next kernel start */                        \
  X(AWAIT_PREVIOUS, "await_previous")   /* until all earlier kernels have ended */

/* Likewise. A whole warp issues these, and they happen once. A box is named by its map, column,
 * line and sheet. What is spread lands in both blocks of a cluster of two, and counts at both
 * gates. */
#define MAP_INTRINSICS(X)                                                                    \
  X(PREFETCH_MAP, "prefetch_map")   /* map */                                                \
  X(FETCH_BOX, "fetch_box")         /* to, gate, box */                                      \
  X(SPREAD_BOX, "spread_box")       /* to, gate, box */                                      \
  X(SPREAD_BYTES, "spread_bytes")   /* to, from, bytes, gate: which expects twice as many */ \
  X(STORE_BOX, "store_box")         /* from, box */                                          \
  X(COMMIT_STORES, "commit_stores") /* makes a batch of them */                              \
  X(AWAIT_STORES, "await_stores")   /* until at most K batches still read shared memory */

typedef enum intrinsic {
#define X(id, name) INTRINSIC_##id,
  INTRINSICS(X)
#undef X
} intrinsic;

typedef struct custom_call {
  intrinsic intrinsic;
  int immediate; /* a number that the instruction needs at compile time, or 0 */
} custom_call;

const char *intrinsic_name(intrinsic which);

#endif
