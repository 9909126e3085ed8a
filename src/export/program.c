/* An edition as the tables of carried/tables.h: its outline, and then its main function. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "export/carry.h"
#include "export/printer.h"
#include "graph/origin.h"
#include "runtime/memory_plan.h"

/* A cell whose size depends on data gets room for the largest, unless that is more than this. */
enum { MOST_IDLE_BYTES = 16 << 20 };

free_sizes find_free_sizes(arena *memory, const export_source *source) {
  free_sizes found = {0};
  bool *is_found = NEW_ARRAY(memory, bool, source->main.graph->sizes.count);
  for (int input = 0; input < input_count_of(source); input++) {
    const node *given = source->main.inputs.items[input].value;
    for (int axis = 0; axis < node_rank(given); axis++) {
      const expr *length = node_dim(given, axis);
      if (length->kind != EXPR_VARIABLE || is_found[length->size_number]) continue;
      is_found[length->size_number] = true;
      PUSH(memory, found, (free_size){length, input, axis});
    }
  }
  return found;
}

const char *spell_amount(table_printer *to, const expr *number) {
  return amount_string(&to->values, amount_of(&to->values, number));
}

const char *spell_operand(table_printer *to, const char *region, amount offset) {
  return format_string(to->memory, "%s(%s)", region, amount_string(&to->values, offset));
}

void add_table_step(table_printer *to, const char *format, ...) {
  va_list items, again;
  va_start(items, format);
  va_copy(again, items);
  size_t size_bytes = (size_t)vsnprintf(NULL, 0, format, items) + 1;
  char *line = NEW_ARRAY(to->memory, char, size_bytes);
  vsnprintf(line, size_bytes, format, again);
  va_end(again);
  va_end(items);
  PUSH(to->memory, to->steps, line);
}

/* ---- Memory */

static void place_cell(table_printer *to, location *place, const node *cell) {
  amount size = amount_of(&to->values, bytes_of_node(cell));
  *place = (location){"ARENA", to->fixed_bytes, size.is_late && size.most > MOST_IDLE_BYTES};
  if (place->grows) {
    place->offset = amount_assigned(&to->values, "the offset of a cell", INT64_MAX);
    amount_assigned(&to->values, "its room", INT64_MAX);
    to->most_late_bytes = INT64_MAX;
  } else {
    to->fixed_bytes =
        amount_after(&to->values, to->fixed_bytes, size.is_late ? fixed_amount(size.most) : size);
  }
}

static void place_cells(table_printer *to) {
  const bundle *whole = to->whole;
  const function *main = &to->of->source.main;
  int64_t fault_bytes = 0;
  FOR_EACH (part, to->of->segments) {
    int count = part->compiled->package.main.fault_sites.count;
    fault_bytes = larger(fault_bytes, count * (int64_t)FAULT_RECORD_BYTES);
  }
  to->fault_offset = fixed_amount(0);
  to->fixed_bytes =
      fixed_amount(offset_after(0, whole->uses_gpu ? fault_bytes : to->of->shared_bytes));
  to->locations = NEW_ARRAY(to->memory, location, main->inputs.count + main->outputs.count);
  location *next = to->locations;
  for (int n = 0; n < whole->inputs.count; n++)
    *next++ = (location){"INPUT", fixed_amount(n), false};
  for (int n = 0; n < whole->variables.count; n++) {
    *next++ = (location){"VARIABLES", fixed_amount(whole->variable_offsets[n]), false};
  }
  for (int n = (int)(next - to->locations); n < main->inputs.count; n++) {
    place_cell(to, next++, main->inputs.items[n].value);
  }
  for (int n = 0; n < whole->outputs.count; n++)
    place_cell(to, next++, main->outputs.items[n].value);
}

void make_room_in(table_printer *to, int number, const expr *size_bytes) {
  const location *place = &to->locations[number];
  if (!place->grows) return;
  add_table_step(to, "GROW, .code = %d, .count = %s", place->offset.value,
                 spell_amount(to, size_bytes));
}

/* ---- The outline */

static const char *within_cell(table_printer *to, const node *cell, const expr *offset) {
  const location *place = &to->locations[cell->as.number];
  amount within = amount_of(&to->values, offset);
  return spell_operand(to, place->region, amount_plus(&to->values, place->offset, within));
}

static void add_requirements(table_printer *to, requirement_list requirements) {
  FOR_EACH (required, requirements) {
    if (!required->condition) continue;
    text meaning = {.memory = to->memory};
    expr_print_condition(&meaning, required->condition, NULL, NULL);
    if (required->origin) {
      text_print(&meaning, " for %s", origin_string(required->origin, to->memory));
    }
    add_table_step(to, "REQUIRE, %s, .guard = %s",
                   literal_string(to->memory, text_string(&meaning)),
                   spell_amount(to, required->condition));
  }
}

static void add_move(table_printer *to, const outline_step *step) {
  make_room_in(to, step->move.to->as.number, expr_add(step->move.to_offset, step->move.size_bytes));
  const char *size_bytes = spell_amount(to, step->move.size_bytes);
  const char *from = within_cell(to, step->move.from, step->move.from_offset);
  add_table_step(to, "MOVE, .count = %s, WITH(%s, %s)", size_bytes,
                 within_cell(to, step->move.to, step->move.to_offset), from);
}

