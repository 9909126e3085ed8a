/* Kernels as functions of LLVM IR, with the signature of the C dialect's. Blocks become branches,
 * and an accumulator is a stack slot, which LLVM turns into a register. */
#include "render/llvm_printer.h"

static void print_block(llvm_printer *to, const block *contents);

/* ---- Control */

/* Goes on where `condition` holds. Returns the number of the labels. */
static int open_if(llvm_printer *to, const char *condition) {
  int n = to->label_count++;
  text_print(to->out, "  br i1 %s, label %%then%d, label %%else%d\nthen%d:\n", condition, n, n, n);
  return n;
}

static void open_else(llvm_printer *to, int n) {
  text_print(to->out, "  br label %%end%d\nelse%d:\n", n, n);
}

static void close_if(llvm_printer *to, int n) {
  text_print(to->out, "  br label %%end%d\nend%d:\n", n, n);
}

static void print_if(llvm_printer *to, const instruction *choice) {
  int n = open_if(to, llvm_guard(to, choice->guard));
  print_block(to, choice->body);
  open_else(to, n);
  if (choice->otherwise) print_block(to, choice->otherwise);
  close_if(to, n);
}

/* Metadata is numbered through the unit, so a request to unroll takes its count as its number. */
static const char *unrolling(llvm_printer *to, int count) {
  arena *memory = to->code->memory;
  if (!count) return "";
  llvm_declare(
      to, format_string(memory, "!%d = distinct !{!%d, !{!\"llvm.loop.unroll.count\", i32 %d}}",
                        count, count, count));
  return format_string(memory, ", !llvm.loop !%d", count);
}

static void print_range(llvm_printer *to, const instruction *loop) {
  const char *count = llvm_index(to, loop->index);
  const char *has_trips = llvm_define(to, "icmp sgt i64 %s, 0", count);
  int n = to->label_count++;
  text_print(to->out, "  br i1 %s, label %%enter%d, label %%end%d\n", has_trips, n, n);
  text_print(to->out, "enter%d:\n  br label %%loop%d\nloop%d:\n", n, n, n);
  const char *counter = llvm_define(to, "phi i64 [0, %%enter%d], [%%next%d, %%repeat%d]", n, n, n);
  to->depth++;
  llvm_set_variable(to, loop->variable, counter);
  print_block(to, loop->body);
  to->depth--;
  text_print(to->out, "  br label %%repeat%d\nrepeat%d:\n", n, n);
  text_print(to->out, "  %%next%d = add nuw nsw i64 %s, 1\n", n, counter);
  text_print(to->out, "  %%more%d = icmp ne i64 %%next%d, %s\n", n, n, count);
  text_print(to->out, "  br i1 %%more%d, label %%loop%d, label %%end%d%s\nend%d:\n", n, n, n,
             unrolling(to, loop->as.unroll), n);
}

/* ---- Memory. Inputs and weights may lie at any address, and a masked access may start outside. */

static const char *masked_function(const llvm_printer *to, const char *deed, value_type type) {
  bool is_real = type.dtype == TN_F32 || type.dtype == TN_F64;
  return format_string(to->code->memory, "@llvm.masked.%s.v%d%c%d.p0", deed, type.lanes,
                       is_real ? 'f' : 'i', 8 * dtype_bytes(type.dtype));
}

static const char *load_from(llvm_printer *to, const char *address, const instruction *load) {
  const char *type = llvm_type(to, load->type);
  if (load->operand_count == 1) return llvm_define(to, "load %s, ptr %s, align 1", type, address);
  const value *mask = load->operands[1];
  const char *function = masked_function(to, "load", load->type);
  llvm_declare(to, format_string(to->code->memory, "declare %s %s(ptr, i32, %s, %s)", type,
                                 function, llvm_type(to, mask->type), type));
  return llvm_define(to, "call %s %s(ptr %s, i32 1, %s, %s zeroinitializer)", type, function,
                     address, llvm_typed(to, mask), type);
}

static const char *print_load(llvm_printer *to, const instruction *load) {
  if (!load->guard) return load_from(to, llvm_address(to, load), load);
  int n = open_if(to, llvm_guard(to, load->guard));
  const char *loaded = load_from(to, llvm_address(to, load), load);
  open_else(to, n);
  close_if(to, n);
  return llvm_define(to, "phi %s [%s, %%then%d], [zeroinitializer, %%else%d]",
                     llvm_type(to, load->type), loaded, n, n);
}

