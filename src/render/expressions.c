/* Values as C expressions. */
#include <math.h>

#include "render/printer.h"

void print_index(printer *to, const expr *index) {
  expr_print(to->out, index, variable_name, to->given);
}

void print_guard(printer *to, const expr *guard) {
  expr_print_condition(to->out, guard, variable_name, to->given);
}

static void print_element(printer *to, const instruction *access) {
  text_print(to->out, "%s[", value_name(to->given, access->operands[0]));
  print_index(to, access->index);
  text_append(to->out, "]");
}

void print_address(printer *to, const instruction *access) {
  text_append(to->out, "&");
  print_element(to, access);
}

const char *space_of(const printer *to, const value *memory) {
  const dialect *language = to->language;
  const char *space =
      memory->opcode == INSTR_SHARED ? language->shared_space : language->global_space;
  return space ? space : "";
}

void print_place(printer *to, const instruction *access, value_type type) {
  const char *qualifier = access->opcode == INSTR_LOAD ? "const " : "";
  if (type.lanes > 1) {
    text_print(to->out, "*(%s%s%s *)&", space_of(to, access->operands[0]), qualifier,
               use_type(to, type));
  }
  print_element(to, access);
}

/* ---- Constants: exact, and of the right type */

static void print_scalar(printer *to, tn_dtype dtype, scalar constant) {
  if (dtype_is_half(dtype) || (dtype_is(dtype, FLOATING) && !isfinite(constant.real))) {
    tn_dtype bits = dtype_integer(UNSIGNED, dtype_bytes(dtype));
    unsigned long long pattern = 0;
    scalar_store(dtype, &pattern, 0, constant);
    text_print(to->out, "bits_as(%s, %s, 0x%llx)", tn_dtype_name(dtype), tn_dtype_name(bits),
               pattern);
  } else if (dtype == TN_I64 && constant.integer == INT64_MIN) {
    text_print(to->out, "(i64)(1u%s << 63)", to->language->long_suffix);
  } else {
    static const char *const suffixes[DTYPE_COUNT] = {
        [TN_U32] = "u", [TN_U64] = "u", [TN_F32] = "f"};
    bool needs_cast = dtype_bytes(dtype) < 4 || (dtype == TN_I32 && constant.integer == INT32_MIN);
    if (needs_cast) text_print(to->out, "(%s)", tn_dtype_name(dtype));
    scalar_print(to->out, dtype, constant);
    if (suffixes[dtype]) text_append(to->out, suffixes[dtype]);
    if (dtype == TN_I64 || dtype == TN_U64) text_append(to->out, to->language->long_suffix);
  }
}

static bool has_simd(const printer *to) {
  return to->code->machine->vector_bytes > 0;
}

static bool is_uniform(const value *x) {
  return x->opcode == INSTR_CONSTANT || (x->opcode == INSTR_VECTOR && x->operand_count == 1);
}

/* In a SIMD vector, true has every bit set. */
static void print_lane(printer *to, const value *vector, int lane) {
  if (vector->type.dtype == TN_BOOL && vector->type.lanes > 1) text_append(to->out, "-");
  if (vector->opcode == INSTR_CONSTANT) {
    print_scalar(to, vector->type.dtype, vector->as.constant);
  } else {
    print_operand(to, vector->operands[lane % vector->operand_count]);
  }
}

static void open_vector(printer *to, value_type type) {
  text_append(to->out, fill_in(to, to->language->vector_opening, "", type, 0));
}

static void print_lane_of(printer *to, const value *vector, int lane) {
  print_operand(to, vector);
  text_append(to->out, fill_in(to, to->language->lane_access, "", vector->type, lane));
}

/* A CONSTANT or a VECTOR of several lanes. */
static void print_vector(printer *to, const value *of) {
  if (is_uniform(of) && has_simd(to)) {
    text_print(to->out, "%s(", use_helper(to, "splat", of->type, 0));
    print_lane(to, of, 0);
    text_append(to->out, ")");
  } else {
    open_vector(to, of->type);
    for (int lane = 0; lane < of->type.lanes; lane++) {
      if (lane) text_append(to->out, ", ");
      print_lane(to, of, lane);
    }
    text_append(to->out, to->language->vector_closing);
  }
}

/* ---- Operations */

/* Prints "name(operands", and leaves the bracket open. */
static void open_call(printer *to, const char *name, const instruction *of) {
  text_print(to->out, "%s(", name);
  for (int i = 0; i < of->operand_count; i++) {
    if (i) text_append(to->out, ", ");
    print_argument(to, of->operands[i]);
  }
}

static void print_call(printer *to, const char *name, value_type type, const instruction *of) {
  int immediate = of->opcode == INSTR_CUSTOM ? of->as.custom.immediate : 0;
  open_call(to, use_helper(to, name, type, immediate), of);
  text_append(to->out, ")");
}

