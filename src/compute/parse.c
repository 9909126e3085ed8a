/* Reads a definition.
 *
 *   matmul(a: f32[m, k], b: f32[k, n] strides(pitch, 1)) -> c
 *   c[i < m, j < n] = sum(p < k: a[i, p] * b[p, j])
 *
 * A name in the heading that is not yet known is a size. */
#include <math.h>
#include <string.h>

#include "compute/definition.h"
#include "compute/tokens.h"

enum { DEEPEST_NESTING = 64 };

typedef struct symbol {
  const char *name;
  const expr *value;
} symbol;

typedef struct parser {
  scanner in;
  definition *whole;
  const shape *const *shapes;
  int shape_count;
  LIST(symbol) symbols; /* the sizes, then the axes that are in scope */
  int64_t least_size;   /* of a size that a new name makes here; -1 where it makes none */
  stage *defining;
  int nesting;
} parser;

static const formula *parse_formula(parser *p);

static const expr *find_symbol(const parser *p, const char *name) {
  FOR_EACH (known, p->symbols) {
    if (strcmp(known->name, name) == 0) return known->value;
  }
  return NULL;
}

static const expr *add_symbol(parser *p, const char *name, const expr *value) {
  if (find_symbol(p, name) || definition_find(p->whole, name)) {
    raise_error(TN_ERROR_ARGUMENT, "the name %s is already in use", name);
  }
  PUSH(p->whole->memory, p->symbols, (symbol){name, value});
  return value;
}

static const expr *add_size(parser *p, const char *name, interval bounds) {
  definition *whole = p->whole;
  PUSH(whole->memory, whole->sizes, expr_size(whole->exprs, name, bounds, whole->sizes.count));
  return LAST(whole->sizes);
}

static const expr *declare_size(parser *p, const char *name, int64_t least) {
  if (p->shapes) {
    raise_error(TN_ERROR_ARGUMENT, "the size %s must first be the whole length of an input's axis",
                name);
  }
  return add_symbol(p, name, add_size(p, name, (interval){least, LARGEST_SIZE}));
}

static void add_rule(parser *p, const expr *condition, const char *meaning) {
  if (expr_never(condition)) raise_error(TN_ERROR_ARGUMENT, "%s", meaning);
  if (condition) PUSH(p->whole->memory, p->whole->rules, {condition, meaning});
}

static bool find_dtype(const char *name, tn_dtype *found) {
  for (*found = TN_BOOL; (int)*found < DTYPE_COUNT; (*found)++) {
    if (strcmp(tn_dtype_name(*found), name) == 0) return true;
  }
  return false;
}

static const expr *parse_index(parser *p) {
  const formula *read = parse_formula(p);
  if (read->kind != FORMULA_INDEX) {
    raise_error(
        TN_ERROR_ARGUMENT,
        "an extent or a stride is made of sizes and whole numbers; declare a size as in `n: size`");
  }
  return read->index;
}

static shape parse_strides(parser *p) {
  shape read = {0};
  while (!scanner_accepts(&p->in, ")")) {
    if (read.rank) scanner_expect(&p->in, ",");
    shape_append(&read, parse_index(p));
  }
  return read;
}

/* Sizes that are given may make it 0. Else it is at least 1. */
static void check_extent(parser *p, const expr *extent, const char *name) {
  expr_list variables = {0};
  expr_collect_variables(extent, p->whole->memory, &variables);
  FOR_EACH (variable, variables) {
    if ((*variable)->size_number >= 0) continue;
    raise_error(TN_ERROR_ARGUMENT, "the extent of %s depends on a loop; use where(...)", name);
  }
  int64_t least = p->shapes && expr_is_constant(extent) ? 0 : 1;
  add_rule(p, expr_within(expr_plus(extent, -least), expr_constant(extent->pool, LARGEST_SIZE)),
           format_string(p->whole->memory, "the extent of %s, %s, must be from %d to 2^40", name,
                         expr_string(extent), (int)least));
}

