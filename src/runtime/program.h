/* The host program: what a schedule becomes, and all that the runtime knows of a model.
 * It is plain data over symbolic sizes. Its steps run in order. */
#ifndef TENTER_RUNTIME_PROGRAM_H
#define TENTER_RUNTIME_PROGRAM_H

#include "base/collective.h"
#include "base/shape.h"
#include "base/sync.h"

typedef enum slot_kind {
  SLOT_INPUT,     /* host memory, the caller's: input `number` */
  SLOT_OUTPUT,    /* host memory, the execution's: output `number` */
  SLOT_RESIDENT,  /* device memory, the caller's: what it passes as input `number` */
  SLOT_WEIGHT,    /* host memory at `bytes` */
  SLOT_PREPARED,  /* device memory that set-up writes and every run reads: value `number` */
  SLOT_TEMPORARY, /* device memory in the execution's arena, from first_step to last_step */
  SLOT_FAULTS,    /* device memory: the fault records from `number` on */
} slot_kind;

/* Memory that the runtime provides starts on such a boundary. Inputs and weights may not. */
enum { SLOT_ALIGNMENT = 128 };

/* Kernels name host memory only where the target shares it. */
typedef struct slot {
  slot_kind kind;
  int number;
  const void *bytes;
  const expr *size_bytes;
  int first_step, last_step; /* inclusive */
} slot;

/* A place where a kernel checks a loaded index. Its record is two int64_t, zero when a run starts:
 * a flag that the kernel sets, and the index that was out of range. */
typedef struct fault_site {
  const char *where; /* the user's operation */
  const expr *limit; /* the length of the axis */
} fault_site;

typedef struct entry_point {
  int unit; /* the source file that holds it */
  const char *name;
} entry_point;

/* A kernel's arguments are 8 bytes each: the addresses of its slots, then its sizes.
 *
 * CPU:  void name(const argument *arguments, int64_t block, void *shared)
 *       is called once for each block, on any thread and in any order. `shared` is that thread's
 *       scratch memory, on a SLOT_ALIGNMENT boundary.
 * CUDA: each argument is a parameter, but that the last sizes make `map_count` tensor maps; see
 *       cuda_gather_parameters. The grid and the block have one dimension, and the shared memory is
 *       dynamic. */
typedef struct launch {
  int entry_point;
  LIST(int) slots;
  expr_list sizes;
  const expr *blocks; /* nothing is launched if there are none */
  int threads;
  int64_t shared_bytes;
  launch_order order;
  int map_count;
  int read_count; /* so many of the first slots are only read */
} launch;

/* Copies the bytes of `from`, in any direction between host and device. */
typedef struct transfer {
  int from, to;
} transfer;

/* Collectives that travel together, in device memory. An all-reduce's two slots may be one. */
typedef struct exchange_member {
  transfer slots;
  const shape *dims; /* of what this rank gives */
} exchange_member;

typedef struct exchange {
  int number; /* in the order of their starts, which is that of their waits */
  collective how;
  tn_dtype dtype;
  LIST(exchange_member) members;
} exchange;

typedef enum step_kind {
  STEP_LAUNCH,
  STEP_TRANSFER,
  STEP_SYNC,
  STEP_CALLBACK,
  STEP_START, /* an exchange, which goes on beside the steps that follow */
  STEP_WAIT,  /* for one; always before first_effect_step */
} step_kind;

typedef struct step {
  step_kind kind;
  const expr *guard; /* the step is skipped unless this condition holds */
  union {
    launch launch;
    transfer transfer;
    synchronisation sync;
    host_callback callback;
    const exchange *exchange;
  };
  int item; /* the place in the schedule that it came from */
} step;

/* Sees each launch when it is done; see runtime.h. It may raise, which ends the run. */
typedef struct watched_launch watched_launch;
typedef struct launch_watcher {
  void (*after)(void *user, const watched_launch *done);
  void *user;
} launch_watcher;

/* The steps before first_body_step bring inputs to the device, and those from end_body_step on
 * take outputs back. The body between them can be repeated, unless it replaces resident inputs. */
typedef struct program {
  LIST(slot) slots;
  LIST(step) steps;
  LIST(fault_site) fault_sites;
  int first_body_step, end_body_step;
  int first_effect_step;  /* unless 0: the steps from here on are left out after a fault */
  launch_watcher watcher; /* if it has one, the steps run one at a time */
} program;

/* Everything that one compilation hands to the runtime. */
typedef struct package {
  int size_count, input_count, output_count, prepared_count;
  LIST(const char *) sources; /* the units; each is compiled by itself */
  LIST(entry_point) entry_points;
  program set_up; /* run once; it uses no sizes, inputs or outputs */
  program main;
  void *const *borrowed; /* NULL, or by number: prepared values that are there already */
} package;

#endif
