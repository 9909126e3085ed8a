/* The instructions that only some targets have. A dialect spells each as a helper function. */
#ifndef TENTER_LOWERED_INTRINSICS_H
#define TENTER_LOWERED_INTRINSICS_H

/* X(id, name) */
#define INTRINSICS(X)                                                                 \
  X(PREFETCH, "prefetch")       /* address: into the outer caches; it cannot fault */ \
  X(SHUFFLE_XOR, "shuffle_xor") /* scalar, distance: that of the warp's thread ^ distance */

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