static void store_at(llvm_printer *to, const char *address, const instruction *store) {
  value_type type = store->operands[1]->type;
  const char *stored = llvm_typed(to, store->operands[1]);
  if (store->operand_count == 2) {
    text_print(to->out, "  store %s, ptr %s, align 1\n", stored, address);
    return;
  }
  const value *mask = store->operands[2];
  const char *function = masked_function(to, "store", type);
  llvm_declare(to, format_string(to->code->memory, "declare void %s(%s, ptr, i32, %s)", function,
                                 llvm_type(to, type), llvm_type(to, mask->type)));
  const char *lanes = llvm_typed(to, mask);
  text_print(to->out, "  call void %s(%s, ptr %s, i32 1, %s)\n", function, stored, address, lanes);
}

static void print_store(llvm_printer *to, const instruction *store) {
  int n = store->guard ? open_if(to, llvm_guard(to, store->guard)) : 0;
  store_at(to, llvm_address(to, store), store);
  if (!store->guard) return;
  open_else(to, n);
  close_if(to, n);
}

static void assign(llvm_printer *to, const value *accumulator, const value *assigned) {
  const char *stored = llvm_typed(to, assigned);
  text_print(to->out, "  store %s, ptr %s\n", stored, to->values[accumulator->id]);
}

/* ---- A target's own instructions */

/* The store is volatile, or LLVM would merge it with the plain one and drop the hint. */
static void print_stream(llvm_printer *to, const instruction *of) {
  int bytes = of->as.custom.immediate;
  const char *address = llvm_typed(to, of->operands[0]);
  const char *stored = llvm_typed(to, of->operands[2]);
  const char *number = llvm_define(to, "ptrtoint %s to i64", address);
  const char *excess = llvm_define(to, "and i64 %s, %d", number, bytes - 1);
  const char *is_aligned = llvm_define(to, "icmp eq i64 %s, 0", excess);
  int n = open_if(to, llvm_define(to, "and %s, %s", llvm_typed(to, of->operands[1]), is_aligned));
  text_print(to->out, "  store volatile %s, %s, align %d, !nontemporal !{i32 1}\n", stored, address,
             bytes);
  open_else(to, n);
  text_print(to->out, "  store %s, %s, align 1\n", stored, address);
  close_if(to, n);
}

static const char *print_choice(llvm_printer *to, const instruction *of, const char *order) {
  const char *type = llvm_type(to, of->type);
  const char *x = llvm_operand(to, of->operands[0]);
  const char *y = llvm_operand(to, of->operands[1]);
  const char *takes_x = llvm_define(to, "fcmp %s %s %s, %s", order, type, x, y);
  return llvm_define(to, "select <%d x i1> %s, %s %s, %s %s", of->type.lanes, takes_x, type, x,
                     type, y);
}

static const char *print_atomic_add(llvm_printer *to, const instruction *of) {
  const char *address = llvm_typed(to, of->operands[0]);
  const char *added = llvm_typed(to, of->operands[1]);
  return llvm_define(to, "atomicrmw %s %s, %s monotonic",
                     dtype_is(of->type.dtype, FLOATING) ? "fadd" : "add", address, added);
}

/* LLVM needs no VACATE, since it loads a constant again sooner than spill a sum. */
static const char *print_custom(llvm_printer *to, const instruction *of) {
  intrinsic which = of->as.custom.intrinsic;
  if (which == INTRINSIC_LESSER) return print_choice(to, of, "olt");
  if (which == INTRINSIC_GREATER) return print_choice(to, of, "ogt");
  if (which == INTRINSIC_DOT_PAIRS) return llvm_dot_pairs(to, of);
  if (which == INTRINSIC_ATOMIC_ADD) return print_atomic_add(to, of);
  if (which == INTRINSIC_STREAM) {
    print_stream(to, of);
  } else if (which == INTRINSIC_PREFETCH) {
    llvm_declare(to, "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)");
    text_print(to->out, "  call void @llvm.prefetch.p0(%s, i32 0, i32 2, i32 1)\n",
               llvm_typed(to, of->operands[0]));
  } else if (which != INTRINSIC_VACATE) {
    raise_error(TN_ERROR_INTERNAL, "no way to spell %s in LLVM IR", intrinsic_name(which));
  }
  return NULL;
}

/* ---- Instructions */

