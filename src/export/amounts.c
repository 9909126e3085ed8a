#include "export/amounts.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "export/carry.h"
#include "runtime/memory_plan.h"

static const void **place_of(value_list *values, const expr *number) {
  return table_place(&values->by_expr, &number->id, sizeof number->id);
}

static amount add_variable(value_list *values, const char *meaning, int64_t most, bool is_late) {
  text_print(&values->code, "/* v[%d] is %s */\n", values->count,
             comment_string(values->memory, meaning));
  return (amount){values->count++, most, is_late};
}

amount amount_assigned(value_list *values, const char *meaning, int64_t most) {
  return add_variable(values, meaning, most, true);
}

static void add_size(value_list *values, const expr *size, bool is_late) {
  const void **known = place_of(values, size);
  if (*known) return;
  amount added = add_variable(values, size->name, size->bounds.max, is_late);
  *known = arena_copy(values->memory, &added, sizeof added);
}

value_list value_list_create(arena *memory, const export_source *source) {
  value_list values = {memory,
                       {memory, .indent = 1},
                       .by_expr = {.memory = memory},
                       .by_formula = {.memory = memory}};
  free_sizes sizes = find_free_sizes(memory, source);
  FOR_EACH (size, sizes) add_size(&values, size->variable, false);
  FOR_EACH (next, source->outline) {
    if (next->kind != OUTLINE_SET && next->kind != OUTLINE_READ) continue;
    add_size(&values, next->assign.size, true);
  }
  return values;
}

static amount define(value_list *values, const char *formula, int64_t most, bool is_late) {
  const void **known = table_place(&values->by_formula, formula, strlen(formula));
  if (!*known) {
    text_print(&values->code, "v[%d] = %s;\n", values->count, formula);
    *known = arena_copy(values->memory, &(amount){values->count++, most, is_late}, sizeof(amount));
  }
  return *(const amount *)*known;
}

static const char *number_string(const value_list *values, int64_t number) {
  return number == INT64_MIN ? "INT64_MIN" : format_string(values->memory, "%" PRId64, number);
}

static const char *operand_string(const value_list *values, amount of) {
  return of.value < 0 ? number_string(values, of.most)
                      : format_string(values->memory, "v[%d]", of.value);
}

const char *amount_string(const value_list *values, amount of) {
  return of.value < 0 ? number_string(values, of.most)
                      : format_string(values->memory, "V(%d)", of.value);
}

static const char *call(const value_list *values, const char *name, const char *a, const char *b) {
  return format_string(values->memory, "%s(%s, %s)", name, a, b);
}

/* ---- Expressions, as expr_evaluate has them */

static const char *spell(value_list *values, const expr *number) {
  return expr_is_constant(number) ? number_string(values, number->constant)
                                  : operand_string(values, amount_of(values, number));
}

static const char *spell_sum(value_list *values, const expr *sum) {
  const char *total = sum->constant ? number_string(values, sum->constant) : NULL;
  for (const term *next = sum->terms; next < sum->terms + sum->term_count; next++) {
    const char *part = spell(values, next->factor);
    if (next->coefficient != 1) {
      part = call(values, "times", part, number_string(values, next->coefficient));
    }
    total = total ? call(values, "plus", total, part) : part;
  }
  return total;
}

static const char *formula_of(value_list *values, const expr *number) {
  const char *left = number->left ? spell(values, number->left) : NULL;
  const char *right = number->right ? spell(values, number->right) : NULL;
  bool divides = number->kind == EXPR_DIV || number->kind == EXPR_MOD;
  if (divides && right && !expr_is_constant(number->right))
    right = call(values, "larger", right, "1");
  switch (number->kind) {
    case EXPR_CONSTANT: return number_string(values, number->constant);
    case EXPR_DIV: return call(values, "floor_divide", left, right);
    case EXPR_MOD: return call(values, "floor_modulo", left, right);
    case EXPR_MIN: return call(values, "smaller", left, right);
    case EXPR_MAX: return call(values, "larger", left, right);
    case EXPR_PRODUCT: return call(values, "times", left, right);
    case EXPR_SUM: return spell_sum(values, number);
    case EXPR_VARIABLE: break;
  }
  raise_error(TN_ERROR_UNSUPPORTED,
              "the size %s is not the length of an input's axis, so an export cannot know it",
              quoted_string(values->memory, number->name));
}

