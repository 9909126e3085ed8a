#include "flow/datum.h"

#include <inttypes.h>
#include <string.h>

#include "ops/shapes.h"

enum { ALIGNMENT = 64 };

/* ---- The pool. A datum's own bytes follow it, and their room is a power of two. */

static char *own_bytes(datum *of) {
  char *end = (char *)(of + 1);
  return end + (-(uintptr_t)end & (ALIGNMENT - 1));
}

static void set_free(datum_pool *pool, datum *unused) {
  datum **first = &pool->free[unused->is_mirror][unused->size_class];
  unused->next_free = *first;
  *first = unused;
}

static datum *allocate_in(datum_pool *pool, int64_t size_bytes, bool is_mirror) {
  if (size_bytes > INT64_C(1) << 46) raise_error(TN_ERROR_MEMORY, "out of memory");
  int64_t room = power_of_two_above(larger(size_bytes, ALIGNMENT));
  int size_class = __builtin_ctzll((uint64_t)room);
  datum **first = &pool->free[is_mirror][size_class];
  if (!*first) {
    datum *added =
        arena_allocate(pool->memory, 1, sizeof(datum) + (is_mirror ? 0 : ALIGNMENT + (size_t)room));
    *added = (datum){.is_mirror = is_mirror, .size_class = size_class, .next_made = pool->made};
    if (is_mirror) added->bytes = workspace_allocate(pool->space, pool->memory, room);
    pool->made = added;
    pool->size_bytes += room;
    set_free(pool, added);
  }
  datum *made = *first;
  ENSURE(made);
  PUSH(pool->memory, pool->young, made);
  *first = made->next_free;
  *made = (datum){.bytes = is_mirror ? made->bytes : NULL,
                  .is_mirror = is_mirror,
                  .references = 1,
                  .size_class = size_class,
                  .next_made = made->next_made};
  return made;
}

static datum *allocate(datum_pool *pool, int64_t size_bytes) {
  return allocate_in(pool, size_bytes, false);
}

static void release(datum_pool *pool, datum *held) {
  if (!held || --held->references > 0) return;
  release(pool, held->base);
  release(pool, held->mirror);
  for (int64_t i = 0; !held->base && i < held->count; i++) release(pool, held->items[i]);
  set_free(pool, held);
}

void pool_reset(datum_pool *pool) {
  memset((void *)pool->free, 0, sizeof pool->free);
  pool->young.count = 0;
  for (datum *next = pool->made; next; next = next->next_made) set_free(pool, next);
}

void pool_release(datum_pool *pool, int mark) {
  while (pool->young.count > mark) release(pool, pool->young.items[--pool->young.count]);
}

void datum_assign(datum_pool *pool, datum **place, datum *held) {
  if (held) held->references++;
  release(pool, *place);
  *place = held;
}

void *pool_scratch(datum_pool *pool, int64_t count, size_t size_bytes) {
  return own_bytes(allocate(pool, saturating_multiply(count, (int64_t)size_bytes)));
}

/* ---- Shapes */

int64_t extent_count(const extent *of, int first, int end) {
  int64_t count = 1;
  for (int axis = first; axis < end; axis++) count = saturating_multiply(count, of->lengths[axis]);
  return count;
}

void extent_insert(extent *into, int axis, int64_t length, const void *symbol) {
  if (into->rank == MAX_USER_RANK) {
    raise_error(TN_ERROR_UNSUPPORTED, "a tensor may have at most %d axes", MAX_USER_RANK);
  }
  for (int i = into->rank++; i > axis; i--) {
    into->lengths[i] = into->lengths[i - 1];
    into->symbols[i] = into->symbols[i - 1];
  }
  into->lengths[axis] = length;
  into->symbols[axis] = symbol;
}

void extent_remove(extent *from, int axis) {
  for (from->rank--; axis < from->rank; axis++) {
    from->lengths[axis] = from->lengths[axis + 1];
    from->symbols[axis] = from->symbols[axis + 1];
  }
}

int64_t datum_count(const datum *of) {
  return extent_count(&of->dims, 0, of->dims.rank);
}

/* Of the elements from `axis` on. */
static int64_t row_bytes(tn_dtype dtype, const extent *dims, int axis) {
  return saturating_multiply(extent_count(dims, axis, dims->rank), dtype_bytes(dtype));
}

int64_t datum_size_bytes(const datum *of) {
  return row_bytes(of->dtype, &of->dims, 0);
}