/* ---- Reductions */

static void parse_axis(parser *p) {
  const char *name = scanner_name(&p->in);
  scanner_expect(&p->in, "<");
  const expr *extent = parse_index(p);
  check_extent(p, extent, name);
  stage_add_axis(p->defining, name, extent);
  add_symbol(p, name, p->defining->axes.dims[p->defining->axes.rank - 1]);
}

static const formula *averaged(const stage *of) {
  const expr *count = expr_constant(of->owner->exprs, 1);
  for (int axis = of->dims.rank; axis < of->axes.rank; axis++)
    count = expr_mul(count, of->axes.dims[axis]->limit);
  return formula_binary(ALU_DIV, formula_total(count->pool, of->summand->dtype),
                        formula_index(count));
}

/* A variance takes two passes, unless its schedule asks for Welford's one. */
static void centre_on_mean(stage *of) {
  definition *whole = of->owner;
  stage *mean =
      definition_insert(whole, stage_number(of), format_string(whole->memory, "%s_mean", of->name),
                        of->summand->dtype, &of->dims);
  for (int axis = 0; axis < of->axes.rank; axis++)
    stage_add_axis(mean, format_string(whole->memory, "i%d", axis), of->axes.dims[axis]->limit);
  mean->reducer = ALU_ADD;
  mean->summand = formula_moved(of->summand, &of->axes, &mean->axes);
  mean->result = averaged(mean);
  mean->is_automatic = true;
  position row = shape_part(&of->axes, 0, of->dims.rank);
  const formula *distance = formula_binary(ALU_SUB, of->summand, formula_read(mean, &row));
  of->sample = of->summand;
  of->summand = formula_binary(ALU_MUL, distance, distance);
}

static const struct reducer {
  const char *name;
  alu_op alu;
  bool averages, centres;
} reducers[] = {{"sum", .alu = ALU_ADD},      {"prod", .alu = ALU_MUL},
                {"max", .alu = ALU_MAX},      {"min", .alu = ALU_MIN},
                {"var", ALU_ADD, true, true}, {"mean", ALU_ADD, .averages = true}};

static const formula *parse_reduction(parser *p, const struct reducer *kind) {
  stage *of = p->defining;
  if (!of || of->axes.rank != of->dims.rank) {
    raise_error(TN_ERROR_ARGUMENT, "a tensor has one reduction; give this one a tensor of its own");
  }
  int outer_symbols = p->symbols.count;
  do parse_axis(p);
  while (scanner_accepts(&p->in, ","));
  scanner_expect(&p->in, ":");
  of->summand = formula_firm(parse_formula(p));
  of->reducer = kind->alu;
  p->symbols.count = outer_symbols;
  if (!dtype_is(of->summand->dtype, kind->averages ? FLOATING : alu_ops[kind->alu].dtypes)) {
    raise_error(TN_ERROR_ARGUMENT, "%s does not take %s", kind->name,
                tn_dtype_name(of->summand->dtype));
  }
  scanner_expect(&p->in, ")");
  if (kind->centres) centre_on_mean(of);
  return kind->averages ? averaged(of) : formula_total(p->whole->exprs, of->summand->dtype);
}

/* ---- Formulas */

static bool sees_new_axis(const parser *p) {
  scanner ahead = p->in;
  const char *name = scanner_advance(&ahead);
  return p->in.kind == TOKEN_NAME && scanner_sees(&ahead, "<") && !find_symbol(p, name) &&
         !definition_find(p->whole, name);
}

