/* The schedule IR: which kernels, transfers, collectives, synchronisations and callbacks, in which
 * order and in which memory. Everything in it lives in the arena of the graph that it was made
 * from. */
#ifndef TENTER_SCHEDULE_SCHEDULE_H
#define TENTER_SCHEDULE_SCHEDULE_H

#include "base/options.h"
#include "base/sync.h"
#include "base/target.h"
#include "graph/function.h"
#include "schedule/destination.h"
#include "schedule/plan.h"

/* A value that a kernel loads or stores. */
typedef struct binding {
  const node *value;
  buffer *buffer;
  position at; /* of a write: the element for each point of the space, over the kernel's counters */
} binding;

/* A fused group of nodes. Its iteration space is the shape of its anchor's result; for a reduction,
 * of the anchor's operand; and with no anchor, of what it writes. */
typedef struct kernel kernel;
struct kernel {
  const node *anchor; /* may be NULL */
  position counters;  /* one for each axis of the space; see shape_counters */
  axis_set reduced;   /* the axes that its reductions, or its scan, run along */
  node_list nodes;    /* all that it computes, inputs first */
  node_list per_row;  /* the values that it broadcasts back along the reduced axes */
  LIST(binding) reads, writes;
  LIST(plan) plans;
  tn_dtype index_dtype;
  const node *companion; /* a part of attention that is made from the anchor's scores, or NULL */
  const kernel *twin; /* the first kernel that differs from it only in its buffers; maybe itself */
  struct tuning_site *tuning; /* what the tuner asks of its planner, or NULL; see tuning.h */
};

/* The two may be one buffer. */
typedef struct passage {
  buffer *from, *to;
} passage;

/* Collectives that travel together. They own their buffers from their start to their wait. */
typedef struct bucket {
  int number; /* in the order of their starts */
  collective how;
  LIST(passage) members;
} bucket;

typedef enum item_kind {
  ITEM_KERNEL,
  ITEM_TRANSFER,
  ITEM_SYNC,
  ITEM_CALLBACK,
  ITEM_START, /* of a bucket */
  ITEM_WAIT,  /* for one */
} item_kind;

typedef struct item item;
typedef LIST(item *) item_list;
struct item {
  item_kind kind;
  int id;                         /* its place in the schedule */
  item_list data_dependencies;    /* the writers of what it reads */
  item_list control_dependencies; /* what else must come first */
  union {
    kernel *kernel;
    passage transfer;
    const bucket *bucket;
    synchronisation sync;
    host_callback callback;
  };
};

/* Items are in an order that respects their dependencies. Those before first_body_item bring inputs
 * to the device, and those from end_body_item on take outputs back. */
typedef struct schedule {
  graph *graph;
  LIST(buffer *) buffers; /* the global ones */
  item_list items;
  int first_body_item, end_body_item;
  int first_effect_item; /* of a resident program: inputs are replaced from here on; else 0 */
} schedule;

typedef struct schedule_request {
  const target *machine;
  precision precision;
  bool is_set_up;                  /* its outputs are prepared values, not the caller's */
  const destination *destinations; /* one for each output, if the program is resident; else NULL */
  bool forbids_in_place;           /* every update goes through a temporary */
  bool forbids_winograd, forbids_fixed_point;
  struct tuning *tuning; /* may be NULL */
} schedule_request;

/* A graph pass: prepares convolutions of few channels for a CPU's vectors. */
void thicken_convolutions(function *whole, const schedule_request *request);

/* A graph pass: leaves quantised weights in memory as packed integers. */
void keep_quantised(function *whole, const schedule_request *request);

/* A graph pass: leaves half-precision weights and small integers for a CPU's products to widen. */
void narrow_operands(function *whole, const schedule_request *request);

/* A graph pass: decides which variable operand of a product supplies a CPU's vectors. */
void orient_products(function *whole, const schedule_request *request);

/* A graph pass: gives a GPU's convolutions as many channels as its copies take at a time. */
void widen_channels(function *whole, const schedule_request *request);

/* Graph passes for a GPU's large products: rows that are whole pieces, and tiles enough to go
 * round.
 */
void align_products(function *whole, const schedule_request *request);
void split_depth(function *whole, const schedule_request *request);
void split_keys(function *whole, const schedule_request *request);

/* The last graph pass: lays constant operands out as the plans will want them, and spells out in
 * simpler nodes what no plan covers. */
void prepare_heavy_nodes(function *whole, const schedule_request *request);

/* May add requirements to the graph. */
schedule *schedule_function(const function *whole, const schedule_request *request);

void schedule_print(text *out, const schedule *whole);

/* Raises TN_ERROR_INTERNAL for a read before its write, a missing dependency, a use outside a
 * lifetime, a read of what has been overwritten, or a kernel that lacks an operand. */
void schedule_verify(const schedule *whole);

/* ---- Kernels */

const binding *kernel_find_read(const kernel *in, const node *value);

/* The place of the write that overwrites what `read` reads, or -1. */
int kernel_find_overwrite(const kernel *in, const binding *read);

/* Whether it is a scatter that writes its updates straight into its operand. */
bool kernel_patches(const kernel *of);

/* Whether a user wrote it in the target's own language. */
bool kernel_is_source(const kernel *of);

/* The gathers and scatters in a kernel, in order. Each can fail a run. */
node_list kernel_gathers(const kernel *of, arena *memory);

/* An identifier that says what it does: "contract_add_max". */
const char *kernel_name(const kernel *of, arena *memory);

/* Calls `visit` on each buffer that an item touches. */
typedef void buffer_visitor(buffer *touched, bool is_written, void *state);
void item_visit_buffers(const item *of, buffer_visitor *visit, void *state);

#endif
