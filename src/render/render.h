/* Lowered kernels as source text, in the language of their target. */
#ifndef TENTER_RENDER_RENDER_H
#define TENTER_RENDER_RENDER_H

#include "lowered/lowered.h"

typedef LIST(const char *) string_list;

typedef struct rendered_kernel {
  const char *definition;
  string_list needs;   /* the definitions of the types and helpers that it uses, in order */
  int64_t value_bytes; /* of all its values together, which bounds its frame on the stack */
} rendered_kernel;

/* The kernel must have been through every lowered pass. The result lives in `memory`. */
rendered_kernel render_kernel(arena *memory, const lowered_kernel *code);

/* One self-contained source file, which includes no header. */
const char *render_unit(arena *memory, const target *machine, const rendered_kernel *kernels,
                        int count);

#endif
