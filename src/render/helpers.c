/* Types and helper functions: made from the dialect's templates, as kernels come to need them. */
#include <string.h>

#include "render/printer.h"

const dialect *dialect_of(const target *machine) {
  switch (machine->language) {
    case LANGUAGE_C: return &c_dialect;
    case LANGUAGE_CUDA: return &cuda_dialect;
    case LANGUAGE_OPENCL: return machine->warp_size ? &opencl_gpu_dialect : &opencl_cpu_dialect;
    case LANGUAGE_METAL: return &metal_dialect;
    case LANGUAGE_LLVM: break;
  }
  UNREACHABLE();
}

/* A lane of a mask is 32 bits wide. */
static int element_bytes(value_type type) {
  return type.dtype == TN_BOOL && type.lanes > 1 ? 4 : dtype_bytes(type.dtype);
}

static const char *placeholder(printer *to, char letter, value_type type, int immediate) {
  arena *memory = to->code->memory;
  const char *element = to->language->element_types[type.dtype];
  switch (letter) {
    case 'T': return use_type(to, type);
    case 'E': return element ? element : tn_dtype_name(type.dtype);
    case 'L': return format_string(memory, "%d", type.lanes);
    case 'B': return format_string(memory, "%d", type.lanes * element_bytes(type));
    case 'I':
      return use_type(to, (value_type){dtype_integer(SIGNED, element_bytes(type)), type.lanes});
    case 'M': return use_type(to, (value_type){TN_BOOL, type.lanes});
    case 'F': return type.dtype == TN_F32 ? "f" : "";
    case 'K': return format_string(memory, "%d", immediate);
    case 'X': return format_string(memory, "%x", (unsigned)immediate);
    case 'R': return format_string(memory, "%d", to->code->resident_blocks);
    default: UNREACHABLE();
  }
}

const char *fill_in(printer *to, const char *source, const char *name, value_type type,
                    int immediate) {
  text filled = {.memory = to->code->memory};
  for (const char *mark; (mark = strchr(source, '$')); source = mark + 2) {
    const char *filling = mark[1] == 'N' ? name : placeholder(to, mark[1], type, immediate);
    text_print(&filled, "%.*s%s", (int)(mark - source), source, filling);
  }
  text_append(&filled, source);
  return text_string(&filled);
}

static bool fits(const helper *candidate, value_type type, unsigned features) {
  return (!candidate->dtypes || (candidate->dtypes & DTYPE_BIT(type.dtype))) &&
         (!candidate->element_bytes || candidate->element_bytes == element_bytes(type)) &&
         (!candidate->bytes || candidate->bytes == element_bytes(type) * type.lanes) &&
         (candidate->features & features) == candidate->features;
}

static const char *define(printer *to, const char *kind, const char *name, value_type type,
                          int immediate) {
  const void **known = table_place(&to->spelled, name, strlen(name));
  if (*known) return *known;
  *known = name;
  for (const helper *candidate = to->language->helpers; candidate->name; candidate++) {
    if (strcmp(candidate->name, kind) != 0) continue;
    if (!fits(candidate, type, to->code->machine->features)) continue;
    const char *source = candidate->source;
    if (candidate->compose)
      source = candidate->compose(to->code->memory, source, type.dtype, immediate);
    const char *definition = fill_in(to, source, name, type, immediate);
    PUSH(to->lasting, to->needs, format_string(to->lasting, "%s", definition));
    return name;
  }
  raise_error(TN_ERROR_INTERNAL, "no way to spell %s for %s", name,
              to->code->machine->architecture);
}

const char *use_type(printer *to, value_type type) {
  const char *name = type_name(to->code->memory, type);
  return type.lanes > 1 ? define(to, "type", name, type, 0) : name;
}

const char *use_helper(printer *to, const char *name, value_type type, int immediate) {
  text full = {.memory = to->code->memory};
  text_append(&full, name);
  if (type.lanes) text_print(&full, "_%s", use_type(to, type));
  if (immediate) text_print(&full, "_%d", immediate);
  return define(to, name, text_string(&full), type, immediate);
}