static const formula *parse_call(parser *p, const char *name) {
  for (const struct reducer *kind = reducers; kind < reducers + COUNT_OF(reducers); kind++) {
    bool is_also_binary = kind->alu == ALU_MAX || kind->alu == ALU_MIN;
    if (strcmp(kind->name, name) == 0 && (!is_also_binary || sees_new_axis(p)))
      return parse_reduction(p, kind);
  }
  tn_dtype dtype;
  bool is_cast = find_dtype(name, &dtype);
  int alu = 0;
  while (alu < ALU_OP_COUNT && strcmp(alu_ops[alu].name, name) != 0) alu++;
  if (!is_cast && alu == ALU_OP_COUNT) {
    raise_error(TN_ERROR_ARGUMENT, "there is no function named %s", name);
  }
  const formula *operands[3] = {parse_formula(p)};
  for (int i = 1; !is_cast && i < alu_ops[alu].operand_count; i++) {
    scanner_expect(&p->in, ",");
    operands[i] = parse_formula(p);
  }
  scanner_expect(&p->in, ")");
  return is_cast ? formula_cast(operands[0], dtype) : formula_alu((alu_op)alu, operands);
}

static const formula *parse_element(parser *p, stage *source) {
  formula_list indices = {0};
  bool is_array = scanner_accepts(&p->in, "[");
  while (is_array && !scanner_accepts(&p->in, "]")) {
    if (indices.count) scanner_expect(&p->in, ",");
    const formula *index = parse_formula(p);
    PUSH(p->whole->memory, indices, index);
  }
  return formula_element(source, indices);
}

static const formula *parse_named(parser *p) {
  const char *name = scanner_name(&p->in);
  if (scanner_accepts(&p->in, "(")) return parse_call(p, name);
  const expr *index = find_symbol(p, name);
  if (index) return formula_index(index);
  stage *source = definition_find(p->whole, name);
  if (source && source != p->defining) return parse_element(p, source);
  if (strcmp(name, "inf") == 0) return formula_real(p->whole->exprs, INFINITY);
  if (p->least_size < 0) raise_error(TN_ERROR_ARGUMENT, "%s is not defined before this", name);
  return formula_index(declare_size(p, name, p->least_size));
}

static const formula *parse_operand(parser *p) {
  if (++p->nesting > DEEPEST_NESTING) {
    raise_error(TN_ERROR_UNSUPPORTED, "a formula is nested more than %d deep", DEEPEST_NESTING);
  }
  const formula *read;
  if (scanner_accepts(&p->in, "-")) {
    read = formula_alu(ALU_NEG, (const formula *[]){parse_operand(p)});
  } else if (scanner_accepts(&p->in, "(")) {
    read = parse_formula(p);
    scanner_expect(&p->in, ")");
  } else if (p->in.kind == TOKEN_INTEGER) {
    read = formula_index(expr_constant(p->whole->exprs, scanner_integer(&p->in)));
  } else if (p->in.kind == TOKEN_REAL) {
    read = formula_real(p->whole->exprs, scanner_real(&p->in));
  } else if (p->in.kind == TOKEN_NAME) {
    read = parse_named(p);
  } else {
    scanner_refuse(&p->in, "a number, a name or \"(\"");
  }
  p->nesting--;
  return read;
}

static const formula *parse_chain(parser *p, int weakest) {
  static const struct {
    const char *sign;
    int strength;
    alu_op alu;
    bool is_mirrored;
  } signs[] = {{"<", 0, ALU_LT, false},  {"<=", 0, ALU_LE, false}, {">", 0, ALU_LT, true},
               {">=", 0, ALU_LE, true},  {"==", 0, ALU_EQ, false}, {"!=", 0, ALU_NE, false},
               {"+", 1, ALU_ADD, false}, {"-", 1, ALU_SUB, false}, {"*", 2, ALU_MUL, false},
               {"/", 2, ALU_DIV, false}, {"%", 2, ALU_REM, false}};
  const formula *left = parse_operand(p);
  for (;;) {
    int i = 0;
    while (i < COUNT_OF(signs) && !scanner_sees(&p->in, signs[i].sign)) i++;
    if (i == COUNT_OF(signs) || signs[i].strength < weakest) return left;
    scanner_advance(&p->in);
    const formula *right = parse_chain(p, signs[i].strength + 1);
    left = signs[i].is_mirrored ? formula_binary(signs[i].alu, right, left)
                                : formula_binary(signs[i].alu, left, right);
  }
}

