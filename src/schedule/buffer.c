#include "schedule/buffer.h"

buffer *buffer_create(graph *owner, tn_dtype dtype, const shape *dims, memory_scope scope) {
  buffer *made = NEW(owner->memory, buffer);
  *made = (buffer){.dtype = dtype, .scope = scope, .alias_group = made, .first_item = -1};
  made->layout = (layout){*dims, *dims, graph_number(owner, 0), {0}, dtype_bytes(dtype), 1};
  const expr *stride = graph_number(owner, 1);
  for (int axis = dims->rank - 1; axis >= 0; axis--) {
    made->layout.strides.dims[axis] = stride;
    stride = expr_mul(stride, dims->dims[axis]);
  }
  return made;
}

buffer *buffer_local(graph *owner, const char *name, tn_dtype dtype, int64_t rows, int64_t columns,
                     memory_scope scope) {
  shape dims = shape_of_numbers(owner->exprs, 2, (int64_t[]){rows, columns});
  buffer *made = buffer_create(owner, dtype, &dims, scope);
  made->name = name;
  return made;
}

buffer *buffer_part(graph *owner, buffer *whole, const shape *dims, int axis, const expr *start) {
  buffer *part = arena_copy(owner->memory, whole, sizeof *whole);
  part->layout.dims = *dims;
  part->layout.offset =
      expr_add(whole->layout.offset, expr_mul(start, whole->layout.strides.dims[axis]));
  return part;
}

buffer *buffer_movable_part(graph *owner, buffer *whole, const shape *dims, int axis,
                            late_number start) {
  buffer *part = buffer_part(owner, whole, dims, axis, start.variable);
  part->layout.start = start;
  return part;
}

const expr *buffer_offset(const buffer *in, const position *at) {
  const expr *offset = in->layout.offset;
  for (int axis = at->rank - 1; axis >= 0; axis--) {
    if (expr_is(in->layout.dims.dims[axis], 1)) continue;
    offset = expr_add(offset, expr_mul(at->dims[axis], in->layout.strides.dims[axis]));
  }
  return offset;
}

const expr *buffer_element_count(const buffer *of) {
  return shape_size(of->layout.offset->pool, &of->layout.dims);
}

const expr *buffer_size_bytes(const buffer *of) {
  return expr_times(buffer_element_count(of), dtype_bytes(of->dtype));
}