const char *datum_describe(const datum *of, arena *memory) {
  if (of->kind != DATUM_TENSOR) return of->kind == DATUM_SEQUENCE ? "a sequence" : "empty";
  text out = {.memory = memory};
  text_print(&out, "%s[", tn_dtype_name(of->dtype));
  for (int axis = 0; axis < of->dims.rank; axis++) {
    text_print(&out, "%s%" PRId64, axis ? ", " : "", of->dims.lengths[axis]);
  }
  text_append(&out, "]");
  return text_string(&out);
}

/* ---- Tensors */

datum *datum_tensor(datum_pool *pool, tn_dtype dtype, const extent *dims) {
  datum *made = allocate(pool, row_bytes(dtype, dims, 0));
  made->dtype = dtype;
  made->dims = *dims;
  made->bytes = own_bytes(made);
  return made;
}

datum *datum_scalar(datum_pool *pool, tn_dtype dtype, int64_t value) {
  datum *made = datum_tensor(pool, dtype, &(extent){0});
  scalar_store(dtype, made->bytes, 0, scalar_of_integer(dtype, value));
  return made;
}

datum *datum_borrowing(datum_pool *pool, tn_dtype dtype, const extent *dims, const void *bytes) {
  datum *made = allocate(pool, 0);
  made->dtype = dtype;
  made->dims = *dims;
  made->bytes = (char *)bytes;
  made->is_borrowed = true;
  return made;
}

datum *datum_copying(datum_pool *pool, tn_dtype dtype, const extent *dims, const void *bytes) {
  datum *made = datum_tensor(pool, dtype, dims);
  if (datum_count(made) > 0) memcpy(made->bytes, bytes, (size_t)datum_size_bytes(made));
  return made;
}

datum *datum_view(datum_pool *pool, datum *of, const extent *dims, int64_t offset_bytes) {
  datum *made = datum_borrowing(pool, of->dtype, dims, of->bytes ? of->bytes + offset_bytes : NULL);
  made->is_borrowed = of->is_borrowed;
  if (!of->is_borrowed) datum_assign(pool, &made->base, of->base ? of->base : of);
  return made;
}

datum *datum_part(datum_pool *pool, datum *of, int axis, int64_t start, int64_t length) {
  extent dims = of->dims;
  dims.lengths[axis] = length;
  dims.symbols[axis] = NULL;
  if (extent_count(&dims, 0, dims.rank) == 0) return datum_tensor(pool, of->dtype, &dims);
  int64_t rows = extent_count(&dims, 0, axis);
  int64_t step = row_bytes(of->dtype, &dims, axis + 1);
  if (rows == 1) return datum_view(pool, of, &dims, start * step);
  datum *made = datum_tensor(pool, of->dtype, &dims);
  for (int64_t row = 0; row < rows; row++) {
    memcpy(made->bytes + row * length * step,
           of->bytes + (row * of->dims.lengths[axis] + start) * step, (size_t)(length * step));
  }
  return made;
}

datum *datum_layer(datum_pool *pool, datum *of, int axis, int64_t place) {
  datum *made = datum_part(pool, of, axis, place, 1);
  extent_remove(&made->dims, axis);
  return made;
}

/* `free_axis` may differ, unless it is -1. */
static void check_joinable(datum_pool *pool, const datum *first, const datum *next, int free_axis) {
  bool fits = next->kind == DATUM_TENSOR && next->dtype == first->dtype &&
              next->dims.rank == first->dims.rank;
  for (int axis = 0; fits && axis < first->dims.rank; axis++) {
    fits = axis == free_axis || next->dims.lengths[axis] == first->dims.lengths[axis];
  }
  if (fits) return;
  raise_error(TN_ERROR_ARGUMENT, "cannot join %s and %s", datum_describe(first, pool->memory),
              datum_describe(next, pool->memory));
}

datum *datum_join(datum_pool *pool, const datum *sequence, joining how) {
  const datum *first = sequence->items[0];
  extent dims = first->dims;
  int axis = op_axis(how.axis, dims.rank + how.is_new_axis);
  int64_t length = 0;
  for (int64_t i = 0; i < sequence->count; i++) {
    check_joinable(pool, first, sequence->items[i], how.is_new_axis ? -1 : axis);
    datum_fetch(pool, sequence->items[i]);
    length = saturating_add(length, how.is_new_axis ? 1 : sequence->items[i]->dims.lengths[axis]);
  }
  if (!how.is_new_axis) extent_remove(&dims, axis);
  extent_insert(&dims, axis, length, how.symbol);
  datum *made = datum_tensor(pool, first->dtype, &dims);
  int64_t rows = datum_count(made) ? extent_count(&dims, 0, axis) : 0;
  char *to = made->bytes;
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t i = 0; i < sequence->count; i++) {
      const datum *piece = sequence->items[how.is_reversed ? sequence->count - 1 - i : i];
      int64_t size_bytes = row_bytes(piece->dtype, &piece->dims, axis);
      if (size_bytes) memcpy(to, piece->bytes + row * size_bytes, (size_t)size_bytes);
      to += size_bytes;
    }
  }
  return made;
}

