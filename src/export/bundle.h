/* The inside of an export: what its files hand to each other. */
#ifndef TENTER_EXPORT_BUNDLE_H
#define TENTER_EXPORT_BUNDLE_H

#include "export/export.h"
#include "export/publish.h"
#include "export/weights.h"
#include "render/render.h"
#include "runtime/driver.h"

/* One function of a source, compiled. */
typedef struct segment {
  function *whole;
  const compilation *compiled;
  int first_cell, first_kernel;
  int64_t *prepared_offsets; /* among the weights, by number */
} segment;

/* The source, compiled for one architecture. */
typedef struct edition {
  int number;
  target machine;
  export_source source;
  LIST(segment) segments;        /* in the outline's order, and main last */
  LIST(rendered_kernel) kernels; /* of all but the set-up functions */
  string_list kernel_names;
  int64_t shared_bytes; /* the most that a block takes */

  /* On a GPU, where kernel n is in unit n modulo their number: */
  package units;
  const binary *modules;

  /* From print_program: */
  const char *tables, *summary;
  int value_count, step_count, most_operands;
  int64_t most_arena_bytes; /* INT64_MAX if the sizes have no bound */
} edition;

/* A size variable, and the axis of an input that binds it. */
typedef struct free_size {
  const expr *variable;
  int input, axis;
} free_size;
typedef LIST(free_size) free_sizes;

typedef struct bundle {
  arena *memory;
  const export_request *request;
  const char *prefix;
  const char *stem; /* what the files' names start with */
  bool uses_gpu, is_freestanding, inlines_weights;
  LIST(edition) editions; /* the best first; they share their ports and their weights */
  const char *targets;    /* their architectures, with commas */
  toolchain tools;        /* the C compiler, and the flags that the JIT would give it */

  port_list inputs, outputs, variables;
  int64_t *variable_offsets; /* the last is their end */
  weight_store weights;
  int segment_count; /* of all editions so far */
  const char *layout;

  file_list files;
  new_file weights_file; /* unless they are inline */
} bundle;

/* ---- prepare.c */

/* Runs a set-up function on this machine's CPU, whatever it was made for. Returns the elements of
 * each output, which last as long as `memory`. */
const void *const *run_set_up(arena *memory, const function *set_up, const export_request *request);

/* ---- program.c */

free_sizes find_free_sizes(arena *memory, const export_source *source);
void print_program(const bundle *whole, edition *of);

/* ---- interface.c */

const char *print_header(const bundle *whole);
void print_about(text *out, const bundle *whole, const char *weights_file);

/* ---- kernels.c */

const char *print_kernels(const bundle *whole, const edition *of);

/* A C condition that holds on the CPUs that can run them. */
const char *print_processor_test(const bundle *whole);

/* ---- sources.c */

void add_sources(bundle *whole);
void add_sample(bundle *whole);
bool is_c_source(const new_file *file);

/* ---- library.c */

/* Replaces the sources by the shared library that they make. */
void link_library(bundle *whole, const char *name);

/* ---- stablehlo.c */

void export_stablehlo(arena *scratch, const export_request *request);

#endif