/* A jump is left without its target. */
static void add_outline_step(table_printer *to, const outline_step *step, const segment **parts) {
  switch (step->kind) {
    case OUTLINE_RUN:
      add_requirements(to, step->run.requirements);
      if (step->run.part.outputs.count > 0) add_segment(to, (*parts)++);
      break;
    case OUTLINE_SET:
      add_table_step(to, "SET, .code = %d, WITH(NUMBER(%s))",
                     amount_of(&to->values, step->assign.size).value,
                     spell_amount(to, step->assign.value));
      break;
    case OUTLINE_READ:
      add_table_step(to, "SET, .code = %d, WITH(%s)",
                     amount_of(&to->values, step->assign.size).value,
                     within_cell(to, step->assign.cell, step->assign.value));
      break;
    case OUTLINE_MOVE: add_move(to, step); break;
    case OUTLINE_JUMP:
      add_table_step(to, "JUMP, .guard = %s",
                     step->jump.condition ? spell_amount(to, step->jump.condition) : "0");
      break;
  }
}

static void add_all_steps(table_printer *to) {
  const export_source *source = &to->of->source;
  const segment *parts = to->of->segments.items;
  int count = source->outline.count;
  int *places = NEW_ARRAY(to->memory, int, count + 1);
  for (int n = 0; n < count; n++) {
    add_outline_step(to, &source->outline.items[n], &parts);
    places[n + 1] = to->steps.count;
  }
  add_requirements(to, source->main.graph->requirements);
  add_segment(to, parts);
  for (int n = 0; n < count; n++) {
    const outline_step *step = &source->outline.items[n];
    if (step->kind != OUTLINE_JUMP) continue;
    const char **line = &to->steps.items[places[n]];
    *line = format_string(to->memory, "%s, .code = %d", *line, places[step->jump.target]);
  }
}

/* ---- Tables */

static void print_lengths(text *out, table_printer *to, const port *ports, int count) {
  for (const port *next = ports; next < ports + count; next++) {
    for (int axis = 0; axis < node_rank(next->value); axis++) {
      text_print(out, "%s, ", spell_amount(to, node_dim(next->value, axis)));
    }
  }
}

static void print_tables(text *out, table_printer *to) {
  const function *main = &to->of->source.main;
  int number = to->of->number;
  text_print(out, "static const fault_site FAULT_SITES_%d[] = {\n%s    {0, NULL},\n};\n\n", number,
             text_string(&to->fault_sites));
  text_print(out, "static const amount LENGTHS_%d[] = {", number);
  print_lengths(out, to, main->inputs.items, to->whole->inputs.count);
  print_lengths(out, to, main->outputs.items, to->whole->outputs.count);
  text_print(out, "0};\nstatic const amount OUTPUT_OFFSETS_%d[] = {", number);
  for (int n = 0; n < to->whole->outputs.count; n++) {
    text_print(out, "%s, ",
               amount_string(&to->values, to->locations[main->inputs.count + n].offset));
  }
  text_print(out, "0};\n\nstatic const step STEPS_%d[] = {\n", number);
  for (int n = 0; n < to->steps.count; n++) {
    if (to->of->source.outline.count > 0) text_print(out, "    /* %d */\n", n);
    text_print(out, "    {%s},\n", to->steps.items[n]);
  }
  text_append(out, "};\n");
}

/* On a GPU, only the cells that grow can make the arena larger. */
static const char *print_summary(table_printer *to) {
  value_list *values = &to->values;
  edition *of = to->of;
  bool uses_gpu = to->whole->uses_gpu;
  amount usual = to->fixed_bytes;
  if (!uses_gpu) usual = amount_after(values, usual, to->early_work_bytes);
  int64_t late_bytes = uses_gpu && to->most_late_bytes < INT64_MAX ? 0 : to->most_late_bytes;
  of->most_arena_bytes = larger(usual.most, offset_after(to->fixed_bytes.most, late_bytes));
  if (of->most_arena_bytes >= ABSURD_BYTES) of->most_arena_bytes = INT64_MAX;

  int n = of->number;
  text out = {.memory = to->memory, .indent = 2};
  text_print(&out, "{\"%s\", compute_values_%d, FAULT_SITES_%d, LENGTHS_%d, OUTPUT_OFFSETS_%d,\n",
             of->machine.architecture, n, n, n, n);
  text_print(&out, " .steps = STEPS_%d, .step_count = %d, .shared_bytes = %" PRId64 ",\n", n,
             of->step_count, of->shared_bytes);
  text_print(&out, " .fixed_bytes = %s, .usual_bytes = %s, .late_bytes = %" PRId64,
             amount_string(values, to->fixed_bytes), amount_string(values, usual),
             smaller(late_bytes, ABSURD_BYTES));
  if (uses_gpu) text_print(&out, ", .modules = MODULES_%d", n);
  text_append(&out, "},\n");
  return text_string(&out);
}

void print_program(const bundle *whole, edition *of) {
  arena *memory = whole->memory;
  table_printer to = {whole,
                      of,
                      memory,
                      value_list_create(memory, &of->source),
                      .fault_sites = {.memory = memory},
                      .early_work_bytes = fixed_amount(0)};
  of->most_operands = 2;
  place_cells(&to);
  add_all_steps(&to);
  of->step_count = to.steps.count;
  text tables = {.memory = memory};
  print_tables(&tables, &to);
  of->summary = print_summary(&to);
  of->value_count = to.values.count;
  of->tables = format_string(memory,
                             "\n/* ---- The program for %s */\n\n"
                             "static void compute_values_%d(int64_t *v) {\n%s  (void)v;\n}\n\n%s",
                             of->machine.architecture, of->number, text_string(&to.values.code),
                             text_string(&tables));
}
