/* Expressions as text, which people and C-family compilers both read. */
#include <inttypes.h>

#include "base/polynomial.h"

typedef struct printer {
  text *out;
  expr_namer *namer;
  void *state;
} printer;

static void print(const printer *to, const expr *a);

static bool is_call(const expr *a) {
  bool divides = a->kind == EXPR_DIV || a->kind == EXPR_MOD;
  return a->kind == EXPR_MIN || a->kind == EXPR_MAX || (divides && a->left->bounds.min < 0);
}

static void print_operand(const printer *to, const expr *a) {
  bool bare = a->kind == EXPR_CONSTANT || a->kind == EXPR_VARIABLE || is_call(a);
  if (!bare) text_append(to->out, "(");
  print(to, a);
  if (!bare) text_append(to->out, ")");
}

static void print_factor(const printer *to, const expr *factor) {
  print_operand(to, factor_first(factor));
  if (!factor_rest(factor)) return;
  text_append(to->out, "*");
  print_factor(to, factor_rest(factor));
}

static void print_term(const printer *to, term part, bool first) {
  uint64_t size = part.coefficient < 0 ? -(uint64_t)part.coefficient : (uint64_t)part.coefficient;
  if (part.coefficient < 0 || !first) {
    text_append(to->out, first ? "-" : part.coefficient < 0 ? " - " : " + ");
  }
  if (part.factor) print_factor(to, part.factor);
  if (!part.factor || size != 1) text_print(to->out, "%s%" PRIu64, part.factor ? "*" : "", size);
}

/* Prints the terms whose sign is `sign`, made positive; or all of them, if `sign` is 0. */
static void print_terms(const printer *to, const polynomial *sum, int sign) {
  bool first = true;
  for (int i = 0; i <= sum->count; i++) {
    term part = i < sum->count ? sum->terms[i] : (term){sum->constant, NULL};
    if (part.coefficient == 0 || (sign && (part.coefficient < 0) != (sign < 0))) continue;
    if (sign < 0) part.coefficient = -larger(part.coefficient, -INT64_MAX);
    print_term(to, part, first);
    first = false;
  }
  if (first) text_append(to->out, "0");
}

static void print_pair(const printer *to, const expr *a, const char *call, const char *infix) {
  if (is_call(a)) text_print(to->out, "%s(", call);
  (is_call(a) ? print : print_operand)(to, a->left);
  text_append(to->out, is_call(a) ? ", " : infix);
  (is_call(a) ? print : print_operand)(to, a->right);
  if (is_call(a)) text_append(to->out, ")");
}

/* A user's name is quoted if it would break a line, or if a terminal would obey it. */
static void print_variable(const printer *to, const expr *variable) {
  const char *name = to->namer ? to->namer(variable, to->state) : variable->name;
  bool is_plain = true;
  for (const char *at = name; *at; at++) is_plain &= (unsigned char)*at >= ' ' && *at != 0x7f;
  (is_plain ? text_append : text_quoted)(to->out, name);
}

static void print(const printer *to, const expr *a) {
  polynomial sum;
  switch (a->kind) {
    case EXPR_CONSTANT: text_print(to->out, "%" PRId64, a->constant); return;
    case EXPR_VARIABLE: print_variable(to, a); return;
    case EXPR_DIV: print_pair(to, a, "floor_div", " / "); return;
    case EXPR_MOD: print_pair(to, a, "floor_mod", " % "); return;
    case EXPR_MIN: print_pair(to, a, "min", NULL); return;
    case EXPR_MAX: print_pair(to, a, "max", NULL); return;
    case EXPR_PRODUCT: print_factor(to, a); return;
    case EXPR_SUM:
      polynomial_of(&sum, a);
      print_terms(to, &sum, 0);
      return;
  }
}

void expr_print(text *out, const expr *a, expr_namer *namer, void *state) {
  if (a) print(&(printer){out, namer, state}, a);
}

void expr_print_condition(text *out, const expr *condition, expr_namer *namer, void *state) {
  if (!condition) {
    text_append(out, "0 <= 0");
  } else if (condition->kind == EXPR_MIN) {
    expr_print_condition(out, condition->right, namer, state);
    text_append(out, " && ");
    expr_print_condition(out, condition->left, namer, state);
  } else {
    polynomial sum;
    polynomial_of(&sum, condition);
    bool strict = sum.constant != 0 && sum.constant != INT64_MAX;
    sum.constant += strict;
    print_terms(&(printer){out, namer, state}, &sum, -1);
    text_append(out, strict ? " < " : " <= ");
    print_terms(&(printer){out, namer, state}, &sum, 1);
  }
}

const char *expr_string(const expr *a) {
  if (!a) return "";
  text out = {.memory = a->pool->memory};
  expr_print(&out, a, NULL, NULL);
  return text_string(&out);
}