/* The result is a view of a store. The longest view of a store may use its spare room. */
datum *datum_extended(datum_pool *pool, const datum *head, const datum *tail, const void *symbol) {
  int axis = op_axis(0, head->dims.rank);
  check_joinable(pool, head, tail, axis);
  extent dims = head->dims;
  dims.lengths[axis] = saturating_add(dims.lengths[axis], tail->dims.lengths[axis]);
  dims.symbols[axis] = symbol;
  int64_t head_bytes = datum_size_bytes(head), size_bytes = row_bytes(head->dtype, &dims, 0);
  datum *store = head->base;
  if (!store || store->capacity <= size_bytes || datum_size_bytes(store) != head_bytes) {
    store = datum_tensor(pool, head->dtype, &dims);
    store->capacity = INT64_C(1) << store->size_class;
    if (head_bytes) memcpy(store->bytes, head->bytes, (size_t)head_bytes);
  }
  if (size_bytes > head_bytes) {
    memcpy(store->bytes + head_bytes, tail->bytes, (size_t)(size_bytes - head_bytes));
  }
  store->dims = dims;
  return datum_view(pool, store, &dims, 0);
}

/* ---- Mirrors */

/* A view of all of a tensor shares its mirror, unless that tensor may yet be extended. */
static datum *mirrored(const datum *of) {
  datum *base = of->base;
  bool is_whole = base && !base->capacity && datum_size_bytes(base) == datum_size_bytes(of);
  return is_whole ? base : (datum *)of;
}

static void add_mirror(datum_pool *pool, datum *to) {
  datum_assign(pool, &to->mirror, allocate_in(pool, datum_size_bytes(to), true));
}

void *datum_left_to_device(datum_pool *pool, datum *unfilled) {
  add_mirror(pool, unfilled);
  unfilled->is_stale = true;
  return unfilled->mirror->bytes;
}

void *datum_on_device(datum_pool *pool, const datum *of) {
  datum *whole = mirrored(of);
  if (whole->mirror) return whole->mirror->bytes;
  if (!whole->bytes) return NULL;
  add_mirror(pool, whole);
  workspace_copy(pool->space, (copy_request){whole->mirror->bytes, whole->bytes,
                                             datum_size_bytes(whole), .from_host = true});
  return whole->mirror->bytes;
}

void datum_fetch(datum_pool *pool, const datum *of) {
  datum *whole = mirrored(of);
  if (!whole->is_stale) return;
  workspace_copy(pool->space, (copy_request){whole->bytes, whole->mirror->bytes,
                                             datum_size_bytes(whole), .to_host = true});
  whole->is_stale = false;
}

/* ---- Sequences and optionals */

datum *datum_nothing(datum_pool *pool) {
  datum *made = allocate(pool, 0);
  made->kind = DATUM_NOTHING;
  return made;
}

datum *datum_sequence(datum_pool *pool, int64_t count) {
  datum *made = allocate(pool, saturating_multiply(count, sizeof(datum *)));
  made->kind = DATUM_SEQUENCE;
  made->items = (datum **)memset(own_bytes(made), 0, (size_t)count * sizeof(datum *));
  made->count = made->capacity = count;
  return made;
}

/* The result is a view of a store. The longest view of a store may use its spare room. */
datum *datum_appended(datum_pool *pool, datum *sequence, datum *item) {
  datum *store = sequence->base;
  if (!store || store->count != sequence->count || store->count == store->capacity) {
    store = datum_sequence(pool, 2 * sequence->count + 4);
    store->count = sequence->count;
    for (int64_t i = 0; i < store->count; i++) {
      datum_assign(pool, &store->items[i], sequence->items[i]);
    }
  }
  datum *made = datum_sequence(pool, 0);
  datum_assign(pool, &store->items[store->count++], item);
  datum_assign(pool, &made->base, store);
  made->items = store->items;
  made->count = store->count;
  return made;
}
