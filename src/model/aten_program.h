/* The inside of a program of ATen operators, and its forms: the compilations of it for some layouts
 * of its inputs and some range of sizes. A form leaves every size free where it can. */
#ifndef TENTER_MODEL_ATEN_PROGRAM_H
#define TENTER_MODEL_ATEN_PROGRAM_H

#include "aten/aten.h"
#include "eval/routine.h"
#include "tenter/aten.h"

typedef struct aten_form {
  arena *memory;
  const aten_layout *layouts;
  const interval *bounds; /* by size_number */
  aten_function imported;
  destination *destinations;
  const compilation *compiled; /* NULL on the reference device, like `run` */
  execution *run;
  bool is_verified; /* as the options ask */
} aten_form;

enum { KEPT_FORMS = 8 };

struct tn_aten {
  arena *memory;
  tn_context *context;
  options settings;
  const aten_graph *source;
  aten_function declared; /* for row-major inputs; its ports check the real ones */
  aten_refusals refusals;
  bool needs_fixed_sizes;
  aten_form *forms[KEPT_FORMS]; /* the last used first */
  int64_t compilations;
  tn_aten_oracle *oracle;
  void *oracle_user;

  /* The prepared run, whose form is the first: */
  bool is_prepared;
  int size_count; /* with the pitches */
  int64_t *sizes;
  aten_layout *layouts;
  void **data;         /* of the inputs and weights */
  void **addresses;    /* as a resident program takes them */
  tn_strided *outputs; /* without the updates */
  int output_count;
};

/* The form for the program's sizes and layouts, compiled if need be. It becomes the first. */
const aten_form *find_form(tn_aten *program, arena *scratch);

/* As inspect_as_asked, for the present inputs. `form` may be NULL. */
void aten_inspect_as_asked(tn_aten *program, const aten_form *form, arena *scratch);

#endif