static const formula *parse_formula(parser *p) {
  const formula *read = parse_chain(p, 0);
  const char *next = p->in.word;
  if (scanner_sees(&p->in, "and") || scanner_sees(&p->in, "or"))
    raise_error(TN_ERROR_ARGUMENT, "%s is a function; write %s(a, b)", next, next);
  return read;
}

/* ---- The heading */

static void parse_layout(parser *p, stage *of) {
  p->least_size = 0;
  bool has_strides = scanner_sees(&p->in, "strides");
  if (p->shapes && (has_strides || scanner_sees(&p->in, "offset"))) {
    raise_error(TN_ERROR_ARGUMENT, "tensors are dense, so %s can have no strides or offset",
                of->name);
  }
  if (scanner_accepts(&p->in, "strides")) {
    scanner_expect(&p->in, "(");
    of->strides = parse_strides(p);
    of->has_layout = true;
  }
  if (scanner_accepts(&p->in, "offset")) {
    scanner_expect(&p->in, "(");
    of->offset = parse_index(p);
    scanner_expect(&p->in, ")");
  }
  if (scanner_accepts(&p->in, "aligned")) of->alignment_bytes = 16;
  p->least_size = -1;
  const expr *is_forward = expr_nonnegative(of->offset);
  for (int axis = 0; axis < of->strides.rank && has_strides; axis++)
    is_forward = expr_both(is_forward, expr_nonnegative(of->strides.dims[axis]));
  add_rule(p, is_forward,
           format_string(p->whole->memory, "%s has a negative stride or offset", of->name));
}

static void check_rank(const stage *of) {
  if (of->dims.rank > MAX_USER_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "%s has more than %d axes", of->name, MAX_USER_RANK);
  }
  if (of->strides.rank != of->dims.rank) {
    raise_error(TN_ERROR_ARGUMENT, "%s has %d axes, but %d strides", of->name, of->dims.rank,
                of->strides.rank);
  }
}

static const expr *parse_length(parser *p, const char *input, const expr *given) {
  scanner ahead = p->in;
  scanner_advance(&ahead);
  bool is_alone = scanner_sees(&ahead, ",") || scanner_sees(&ahead, "]");
  if (given && is_alone && p->in.kind == TOKEN_NAME && !find_symbol(p, p->in.word))
    add_symbol(p, p->in.word, given);
  p->least_size = 1;
  const expr *length = parse_index(p);
  check_extent(p, length, input);
  if (!given) return length;
  add_rule(p, expr_equal(length, given),
           format_string(p->whole->memory, "an axis of %s has length %s, where %s is needed", input,
                         expr_string(given), expr_string(length)));
  return given;
}

static void parse_input(parser *p) {
  definition *whole = p->whole;
  const char *name = scanner_name(&p->in);
  tn_dtype dtype;
  scanner_expect(&p->in, ":");
  if (scanner_accepts(&p->in, "size")) {
    declare_size(p, name, 1);
    return;
  }
  if (!find_dtype(p->in.word, &dtype))
    raise_error(TN_ERROR_ARGUMENT, "%s needs a dtype, such as f32, bf16, i64 or bool", name);
  scanner_advance(&p->in);
  const shape *given = whole->input_count < p->shape_count ? p->shapes[whole->input_count] : NULL;
  shape dims = {0};
  bool is_array = scanner_accepts(&p->in, "[");
  while (is_array && !scanner_accepts(&p->in, "]")) {
    if (dims.rank) scanner_expect(&p->in, ",");
    shape_append(
        &dims,
        parse_length(p, name, given && dims.rank < given->rank ? given->dims[dims.rank] : NULL));
  }
  if (given && given->rank != dims.rank) {
    raise_error(TN_ERROR_ARGUMENT, "%s has %d axes, but is given %d", name, dims.rank, given->rank);
  }
  if (find_symbol(p, name)) raise_error(TN_ERROR_ARGUMENT, "the name %s is already in use", name);
  stage *input = definition_insert(whole, whole->input_count++, name, dtype, &dims);
  input->is_input = true;
  if (!is_array && !p->shapes) input->bits = add_size(p, name, (interval){INT64_MIN, INT64_MAX});
  parse_layout(p, input);
  check_rank(input);
}

