/* Programs for different sizes pack the same weights in the same way, and can share the result. */
#include "compile/stage.h"
#include "graph/copy.h"

/* By node id: a digest of all that the value is computed from. */
static digest *find_keys(const function *whole, arena *scratch) {
  digest *keys = NEW_ARRAY(scratch, digest, whole->graph->node_count);
  node_list order = function_order(whole, scratch);
  FOR_EACH (next, order) {
    int64_t words[MOST_PORTABLE_WORDS];
    int count = node_portable_signature(*next, words);
    digest key = digest_add((digest){0}, words, (size_t)count * sizeof *words);
    for (int i = 0; i < (*next)->input_count; i++) {
      key = digest_add(key, &keys[(*next)->inputs[i]->id], sizeof key);
    }
    keys[(*next)->id] = key;
  }
  return keys;
}

void borrow_prepared_values(compilation *built, prepared_source earlier) {
  graph *owner = built->set_up.graph;
  arena *scratch = arena_create_child(owner->memory);
  const digest *by_node = find_keys(&built->set_up, scratch);
  port_list outputs = built->set_up.outputs;
  digest *keys = NEW_ARRAY(owner->memory, digest, outputs.count);
  void **borrowed = NEW_ARRAY(owner->memory, void *, outputs.count);
  shape empty = {1, {graph_number(owner, 0)}};
  for (int n = 0; n < outputs.count; n++) {
    const node **value = &outputs.items[n].value;
    keys[n] = by_node[(*value)->id];
    borrowed[n] = earlier.find(earlier.state, keys[n]);
    if (borrowed[n]) *value = node_literal(owner, TN_U8, (scalar){0}, &empty);
  }
  built->prepared_keys = keys;
  built->package.borrowed = borrowed;
  arena_destroy(scratch);
}
