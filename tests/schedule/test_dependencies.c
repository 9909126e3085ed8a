/* The order and the critical path of items, whatever order they are given in. */
#include "schedule/dependencies.h"
#include "support/harness.h"

/* 3 -> 1 -> 0 and 3 -> 2 -> 0, with one edge twice. */
static item_list diamond(arena *memory) {
  item_list items = {0};
  for (int id = 0; id < 4; id++)
    PUSH(memory, items, arena_copy(memory, &(item){.id = id}, sizeof(item)));
  for (int middle = 1; middle <= 2; middle++) {
    PUSH(memory, items.items[middle]->data_dependencies, items.items[3]);
    PUSH(memory, items.items[0]->data_dependencies, items.items[middle]);
  }
  PUSH(memory, items.items[0]->control_dependencies, items.items[1]);
  return items;
}

static void assert_ids(item_list items, int count, const int *ids) {
  assert_int_equal(items.count, count);
  for (int i = 0; i < items.count && i < count; i++) assert_int_equal(items.items[i]->id, ids[i]);
}

static void items_follow_what_they_need(arena *memory) {
  item_graph graph = find_dependencies(diamond(memory), memory);
  assert_ids(graph.order, 4, (int[]){3, 1, 2, 0});
  assert_ids(graph.needs[0], 2, (int[]){1, 2});
  assert_ids(graph.dependents[1], 1, (int[]){0});
}

static void the_critical_path_takes_the_slower_branch(arena *memory) {
  item_graph graph = find_dependencies(diamond(memory), memory);
  assert_ids(find_critical_path(&graph, (double[]){1, 5, 2, 1}, memory), 3, (int[]){3, 1, 0});
  assert_ids(find_critical_path(&graph, (double[]){1, 2, 5, 1}, memory), 3, (int[]){3, 2, 0});
}

static void order_a_cycle(void *memory) {
  item_list items = diamond(memory);
  PUSH(memory, items.items[3]->control_dependencies, items.items[0]);
  find_dependencies(items, memory);
}

static void a_cycle_is_an_error(arena *memory) {
  assert_raises(order_a_cycle, memory, TN_ERROR_INTERNAL, "cycle");
}

TEST_MAIN(TEST(items_follow_what_they_need), TEST(the_critical_path_takes_the_slower_branch),
          TEST(a_cycle_is_an_error))
