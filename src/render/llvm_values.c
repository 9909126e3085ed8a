/* Arithmetic, conversions and vectors as LLVM IR. Products and sums may contract into FMA, which
 * is the only licence given. */
#include "render/llvm_printer.h"

enum { FOR_FLOATS, FOR_SIGNED, FOR_UNSIGNED, FAMILY_COUNT };

static int family_of(tn_dtype dtype) {
  return dtype_is(dtype, FLOATING) ? FOR_FLOATS
         : dtype_is(dtype, SIGNED) ? FOR_SIGNED
                                   : FOR_UNSIGNED;
}

static const char *const BINARY_INSTRUCTIONS[ALU_OP_COUNT][FAMILY_COUNT] = {
    [ALU_ADD] = {"fadd contract", "add", "add"},
    [ALU_SUB] = {"fsub contract", "sub", "sub"},
    [ALU_MUL] = {"fmul contract", "mul", "mul"},
    [ALU_DIV] = {"fdiv", "sdiv", "udiv"},
    [ALU_REM] = {"frem", "srem", "urem"},
    [ALU_AND] = {NULL, "and", "and"},
    [ALU_OR] = {NULL, "or", "or"},
    [ALU_XOR] = {NULL, "xor", "xor"},
    [ALU_SHL] = {NULL, "shl", "shl"},
    [ALU_SHR] = {NULL, "ashr", "lshr"},
    [ALU_EQ] = {"fcmp oeq", "icmp eq", "icmp eq"},
    [ALU_NE] = {"fcmp une", "icmp ne", "icmp ne"},
    [ALU_LT] = {"fcmp olt", "icmp slt", "icmp ult"},
    [ALU_LE] = {"fcmp ole", "icmp sle", "icmp ule"},
};

static const char *lane_of(llvm_printer *to, const value *x, int lane) {
  const char *whole = llvm_typed(to, x);
  if (x->type.lanes == 1) return whole;
  return format_string(to->code->memory, "%s %s", llvm_type(to, (value_type){x->type.dtype, 1}),
                       llvm_define(to, "extractelement %s, i32 %d", whole, lane));
}

/* The C library's function of the operation's name, a lane at a time. */
static const char *call_library(llvm_printer *to, const instruction *of) {
  arena *memory = to->code->memory;
  const char *element = llvm_type(to, (value_type){of->type.dtype, 1});
  const char *function = format_string(memory, "%s @%s%s", element, alu_ops[of->as.alu].name,
                                       of->type.dtype == TN_F32 ? "f" : "");
  bool is_binary = of->operand_count == 2;
  llvm_declare(to, format_string(memory, "declare %s(%s%s%s) nounwind readnone", function, element,
                                 is_binary ? ", " : "", is_binary ? element : ""));
  const char *whole = "poison";
  for (int lane = 0; lane < of->type.lanes; lane++) {
    const char *x = lane_of(to, of->operands[0], lane);
    const char *y = is_binary ? lane_of(to, of->operands[1], lane) : "";
    const char *result = llvm_define(to, "call %s(%s%s%s)", function, x, is_binary ? ", " : "", y);
    if (of->type.lanes == 1) return result;
    whole = llvm_define(to, "insertelement %s %s, %s %s, i32 %d", llvm_type(to, of->type), whole,
                        element, result, lane);
  }
  return whole;
}

static const char *square_root(llvm_printer *to, const value *x) {
  arena *memory = to->code->memory;
  const char *type = llvm_type(to, x->type);
  const char *lanes = x->type.lanes > 1 ? format_string(memory, "v%d", x->type.lanes) : "";
  const char *function =
      format_string(memory, "%s @llvm.sqrt.%s%s", type, lanes, tn_dtype_name(x->type.dtype));
  llvm_declare(to, format_string(memory, "declare %s(%s)", function, type));
  return llvm_define(to, "call %s(%s)", function, llvm_typed(to, x));
}

const char *llvm_alu(llvm_printer *to, const instruction *of) {
  const value *x = of->operands[0];
  const char *binary = BINARY_INSTRUCTIONS[of->as.alu][family_of(x->type.dtype)];
  if (binary) {
    const char *left = llvm_typed(to, x);
    return llvm_define(to, "%s %s, %s", binary, left, llvm_operand(to, of->operands[1]));
  }
  if (of->as.alu == ALU_WHERE) {
    const char *condition = llvm_typed(to, x);
    const char *yes = llvm_typed(to, of->operands[1]);
    return llvm_define(to, "select %s, %s, %s", condition, yes, llvm_typed(to, of->operands[2]));
  }
  if (of->as.alu == ALU_NOT) {
    const char *ones = llvm_constant(to, x->type, (scalar){.integer = -1});
    return llvm_define(to, "xor %s, %s", llvm_typed(to, x), ones);
  }
  if (of->as.alu == ALU_NEG) return llvm_define(to, "fneg %s", llvm_typed(to, x));
  return of->as.alu == ALU_SQRT ? square_root(to, x) : call_library(to, of);
}