/* Returns the operand that stands for the instruction's value, if it has one. */
static const char *print_instruction(llvm_printer *to, const instruction *at) {
  static const value_type index_type = {TN_I64, 1};
  value *const *operands = at->operands;
  switch (at->opcode) {
    case INSTR_GLOBAL:
    case INSTR_MAP:
    case INSTR_SIZE: break;
    case INSTR_SHARED:
      return llvm_define(to, "getelementptr i8, ptr %%shared_memory, i64 %d",
                         at->as.memory.offset_bytes);
    case INSTR_ACCUMULATOR: assign(to, at, operands[0]); break;
    case INSTR_ASSIGN: assign(to, operands[0], operands[1]); break;
    case INSTR_BLOCK_INDEX: llvm_set_variable(to, at->variable, "%block_index"); break;
    case INSTR_LET:
      llvm_set_variable(
          to, at->variable,
          at->index ? llvm_index(to, at->index)
                    : llvm_convert(to, llvm_operand(to, operands[0]), operands[0]->type, TN_I64));
      break;
    case INSTR_RANGE: print_range(to, at); break;
    case INSTR_IF: print_if(to, at); break;
    case INSTR_CONSTANT: return llvm_constant(to, at->type, at->as.constant);
    case INSTR_INDEX:
      return llvm_convert(to, llvm_index(to, at->index), index_type, at->type.dtype);
    case INSTR_CONDITION: return llvm_guard(to, at->guard);
    case INSTR_ADDRESS: return llvm_address(to, at);
    case INSTR_LOAD: return print_load(to, at);
    case INSTR_STORE: print_store(to, at); break;
    case INSTR_ALU: return llvm_alu(to, at);
    case INSTR_CAST:
      return llvm_convert(to, llvm_operand(to, operands[0]), operands[0]->type, at->type.dtype);
    case INSTR_BITCAST: return llvm_reinterpret(to, at);
    case INSTR_VECTOR: return llvm_vector(to, at);
    case INSTR_EXTRACT:
      return llvm_define(to, "extractelement %s, i32 %d", llvm_typed(to, operands[0]), at->as.lane);
    case INSTR_SHUFFLE: return llvm_shuffle(to, at);
    case INSTR_CUSTOM: return print_custom(to, at);
    case INSTR_THREAD_INDEX:
    case INSTR_SYNC:
    case INSTR_MATRIX: UNREACHABLE(); /* a block is one thread */
  }
  return to->values[at->id];
}

static void take_role(llvm_printer *to, const instruction *at) {
  to->role = at->variable ? variable_name(at->variable, to->given)
             : at->name   ? value_name(to->given, at)
                          : "v";
}

static void print_block(llvm_printer *to, const block *contents) {
  FOR_EACH (next, contents->instructions) {
    take_role(to, *next);
    to->values[(*next)->id] = print_instruction(to, *next);
  }
}

/* ---- Kernels */

/* Buffers come first, then sizes. */
static void unpack_arguments(llvm_printer *to) {
  int count = 0;
  for (int are_sizes = 0; are_sizes < 2; are_sizes++) {
    FOR_EACH (next, to->code->body.instructions) {
      const instruction *at = *next;
      if (at->opcode != (are_sizes ? INSTR_SIZE : INSTR_GLOBAL)) continue;
      take_role(to, at);
      const char *place = llvm_define(to, "getelementptr i64, ptr %%arguments, i64 %d", count++);
      to->values[at->id] = llvm_define(to, "load %s, ptr %s", are_sizes ? "i64" : "ptr", place);
      if (are_sizes) llvm_set_variable(to, at->variable, to->values[at->id]);
    }
  }
}

static void reserve_accumulator(instruction *at, void *state) {
  llvm_printer *to = state;
  if (at->opcode != INSTR_ACCUMULATOR) return;
  take_role(to, at);
  to->values[at->id] = llvm_define(to, "alloca %s", llvm_type(to, at->type));
}

rendered_kernel render_llvm_kernel(arena *memory, const lowered_kernel *code) {
  text out = {.memory = code->memory};
  llvm_printer to = {.out = &out,
                     .code = code,
                     .given = names_create(code),
                     .values = NEW_ARRAY(code->memory, const char *, code->instruction_count),
                     .variables = {.memory = code->memory},
                     .lasting = memory,
                     .declared = {.memory = code->memory}};
  ENSURE(code->index_dtype == TN_I64);
  text_print(&out, "; %s\n", code->summary);
  text_print(&out,
             "define void @%s(ptr %%arguments, i64 %%block_index, ptr noalias %%shared_memory) "
             "nounwind {\n",
             code->name);
  block_walk(&code->body, reserve_accumulator, &to);
  unpack_arguments(&to);
  print_block(&to, &code->body);
  text_append(&out, "  ret void\n}\n");
  return (rendered_kernel){arena_copy(memory, out.bytes, out.length + 1), to.needs, 0};
}
