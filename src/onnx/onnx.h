/* ONNX files to graphs.
 *
 * A model is opened once, and is immutable from then on: any thread may describe it or import it,
 * any number of times. It lives in the arena that it was opened into, which must outlive every
 * graph imported from it and everything compiled from those, since weights point into it.
 *
 * Errors from opening name the file. Errors from importing name the node, but not the file. */
#ifndef TENTER_ONNX_ONNX_H
#define TENTER_ONNX_ONNX_H

#include "base/options.h"
#include "graph/function.h"

typedef struct onnx_model onnx_model;
typedef struct narrow_type narrow_type;

/* External data is looked for beside `path`, and is loaded the same way as the model. */
const onnx_model *onnx_open(arena *memory, const char *path, weight_loading loading);

/* The bytes are copied. `name` stands for the file in messages. External data is refused. */
const onnx_model *onnx_open_memory(arena *memory, const void *bytes, size_t size_bytes,
                                   const char *name);

/* The same model, as options dim, onnx_limit and trace_import have it. */
const onnx_model *onnx_with_options(const onnx_model *whole, const options *settings,
                                    arena *memory);

/* The same model, whose import goes on past nodes that fail, and notes each in its record. The
 * results of such a node are stand-ins, so the function is good only for its operations. */
const onnx_model *onnx_leniently(const onnx_model *whole, arena *memory);

/* ---- What a model says of itself */

/* An axis is fixed (`length` is not negative) or dynamic (`length` is -1, and it has a name). */
typedef struct onnx_axis {
  int64_t length;
  const char *name; /* NULL if fixed; "?" for an output's axis that the file leaves unnamed */
  int size_number;  /* the size variable that an input's dynamic axis binds; else -1 */
} onnx_axis;

/* An input or output, as declared. What an output really is comes from importing. */
typedef struct onnx_port {
  const char *name;
  const char *type_name; /* "f32"; or, if Tenter lacks the type, "string", "map"... */
  tn_dtype dtype;        /* meaningless if Tenter lacks the type */
  int rank;              /* -1 if the file does not say */
  const onnx_axis *axes;
  bool is_sequence, is_optional; /* then the type is that of the items, and there is no shape */
  const narrow_type *narrow;     /* float8, int4 or the like, whose codes are held as u8; or NULL */
} onnx_port;
typedef LIST(onnx_port) onnx_ports;

typedef struct onnx_operator_use {
  const char *name; /* "MatMul"; outside the standard domain, "com.microsoft.Attention" */
  int count;
  bool is_supported;
} onnx_operator_use;

typedef LIST(const char *) onnx_names;

typedef struct onnx_description {
  const char *producer; /* "pytorch 2.5.0", or "" */
  int64_t opset;
  onnx_ports inputs; /* without the initialisers that old files list as inputs */
  onnx_ports outputs;
  /* The size variables, by size_number: one for each name among the inputs' axes, and one, named
   * like "pixels_2", for each dynamic axis that has no name. */
  onnx_names sizes;
  LIST(onnx_operator_use) operators; /* the most used first */
  int node_count;
  size_t weight_bytes;
  /* All that rules out importing: "operator StringSplit (2 nodes)", "type string (input \"text\")".
   */
  onnx_names unsupported;
} onnx_description;

const onnx_description *onnx_describe(const onnx_model *model);

/* Every file that was read, the model's own first, for cache keys. Empty for a model in memory. */
onnx_names onnx_files(const onnx_model *model);

/* ---- Importing */

/* The interval of each size variable, by size_number: [1, INT64_MAX], unless `dims` has an entry
 * for it (the last one counts). Raises TN_ERROR_ARGUMENT for a name that the model lacks. */
interval *onnx_size_bounds(const onnx_model *model, dim_ranges dims, arena *memory);

/* Builds the model in a new graph in `memory`, whose `sizes` are the description's. A size whose
 * interval is one number is that constant. Where symbolic sizes leave a choice open, the ordinary
 * case is taken and recorded in the graph's requirements; fixed sizes leave none. */
function onnx_import(const onnx_model *model, const interval *bounds, arena *memory);

/* Whether onnx_import fails only because the model is not one program: what it does, or the size of
 * something, depends on data. Such a model runs in stages; see src/flow. */
bool onnx_needs_stages(const onnx_model *model, const interval *bounds, arena *scratch);

#endif