/* ---- Conversions */

static const char *cast(llvm_printer *to, const char *how, const char *from, const char *x,
                        const char *into) {
  return llvm_define(to, "%s %s %s to %s", how, from, x, into);
}

/* Only vectors of f16 get this far, and only where the machine converts them. */
static const char *convert_halves(llvm_printer *to, const char *x, value_type from,
                                  value_type into) {
  const char *halves = format_string(to->code->memory, "<%d x half>", from.lanes);
  bool widens = from.dtype == TN_F16;
  x = cast(to, widens ? "bitcast" : "fptrunc", llvm_type(to, from), x, halves);
  return cast(to, widens ? "fpext" : "bitcast", halves, x, llvm_type(to, into));
}

static int bits_of(tn_dtype dtype) {
  return dtype == TN_BOOL ? 1 : 8 * dtype_bytes(dtype);
}

const char *llvm_convert(llvm_printer *to, const char *x, value_type from, tn_dtype into) {
  value_type result = {into, from.lanes};
  if (from.dtype == into) return x;
  if (from.dtype == TN_F16 || into == TN_F16) return convert_halves(to, x, from, result);
  int source = family_of(from.dtype), sink = family_of(into);
  int growth = bits_of(into) - bits_of(from.dtype);
  const char *given = llvm_type(to, from), *wanted = llvm_type(to, result);
  if (sink == FOR_FLOATS) {
    const char *ways[] = {growth > 0 ? "fpext" : "fptrunc", "sitofp", "uitofp"};
    return cast(to, ways[source], given, x, wanted);
  }
  if (source == FOR_FLOATS) {
    /* Out of range it gives poison, which would spread to a result that ignores it. */
    x = cast(to, sink == FOR_SIGNED ? "fptosi" : "fptoui", given, x, wanted);
    return llvm_define(to, "freeze %s %s", wanted, x);
  }
  if (growth == 0) return x;
  return cast(to, growth < 0 ? "trunc" : source == FOR_SIGNED ? "sext" : "zext", given, x, wanted);
}

const char *llvm_reinterpret(llvm_printer *to, const value *bitcast) {
  value_type from = bitcast->operands[0]->type, into = bitcast->type;
  const char *x = llvm_operand(to, bitcast->operands[0]);
  if (from.dtype == TN_BOOL || into.dtype == TN_BOOL) return llvm_convert(to, x, from, into.dtype);
  bool is_plain = dtype_is(from.dtype, INTEGER) && dtype_is(into.dtype, INTEGER);
  return is_plain ? x : cast(to, "bitcast", llvm_type(to, from), x, llvm_type(to, into));
}

/* ---- Vectors */

const char *llvm_vector(llvm_printer *to, const instruction *of) {
  if (of->type.lanes == 1) return llvm_operand(to, of->operands[0]);
  const char *type = llvm_type(to, of->type), *whole = "poison";
  for (int lane = 0; lane < of->operand_count; lane++) {
    whole = llvm_define(to, "insertelement %s %s, %s, i32 %d", type, whole,
                        llvm_typed(to, of->operands[lane]), lane);
  }
  if (of->operand_count > 1) return whole;
  return llvm_define(to, "shufflevector %s %s, %s poison, <%d x i32> zeroinitializer", type, whole,
                     type, of->type.lanes);
}

const char *llvm_shuffle(llvm_printer *to, const instruction *of) {
  text picks = {.memory = to->code->memory};
  for (int lane = 0; lane < of->type.lanes; lane++) {
    text_print(&picks, "%si32 %d", lane ? ", " : "", of->as.picks[lane]);
  }
  const char *low = llvm_typed(to, of->operands[0]);
  return llvm_define(to, "shufflevector %s, %s, <%d x i32> <%s>", low,
                     llvm_typed(to, of->operands[1]), of->type.lanes, text_string(&picks));
}

const char *llvm_dot_pairs(llvm_printer *to, const instruction *of) {
  arena *memory = to->code->memory;
  const char *words = llvm_type(to, of->type);
  const char *pairs = llvm_type(to, (value_type){TN_I16, 2 * of->type.lanes});
  const char *name = of->type.lanes == 16 ? "avx512.pmaddw.d.512" : "avx2.pmadd.wd";
  llvm_declare(to,
               format_string(memory, "declare %s @llvm.x86.%s(%s, %s)", words, name, pairs, pairs));
  const char *x = cast(to, "bitcast", words, llvm_operand(to, of->operands[0]), pairs);
  const char *y = cast(to, "bitcast", words, llvm_operand(to, of->operands[1]), pairs);
  const char *dot =
      llvm_define(to, "call %s @llvm.x86.%s(%s %s, %s %s)", words, name, pairs, x, pairs, y);
  return llvm_define(to, "add %s %s, %s", words, dot, llvm_operand(to, of->operands[2]));
}
