/* The way from users' definitions and schedules to one source file, for sizes that come later. */
#ifndef TENTER_COMPILE_USER_KERNELS_H
#define TENTER_COMPILE_USER_KERNELS_H

#include "base/options.h"
#include "compute/definition.h"
#include "render/render.h"

typedef struct user_launch {
  const lowered_kernel *code;
  LIST(int) tensors; /* its buffer arguments, by stage number */
  expr_list sizes;
} user_launch;

typedef struct user_function {
  const definition *defined;
  const expr **spans; /* by stage number: the elements that a buffer for it needs */
  LIST(user_launch) launches;
} user_function;

typedef struct user_unit {
  arena *memory;
  const options *settings;
  const target *machine;
  LIST(rendered_kernel) kernels;
} user_unit;

user_function user_unit_add(user_unit *to, const char *definition_text, const char *schedule_text);
const char *user_unit_source(const user_unit *of);

#endif
