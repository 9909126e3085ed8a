/* The fusions that a schedule took and refused. Each is one value on its way from one operation to
 * another: taken if it stays in registers, and refused if it goes through memory. What it is worth
 * is a store and a load of the value, and a launch. */
#include <stdlib.h>

#include "graph/origin.h"
#include "inspect/studies.h"

typedef struct fusion_edge {
  const node *value, *user;
  int writer, reader; /* items */
  const char *reason;
  double bytes;
} fusion_edge;

typedef struct fusion_survey {
  const inspection *job;
  int *writers; /* by node id: the item that stores it, plus 1 */
  int *readers; /* likewise: how many kernels load it */
  LIST(fusion_edge) edges;
} fusion_survey;

static const node *beneath_own_views(const kernel *in, const node *x) {
  while (node_class(x) == CLASS_VIEW && !kernel_find_read(in, x)) x = x->inputs[0];
  return x;
}

static const char *why_taken(const kernel *in, const node *value) {
  if (!in->anchor) return "one elementwise loop";
  if (value->id < in->anchor->id) return "cheaper to compute where it is read than to store";
  return in->anchor->op == OP_REDUCE ? "on the rows of a reduction"
                                     : "applied to results as they are made";
}

static const char *why_refused(const fusion_survey *of, const kernel *reader,
                               const fusion_edge *edge) {
  const kernel *writer = of->job->built->main_plan->items.items[edge->writer]->kernel;
  const node *value = edge->value;
  if (value->op == OP_BARRIER) return "stored on purpose: a change of layout, or a low opt";
  if (value->op == OP_CONCAT) return "a concatenation that is written in pieces";
  if (node_is_product(edge->user))
    return "an operand of a product, which reads each element many times";
  if (writer->anchor && reader->anchor) return "each side needs loops of its own";
  if (of->readers[value->id] > 1) return "read by several kernels, and cheaper to store";
  if (writer->anchor) return "read in another order than it is made";
  return "dearer to compute again for each read, or past the size of a kernel";
}

/* Only values that pass between two of the user's operations count as fused. */
static void find_edges(fusion_survey *of, const step *launch) {
  const inspection *job = of->job;
  const kernel *in = launched_kernel(job, launch);
  table seen = {.memory = job->memory};
  FOR_EACH (user, in->nodes) {
    for (int i = 0; i < (*user)->input_count && node_class(*user) != CLASS_VIEW; i++) {
      const node *value = beneath_own_views(in, (*user)->inputs[i]);
      const node *maker = value->op == OP_CAST && !kernel_find_read(in, value) ? NULL : value;
      int writer = of->writers[value->id] - 1;
      bool is_loaded = writer >= 0 && writer != launch->item;
      bool is_fused = maker && value->input_count > 0 && !is_loaded &&
                      origin_first(node_origin(value)) != origin_first(node_origin(*user));
      const void **place = table_place(&seen, &value->id, sizeof value->id);
      if (*place || (!is_loaded && !is_fused)) continue;
      *place = value;
      fusion_edge edge = {value, *user, is_loaded ? writer : launch->item, launch->item,
                          .bytes = node_bytes_at(value, job->of->sizes)};
      if (writer < 0 || (is_loaded && of->readers[value->id] == 1)) edge.bytes *= 2;
      edge.reason = is_loaded ? why_refused(of, in, &edge) : why_taken(in, value);
      PUSH(job->memory, of->edges, edge);
    }
  }
}

static int largest_first(const void *a, const void *b) {
  const fusion_edge *left = a, *right = b;
  if (left->bytes != right->bytes) return left->bytes > right->bytes ? -1 : 1;
  return left->reader != right->reader ? left->reader - right->reader
                                       : left->value->id - right->value->id;
}

static const char *name_of(const node *x) {
  const origin *first = origin_first(node_origin(x));
  return first ? first->name : node_name(x);
}

void study_fusions(const inspection *job, const roofline *limits) {
  static const column columns[] = {
      {"decision", .title = "decision"},   {"benefit_us", "worth us", .format = "%.1f"},
      {"bytes_saved", "MB", "%.3f", 1e-6}, {"from_item", "from", .format = "%.0f"},
      {"to_item", "to", .format = "%.0f"}, {"producer", .title = "producer"},
      {"consumer", .title = "consumer"},   {"reason", .title = "reason"},
  };
  tn_report *report = job->report;
  int node_count = job->of->main.graph->node_count;
  fusion_survey of = {job, NEW_ARRAY(job->memory, int, node_count),
                      .readers = NEW_ARRAY(job->memory, int, node_count)};
  FOR_EACH (launch, job->launches) {
    const kernel *in = launched_kernel(job, *launch);
    FOR_EACH (write, in->writes)
      of.writers[write->buffer->alias_group->held->id] = (*launch)->item + 1;
    FOR_EACH (read, in->reads) of.readers[read->value->id]++;
  }
  FOR_EACH (launch, job->launches) find_edges(&of, *launch);
  if (of.edges.count)
    qsort(of.edges.items, (size_t)of.edges.count, sizeof(fusion_edge), largest_first);
  report->fusions = SHEET(report->memory, "fusions", columns);
  int taken = 0;
  double saved_bytes = 0;
  FOR_EACH (edge, of.edges) {
    bool is_taken = edge->writer == edge->reader;
    double seconds = edge->bytes / limits->bytes_per_second + launch_seconds(&limits->machine);
    sheet_add_row(
        &report->fusions,
        (cell[]){TEXT(is_taken ? "taken" : "refused"), NUMBER(1e6 * seconds), NUMBER(edge->bytes),
                 NUMBER(edge->writer), NUMBER(edge->reader), TEXT(name_of(edge->value)),
                 TEXT(name_of(edge->user)), TEXT(edge->reason)});
    taken += is_taken;
    saved_bytes += is_taken ? edge->bytes : 0;
  }
  text_print(&report->analysis, "fusions         %d taken, which save %s of traffic; %d refused\n",
             taken, size_string(job->memory, saved_bytes < 1e18 ? (int64_t)saved_bytes : INT64_MAX),
             of.edges.count - taken);
}