static bool is_late(value_list *values, const expr *part) {
  return part && !expr_is_constant(part) && amount_of(values, part).is_late;
}

amount amount_of(value_list *values, const expr *number) {
  if (expr_is_constant(number) && number->constant >= 0) return fixed_amount(number->constant);
  const void **known = place_of(values, number);
  if (!*known) {
    bool has_late = is_late(values, number->left) || is_late(values, number->right);
    for (int n = 0; n < number->term_count; n++)
      has_late |= is_late(values, number->terms[n].factor);
    amount made = define(values, formula_of(values, number), number->bounds.max, has_late);
    *known = arena_copy(values->memory, &made, sizeof made);
  }
  return *(const amount *)*known;
}

/* ---- Memory. An export cannot search for a plan at each run, as the JIT does. So the JIT's plan
 * for one choice of sizes gives an order, and each buffer then rests on the earlier ones that it
 * meets in its life. That is sound for all sizes, and for those it is no larger. */

static amount combine(value_list *values, const char *name, amount a, amount b, int64_t most) {
  if (a.value < 0 && b.value < 0) return fixed_amount(most);
  return define(values, call(values, name, operand_string(values, a), operand_string(values, b)),
                most, a.is_late || b.is_late);
}

amount amount_plus(value_list *values, amount start, amount more) {
  if (more.value < 0 && more.most == 0) return start;
  return combine(values, "plus", start, more, saturating_add(start.most, more.most));
}

amount amount_after(value_list *values, amount offset, amount size) {
  return combine(values, "after", offset, size, offset_after(offset.most, size.most));
}

amount amount_higher(value_list *values, amount a, amount b) {
  if (a.most == 0 || (a.value >= 0 && a.value == b.value)) return b;
  return b.most == 0 ? a : combine(values, "larger", a, b, larger(a.most, b.most));
}

static int lowest_first(const void *left, const void *right) {
  const placement *a = *(placement *const *)left, *b = *(placement *const *)right;
  return a->offset != b->offset ? (a->offset > b->offset) - (a->offset < b->offset)
                                : (a > b) - (a < b);
}

static int64_t sample_bytes(const expr *size_bytes) {
  enum { PLAUSIBLE_BITS = 40 };
  int64_t most = size_bytes->bounds.max, plausible = INT64_C(1) << PLAUSIBLE_BITS;
  return clamp(most < plausible ? most : expr_estimate(size_bytes), 1, plausible);
}

/* The highest of the ends that are on top at some step of the buffer's life. */
static amount highest_top(value_list *values, const amount *const *tops, int first, int last) {
  amount highest = fixed_amount(0);
  for (int at = first; at <= last; at++) {
    if (tops[at] && (at == first || tops[at] != tops[at - 1])) {
      highest = amount_higher(values, highest, *tops[at]);
    }
  }
  return highest;
}

amount place_buffers(value_list *values, lifetime *buffers, int count) {
  arena *memory = values->memory;
  placement *sample = NEW_ARRAY(memory, placement, count);
  LIST(placement *) order = {0};
  int last_step = 0;
  for (int n = 0; n < count; n++) {
    if (!buffers[n].size_bytes) continue;
    sample[n] = (placement){sample_bytes(buffers[n].size_bytes), buffers[n].first_step,
                            buffers[n].last_step, 0};
    last_step = (int)larger(last_step, buffers[n].last_step);
    PUSH(memory, order, &sample[n]);
  }
  plan_memory(memory, sample, count);
  if (order.count) qsort(order.items, (size_t)order.count, sizeof *order.items, lowest_first);

  const amount **tops = NEW_ARRAY(memory, const amount *, last_step + 1);
  FOR_EACH (next, order) {
    lifetime *placed = &buffers[*next - sample];
    placed->offset = highest_top(values, tops, placed->first_step, placed->last_step);
    amount *end = NEW(memory, amount);
    *end = amount_after(values, placed->offset, amount_of(values, placed->size_bytes));
    for (int at = placed->first_step; at <= placed->last_step; at++) tops[at] = end;
  }
  return highest_top(values, tops, 0, last_step);
}
