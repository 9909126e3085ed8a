/* How much arithmetic and memory traffic an item stands for, whatever the machine. */
#ifndef TENTER_SCHEDULE_WORKLOAD_H
#define TENTER_SCHEDULE_WORKLOAD_H

#include "schedule/schedule.h"

/* Each element that is needed counts once, however often a plan reads or computes it. */
typedef struct workload {
  double flops;             /* all arithmetic; a multiply-add is two, and exp one */
  double product_flops;     /* the part that lies in products of matrices */
  double simple_operations; /* the rest, with exp and its like at their true cost */
  double bytes_read, bytes_written;
} workload;

workload item_workload(const item *of, const int64_t *sizes, arena *scratch);

double node_bytes_at(const node *of, const int64_t *sizes);

#endif