static const char *operator_of(const instruction *of) {
  static const char *const operators[ALU_OP_COUNT] = {
      [ALU_NEG] = "-", [ALU_NOT] = "~", [ALU_ADD] = "+",  [ALU_SUB] = "-",
      [ALU_MUL] = "*", [ALU_DIV] = "/", [ALU_REM] = "%",  [ALU_AND] = "&",
      [ALU_OR] = "|",  [ALU_XOR] = "^", [ALU_SHL] = "<<", [ALU_SHR] = ">>",
      [ALU_EQ] = "==", [ALU_NE] = "!=", [ALU_LT] = "<",   [ALU_LE] = "<="};
  if (of->as.alu == ALU_REM && dtype_is(of->type.dtype, FLOATING)) return NULL;
  if (of->as.alu == ALU_NOT && types_equal(of->type, (value_type){TN_BOOL, 1})) return "!";
  return operators[of->as.alu];
}

static bool is_arithmetic(const value *x, alu_op one, alu_op other) {
  return x->opcode == INSTR_ALU && (x->as.alu == one || x->as.alu == other);
}

/* Beside a vector, a scalar stands for all lanes by itself. */
static void print_side(printer *to, const instruction *of, const value *side, const value *other) {
  bool is_bare = side->type.lanes > 1 && is_uniform(side) && !is_uniform(other) &&
                 to->is_inlined[side->id] && dtype_bytes(side->type.dtype) >= 4 &&
                 !to->language->has_strict_vectors;
  if (is_bare) {
    print_lane(to, side, 0);
  } else if (is_arithmetic(of, ALU_ADD, ALU_SUB) && is_arithmetic(side, ALU_MUL, ALU_DIV)) {
    print_argument(to, side);
  } else {
    print_operand(to, side);
  }
}

static void print_operator(printer *to, const instruction *of, const char *symbol) {
  const value *x = of->operands[0];
  const value *y = of->operands[of->operand_count - 1];
  bool is_promoted =
      of->type.lanes == 1 && of->type.dtype != TN_BOOL && dtype_bytes(of->type.dtype) < 4;
  bool resizes_mask =
      of->type.lanes > 1 && of->type.dtype != x->type.dtype && dtype_bytes(x->type.dtype) != 4;
  if (is_promoted) text_print(to->out, "(%s)(", use_type(to, of->type));
  if (resizes_mask) text_print(to->out, "%s(", to->language->convert_vector);
  if (of->operand_count == 2) print_side(to, of, x, y);
  text_print(to->out, of->operand_count == 2 ? " %s " : "%s", symbol);
  print_side(to, of, y, x);
  if (resizes_mask) text_print(to->out, ", %s", use_type(to, of->type));
  if (is_promoted || resizes_mask) text_append(to->out, ")");
}

static void print_alu(printer *to, const instruction *of) {
  if (operator_of(of)) {
    print_operator(to, of, operator_of(of));
  } else if (of->as.alu != ALU_WHERE) {
    print_call(to, alu_ops[of->as.alu].name, of->type, of);
  } else if (of->operands[0]->type.lanes > 1) {
    print_call(to, "select", of->type, of);
  } else {
    for (int i = 0; i < 3; i++) {
      text_append(to->out, (const char *[]){"", " ? ", " : "}[i]);
      print_operand(to, of->operands[i]);
    }
  }
}

/* Between 32-bit integers and narrower ones, which compilers take apart needlessly. */
static bool resizes_to_words(const instruction *cast) {
  int from = dtype_bytes(cast->operands[0]->type.dtype);
  int into = dtype_bytes(cast->type.dtype);
  bool has_mask = cast->type.dtype == TN_BOOL || cast->operands[0]->type.dtype == TN_BOOL;
  return !has_mask && larger(from, into) == 4 && from != into;
}

static void print_conversion(printer *to, const instruction *of) {
  const value *x = of->operands[0];
  const char *type = use_type(to, of->type);
  bool is_cast = of->opcode == INSTR_CAST;
  bool floats_meet = dtype_is(x->type.dtype, FLOATING) || dtype_is(of->type.dtype, FLOATING);
  bool is_strict = of->type.lanes > 1 && to->language->has_strict_vectors;
  bool cast_would_convert = of->type.lanes == 1 && floats_meet && dtype_bytes(of->type.dtype) > 2;
  if (x->type.dtype == of->type.dtype) {
    print_operand(to, x);
  } else if (is_cast && dtype_is_half(x->type.dtype)) {
    print_call(to, "widen", x->type, of);
  } else if (is_cast && dtype_is_half(of->type.dtype)) {
    print_call(to, "narrow", of->type, of);
  } else if (is_cast && of->type.lanes > 1 && !is_strict && !floats_meet && resizes_to_words(of)) {
    bool extends = dtype_bytes(of->type.dtype) == 4;
    text_print(to->out, "(%s)", type);
    print_call(to, extends ? "extend" : "truncate", extends ? x->type : of->type, of);
  } else if (is_cast && of->type.lanes > 1) {
    open_call(to, to->language->convert_vector, of);
    text_print(to->out, ", %s)", type);
  } else if (!is_cast && (is_strict || cast_would_convert)) {
    text_print(to->out, "bits_as(%s, %s, ", type, use_type(to, x->type));
    print_argument(to, x);
    text_append(to->out, ")");
  } else {
    text_print(to->out, "(%s)", type);
    print_operand(to, x);
  }
}

