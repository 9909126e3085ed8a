/* The graph in Graphviz's language, with a box around the nodes of each kernel. */
#include <string.h>

#include "compile/stage.h"
#include "formats/replace.h"
#include "graph/origin.h"
#include "runtime/host.h"

typedef struct picture {
  text out;
  bool is_pruned;
  bool *is_placed;    /* by node id */
  node_list *sources; /* likewise: the drawn nodes that stand for it */
} picture;

static bool is_drawn(const picture *page, const node *x) {
  bool computes = x->input_count > 0 && node_class(x) != CLASS_VIEW && x->op != OP_BARRIER;
  return !page->is_pruned || computes || x->op == OP_INPUT;
}

/* Graphviz gives meanings to backslashes and to entities. */
static void write_label_line(text *out, const char *line) {
  for (const char *at = printable_string(out->memory, line); *at; at++) {
    const char *escape = *at == '&' ? "&amp;" : *at == '"' ? "\\\"" : *at == '\\' ? "\\\\" : NULL;
    text_append(out, escape ? escape : (char[]){*at, '\0'});
  }
  text_append(out, "\\n");
}

static void write_node(picture *page, const node *x) {
  if (page->is_placed[x->id] || !is_drawn(page, x)) return;
  page->is_placed[x->id] = true;
  text type = {.memory = page->out.memory};
  text_print(&type, "%s %s", node_name(x), tn_dtype_name(x->dtype));
  shape_print(&type, x->shape);
  text_print(&page->out, "n%d [label=\"", x->id);
  const origin *first = origin_first(node_origin(x));
  if (first && x->input_count > 0) write_label_line(&page->out, first->name);
  write_label_line(&page->out, text_string(&type));
  text_print(&page->out, "\"%s];\n", node_class(x) == CLASS_ANCHOR ? ", fillcolor=lightblue" : "");
}

/* A node that is left out has at most one input, and hands its edge on. */
static void write_edges(picture *page, const node *x) {
  arena *memory = page->out.memory;
  if (!is_drawn(page, x)) {
    if (x->input_count > 0) page->sources[x->id] = page->sources[x->inputs[0]->id];
    return;
  }
  PUSH(memory, page->sources[x->id], x);
  for (int i = 0; i < x->input_count; i++) {
    FOR_EACH (from, page->sources[x->inputs[i]->id]) {
      text_print(&page->out, "n%d -> n%d;\n", (*from)->id, x->id);
    }
  }
}

static const char *draw(const compilation *built, bool is_pruned, arena *memory) {
  int count = built->main.graph->node_count;
  picture page = {{.memory = memory},
                  is_pruned,
                  NEW_ARRAY(memory, bool, count),
                  NEW_ARRAY(memory, node_list, count)};
  text_append(&page.out, "digraph tenter {\n");
  page.out.indent++;
  text_append(&page.out, "node [shape=box, style=\"rounded,filled\", fillcolor=white];\n");
  FOR_EACH (next, built->main_plan->items) {
    if ((*next)->kind != ITEM_KERNEL) continue;
    text_print(&page.out, "subgraph cluster_%d {\n", (*next)->id);
    page.out.indent++;
    text_print(&page.out, "label=\"#%d %s\";\n", (*next)->id, kernel_name((*next)->kernel, memory));
    FOR_EACH (x, (*next)->kernel->nodes) write_node(&page, *x);
    page.out.indent--;
    text_append(&page.out, "}\n");
  }
  node_list order = function_order(&built->main, memory);
  FOR_EACH (x, order) write_node(&page, *x);
  FOR_EACH (x, order) write_edges(&page, *x);
  page.out.indent--;
  text_append(&page.out, "}\n");
  return text_string(&page.out);
}

void save_picture(const options *settings, const compilation *built) {
  arena *scratch = arena_create_child(built->main.graph->memory);
  const char *stem = settings->graph_path;
  int length = (int)strlen(stem);
  const char *suffix = length > 4 ? stem + length - 4 : "";
  if (!strcmp(suffix, ".dot") || !strcmp(suffix, ".svg")) length -= 4;
  const char *folder = *stem == '/' ? "" : "./"; /* so that no name reads as a flag */
  const char *source = format_string(scratch, "%s%.*s.dot", folder, length, stem);
  const char *image = format_string(scratch, "%s%.*s.svg", folder, length, stem);
  const char *drawing = draw(built, settings->prune_graph, scratch);
  replace_file(scratch, source, &(file_piece){drawing, strlen(drawing)}, 1);
  bool is_rendered =
      run_program(scratch, (const char *[]){"dot", "-Tsvg", "-o", image, source, NULL});
  log_line(settings->log, TN_LOG_INFO, "the graph is in %s%s", is_rendered ? image : source,
           is_rendered ? "" : "; with Graphviz's dot installed, it is drawn too");
  arena_destroy(scratch);
}