/* An output is a draft, with its name and layout, until its formula comes. */
static void parse_heading(parser *p) {
  definition *whole = p->whole;
  whole->name = scanner_name(&p->in);
  scanner_expect(&p->in, "(");
  for (bool is_first = true; !scanner_accepts(&p->in, ")"); is_first = false) {
    if (!is_first) scanner_expect(&p->in, ",");
    parse_input(p);
  }
  scanner_expect(&p->in, "->");
  do {
    stage *draft = NEW(whole->memory, stage);
    *draft = (stage){.name = scanner_name(&p->in), .offset = expr_constant(whole->exprs, 0)};
    parse_layout(p, draft);
    PUSH(whole->memory, whole->outputs, draft);
  } while (scanner_accepts(&p->in, ","));
}

/* ---- Tensors */

static void take_draft(stage *made) {
  FOR_EACH (draft, made->owner->outputs) {
    if (made->is_output || strcmp((*draft)->name, made->name) != 0) continue;
    made->is_output = true;
    made->offset = (*draft)->offset;
    made->alignment_bytes = (*draft)->alignment_bytes;
    if ((*draft)->has_layout) made->strides = (*draft)->strides;
    *draft = made;
  }
}

static void parse_tensor(parser *p) {
  definition *whole = p->whole;
  int outer_symbols = p->symbols.count;
  const char *name = scanner_name(&p->in);
  if (find_symbol(p, name)) raise_error(TN_ERROR_ARGUMENT, "the name %s is already in use", name);
  stage axes = {whole, .dims.rank = MAX_RANK};
  p->defining = &axes;
  bool is_array = scanner_accepts(&p->in, "[");
  while (is_array && !scanner_accepts(&p->in, "]")) {
    if (axes.axes.rank) scanner_expect(&p->in, ",");
    parse_axis(p);
  }
  shape dims = {0};
  for (int axis = 0; axis < axes.axes.rank; axis++)
    shape_append(&dims, axes.axes.dims[axis]->limit);
  stage *made = p->defining = definition_insert(whole, whole->stages.count, name, TN_F32, &dims);
  made->axes = axes.axes;
  made->names = axes.names;
  FOR_EACH (axis, made->names) (*axis)->owner = made;
  take_draft(made);
  check_rank(made);
  scanner_expect(&p->in, "=");
  made->result = formula_firm(parse_formula(p));
  made->dtype = formula_stored_dtype(made->result);
  p->symbols.count = outer_symbols;
}

static void parse_whole(void *state) {
  parser *p = state;
  parse_heading(p);
  while (p->in.kind != TOKEN_END) {
    if (!scanner_accepts(&p->in, ";")) parse_tensor(p);
  }
  FOR_EACH (output, p->whole->outputs) {
    if ((*output)->is_output) continue;
    raise_error(TN_ERROR_ARGUMENT, "the output %s has no formula of its own", (*output)->name);
  }
}

definition *definition_parse(expr_pool *exprs, const char *source, const shape *const *shapes,
                             int shape_count) {
  definition *whole = NEW(exprs->memory, definition);
  *whole = (definition){exprs->memory, .exprs = exprs};
  parser p = {scanner_create(exprs->memory, source), whole, shapes, shape_count, .least_size = -1};
  failure caught;
  if (attempt(parse_whole, &p, &caught) == TN_OK) return whole;
  if (shapes) raise_again(&caught); /* the text has been read before, so they are at fault */
  scanner_raise_within(&p.in, &caught);
}