static void print_load(printer *to, const instruction *load) {
  if (load->guard) {
    print_guard(to, load->guard);
    text_append(to->out, " ? ");
  }
  if (load->operand_count == 1) {
    print_place(to, load, load->type);
  } else {
    text_print(to->out, "%s(", use_helper(to, "load_masked", load->type, 0));
    print_address(to, load);
    text_append(to->out, ", ");
    print_argument(to, load->operands[1]);
    text_append(to->out, ")");
  }
  if (!load->guard) return;
  text_append(to->out, " : ");
  if (load->type.lanes == 1) {
    text_print(to->out, "(%s)0", use_type(to, load->type));
  } else {
    open_vector(to, load->type);
    text_print(to->out, "0%s", to->language->vector_closing);
  }
}

/* Compilers see the shuffle in this more surely than in their library's function. */
static void print_picked_lanes(printer *to, const instruction *of) {
  int lanes = of->type.lanes;
  open_vector(to, of->type);
  for (int lane = 0; lane < lanes; lane++) {
    if (lane) text_append(to->out, ", ");
    print_lane_of(to, of->operands[of->as.picks[lane] / lanes], of->as.picks[lane] % lanes);
  }
  text_append(to->out, to->language->vector_closing);
}

static void print_shuffle(printer *to, const instruction *of) {
  open_call(to, use_helper(to, "shuffle", of->type, 0), of);
  for (int lane = 0; lane < of->type.lanes; lane++) text_print(to->out, ", %d", of->as.picks[lane]);
  text_append(to->out, ")");
}

static void print_matrix(printer *to, const instruction *of) {
  matrix_step step = of->as.matrix;
  const char *name =
      format_string(to->code->memory, "%s_m%d_%c%c", step.replaces ? "product" : "matrix",
                    step.rows, "rnt"[step.left], "rnt"[step.right]);
  open_call(to, use_helper(to, name, (value_type){step.operands, 1}, step.columns), of);
  text_append(to->out, ")");
}

void print_expression(printer *to, const value *of) {
  switch (of->opcode) {
    case INSTR_CONSTANT:
    case INSTR_VECTOR: (of->type.lanes > 1 ? print_vector(to, of) : print_lane(to, of, 0)); return;
    case INSTR_ACCUMULATOR: print_argument(to, of->operands[0]); return;
    case INSTR_INDEX:
      text_print(to->out, "(%s)(", use_type(to, of->type));
      print_index(to, of->index);
      text_append(to->out, ")");
      return;
    case INSTR_CONDITION: print_guard(to, of->guard); return;
    case INSTR_ADDRESS: print_address(to, of); return;
    case INSTR_LOAD: print_load(to, of); return;
    case INSTR_ALU: print_alu(to, of); return;
    case INSTR_CAST:
    case INSTR_BITCAST: print_conversion(to, of); return;
    case INSTR_EXTRACT:
      print_lane_of(to, of->operands[0], of->as.lane);
      if (of->type.dtype == TN_BOOL) text_append(to->out, " != 0");
      return;
    case INSTR_SHUFFLE:
      (to->language->has_strict_vectors ? print_picked_lanes : print_shuffle)(to, of);
      return;
    case INSTR_MATRIX: print_matrix(to, of); return;
    case INSTR_CUSTOM:
      print_call(to, intrinsic_name(of->as.custom.intrinsic), of->type, of);
      return;
    case INSTR_GLOBAL:
    case INSTR_MAP:
    case INSTR_SHARED:
    case INSTR_SIZE:
    case INSTR_BLOCK_INDEX:
    case INSTR_THREAD_INDEX:
    case INSTR_LET:
    case INSTR_RANGE:
    case INSTR_IF:
    case INSTR_SYNC:
    case INSTR_STORE:
    case INSTR_ASSIGN: break;
  }
  UNREACHABLE();
}

void print_argument(printer *to, const value *operand) {
  if (to->is_inlined[operand->id]) {
    print_expression(to, operand);
  } else {
    text_append(to->out, value_name(to->given, operand));
  }
}

static bool needs_brackets(const value *of) {
  if (of->opcode == INSTR_LOAD) return of->guard || (of->type.lanes > 1 && of->operand_count == 1);
  if (of->opcode == INSTR_EXTRACT) return of->type.dtype == TN_BOOL;
  if (of->opcode == INSTR_SHUFFLE) return false;
  if (of->opcode != INSTR_ALU) return of->opcode != INSTR_CONSTANT && of->opcode != INSTR_VECTOR;
  return operator_of(of) || (of->as.alu == ALU_WHERE && of->operands[0]->type.lanes == 1);
}

void print_operand(printer *to, const value *operand) {
  bool is_bracketed = to->is_inlined[operand->id] && needs_brackets(operand);
  if (is_bracketed) text_append(to->out, "(");
  print_argument(to, operand);
  if (is_bracketed) text_append(to->out, ")");
}
