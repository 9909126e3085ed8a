/* Stand-ins for the CUDA dialect's functions of inline PTX, under the names that it gives them.
 * They follow the PTX manual's layouts. This is a part of shim.h. */

/* ---- Numbers. Approximations err on purpose, though by less than they may. */

inline float widen_bf16_bits(unsigned bits) {
  return __uint_as_float(bits << 16);
}

inline float widen_f16(unsigned short bits) {
  unsigned size = (bits & 0x7fffu) << 13;
  float value =
      size >= 0x7c00u << 13 ? __uint_as_float(size | 0x7f800000) : __uint_as_float(size) * 0x1p112f;
  return bits & 0x8000 ? -value : value;
}

inline unsigned shift_rounding(unsigned bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

inline unsigned round_to_bf16(float x) {
  return isnan(x) ? 0x7fff : shift_rounding(__float_as_uint(x), 16);
}

inline unsigned round_to_f16(float x) {
  float size = fabsf(x);
  unsigned bits = size < 0x1p-14f  ? (unsigned)rintf(size * 0x1p24f)
                  : size < 0x1p16f ? shift_rounding(__float_as_uint(size) - (112 << 23), 13)
                                   : 0x7c00;
  return isnan(x) ? 0x7fff : bits | (__float_as_uint(x) >> 16 & 0x8000);
}

inline unsigned round_pair_bf16(float low, float high) {
  return round_to_bf16(low) | round_to_bf16(high) << 16;
}

inline unsigned round_pair_f16(float low, float high) {
  return round_to_f16(low) | round_to_f16(high) << 16;
}

inline float max_f32(float x, float y) {
  return x < y || isnan(y) ? y : x;
}

inline float min_f32(float x, float y) {
  return y < x || isnan(y) ? y : x;
}

inline float quick_exp2_f32(float x) {
  return x < -126 ? 0 : exp2f(x);
}

inline float quick_log2_f32(float x) {
  return log2f(x);
}

inline float quick_tanh_f32(float x) {
  return __uint_as_float(shift_rounding(__float_as_uint(tanhf(x)), 12) << 12);
}

inline float quick_divide_f32(float x, float y) {
  return x * (1 / y);
}

/* ---- Copies */

#define __cvta_generic_to_shared mock_shared_offset
#define commit_copies mock_commit_copies

inline void copy(void *to, const void *from, bool is_wanted) {
  mock_start_copy(to, is_wanted ? from : nullptr, 16);
}

#define copy_small_4(to, from, is_wanted) mock_start_copy(to, (is_wanted) ? from : nullptr, 4)
#define copy_small_8(to, from, is_wanted) mock_start_copy(to, (is_wanted) ? from : nullptr, 8)

#define await_copies() mock_await_copies(0)
#define await_copies_1() mock_await_copies(1)
#define await_copies_2() mock_await_copies(2)
#define await_copies_3() mock_await_copies(3)
#define await_copies_4() mock_await_copies(4)
#define await_copies_5() mock_await_copies(5)
#define await_copies_6() mock_await_copies(6)

/* ---- A warp's matrix unit */

/* Lanes 8s to 8s + 7 name the lines of square s, and each lane gets one pair from every square. */
template <class Words>
Words mock_load_squares(const void *line, bool transposes) {
  if (mock_shared_offset(line) % 16) mock_fail("misaligned line of a square");
  const unsigned short *const *lines = warp_exchange((const unsigned short *)line);
  int row = mock_lane() / 4, column = mock_lane() % 4 * 2;
  Words words = {};
  for (int square = 0; square < 4; square++, lines += 8) {
    for (int half = 0; half < 2; half++) {
      unsigned element = transposes ? lines[column + half][row] : lines[row][column + half];
      words.lane[square] |= element << 16 * half;
    }
  }
  return words;
}
#define load_squares_u32x4(line) mock_load_squares<u32x4>(line, false)
#define load_squares_u32x4_1(line) mock_load_squares<u32x4>(line, true)

enum mock_format { MOCK_bf16, MOCK_f16, MOCK_f32 };

/* Element `index` of those that begin at `bytes`. Of an f32, matrix units ignore the low bits. */
inline float mock_element(mock_format format, const void *bytes, int index) {
  if (format == MOCK_f32) return __uint_as_float(((const unsigned *)bytes)[index] & ~0x1fffu);
  unsigned short bits = ((const unsigned short *)bytes)[index];
  return format == MOCK_f16 ? widen_f16(bits) : widen_bf16_bits(bits);
}

struct mock_fragments {
  unsigned left[4], right[2];
};

__attribute__((noinline)) inline void mock_warp_matrix(mock_format format, float *const (&sums)[4],
                                                       mock_fragments own) {
  const mock_fragments *all = warp_exchange(own);
  for (int i = 0; i < 4; i++) {
    const mock_fragments *row = all + mock_lane() / 4 * 4;
    const mock_fragments *column = all + (mock_lane() % 4 * 2 + i % 2) * 4;
    for (int word = 0; word < 8; word++) {
      for (int j = 0; j < (format == MOCK_f32 ? 1 : 2); j++) {
        *sums[i] += mock_element(format, &row[word % 4].left[word / 4 * 2 + i / 2], j) *
                    mock_element(format, &column[word % 4].right[word / 4], j);
      }
    }
  }
}

#define WARP_MATRIX(type)                                                                 \
  template <class... Words>                                                               \
  void matrix_m16_rr_##type##_8(float &a, float &b, float &c, float &d, Words... words) { \
    mock_warp_matrix(MOCK_##type, {&a, &b, &c, &d}, {words...});                          \
  }

/* ---- Gates */

struct mock_gate {
  unsigned char phase;
  unsigned arrivals : 12, missing : 12;
  int bytes;
};

inline void mock_count(void *address, int arrivals, int bytes) {
  mock_gate &gate = *(mock_gate *)address;
  gate.missing -= arrivals;
  gate.bytes += bytes;
  if (!gate.missing && !gate.bytes) gate = {!gate.phase, gate.arrivals, gate.arrivals, 0};
}

/* Whether this thread is the one of its warp that acts. */
inline bool mock_elect() {
  __syncwarp();
  return mock_lane() == 0;
}

inline void create_gate(void *gate, unsigned arrivals) {
  if (mock_elect()) *(mock_gate *)gate = {0, arrivals, arrivals, 0};
}

inline void expect_bytes(void *gate, int bytes) {
  if (mock_elect()) mock_count(gate, 1, bytes);
}

inline void arrive(void *gate) {
  mock_count(gate, 1, 0);
}

inline void *mock_in_block(const void *address, unsigned rank) {
  return mock_shared_address(mock_shared_offset(address), rank);
}

inline void arrive_in(void *gate, unsigned rank) {
  arrive(mock_in_block(gate, rank));
}

inline void arrive_after_copies(void *gate) {
  mock_await_copies(-1);
  arrive(gate);
}

inline void await_gate(void *gate, unsigned phase) {
  mock_await_change(&((mock_gate *)gate)->phase, phase & 1);
}

inline void bulk_copy(void *to, const void *from, unsigned bytes, void *gate) {
  if (!bytes || (mock_shared_offset(to) | (size_t)from | bytes) % 16)
    mock_fail("misaligned bulk copy");
  if (!mock_elect()) return;
  memcpy(to, from, bytes);
  arrive(gate);
}

inline void spread_bytes(void *to, const void *from, unsigned bytes, void *gate) {
  if (!bytes || (mock_shared_offset(to) | (size_t)from | bytes) % 16)
    mock_fail("misaligned bulk copy");
  if (!mock_elect()) return;
  mock_count(gate, 1, 2 * bytes);
  for (unsigned rank = 0; rank < 2; rank++) {
    memcpy(mock_in_block(to, rank), from, bytes);
    mock_count(mock_in_block(gate, rank), 0, -(int)bytes);
  }
}

/* ---- Tensor maps. Boxes move at once. */

struct mock_box {
  const void *map;
  int column, line, sheet;
};

/* Between global memory and one block's shared memory. Returns the bytes of the box. */
__attribute__((noinline)) inline int mock_move_box(mock_box box, const void *shared, unsigned rank,
                                                   bool stores) {
  static const char zeros[4] = {};
  const mock_map &map = *(const mock_map *)box.map;
  unsigned first = mock_shared_offset(shared), bytes = 128 * map.box_lines;
  mock_shared_offset((const char *)shared + bytes - 1);
  if (first % 1024 || box.column * map.element_bytes % 16) mock_fail("misaligned box");
  for (unsigned at = 0; at < bytes; at += map.element_bytes) {
    long long column = box.column + at % 128 / map.element_bytes, line = box.line + (int)at / 128;
    bool is_inside = column >= 0 && column < map.extents[0] && line >= 0 && line < map.extents[1] &&
                     box.sheet >= 0;
    char *near = mock_shared_address(first + (at ^ (at >> 7 & 7) << 4), rank);
    char *far = map.address + box.sheet * map.strides_bytes[1] + line * map.strides_bytes[0] +
                column * map.element_bytes;
    if (!stores) memcpy(near, is_inside ? far : zeros, map.element_bytes);
    if (stores && is_inside) memcpy(far, near, map.element_bytes);
  }
  return bytes;
}

inline void mock_fetch_box(void *to, void *gate, mock_box box, unsigned rank, unsigned end_rank) {
  if (!mock_elect()) return;
  for (; rank < end_rank; rank++)
    mock_count(mock_in_block(gate, rank), 0, -mock_move_box(box, to, rank, false));
}

#define fetch_box(to, gate, map, ...) \
  mock_fetch_box(to, gate, {&map, __VA_ARGS__}, mock_cluster_rank(), mock_cluster_rank() + 1)
#define spread_box(to, gate, map, ...) mock_fetch_box(to, gate, {&map, __VA_ARGS__}, 0, 2)
#define store_box(from, map, ...) \
  (mock_elect() && mock_move_box({&map, __VA_ARGS__}, from, mock_cluster_rank(), true))
#define prefetch_map(map) __syncwarp()
#define commit_stores __syncwarp
#define await_stores __syncwarp
#define await_stores_1 __syncwarp

/* ---- A warpgroup's matrix unit. It works at once, each thread on its own sums. */

inline float mock_described(mock_format format, unsigned long long description, bool is_transposed,
                            int row, int depth) {
  unsigned start = (description & 0x3fff) << 4, leading = (description >> 16 & 0x3fff) << 4;
  unsigned stride = (description >> 32 & 0x3fff) << 4;
  unsigned line = is_transposed ? depth : row;
  unsigned along = (is_transposed ? row : depth) * (format == MOCK_f32 ? 4 : 2);
  unsigned offset = start + line / 8 * stride;
  if (description >> 62 == 1) {
    offset += along / 128 * leading + line % 8 * 128 + along % 128;
    offset ^= (offset >> 7 & 7) << 4;
  } else {
    offset += along / 16 * leading + line % 8 * 16 + along % 16;
  }
  return mock_element(format, mock_shared_address(offset, mock_cluster_rank()), 0);
}

struct mock_operand {
  float *sum;
  unsigned long long description;
  mock_operand(float &held) : sum(&held) {}
  mock_operand(unsigned pair) : description(pair) {}
  mock_operand(unsigned long long given) : description(given) {}
};

/* The left operand is a description, or four words of fragments. */
__attribute__((noinline)) inline void mock_warpgroup_matrix(mock_format format, const char *places,
                                                            const mock_operand *operands,
                                                            int count) {
  const mock_operand *given = operands + count;
  const mock_fragments *held = nullptr;
  mock_fragments own = {};
  if (places[0] == 'r') {
    for (int i = 0; i < 4; i++) own.left[i] = given[i].description;
    held = warp_exchange(own) + mock_lane() / 4 * 4;
  }
  for (int k = 0; k < (format == MOCK_f32 ? 8 : 16); k++) {
    float left[2];
    for (int half = 0; half < 2; half++) {
      int row = threadIdx.x % 128 / 32 * 16 + mock_lane() / 4 + 8 * half;
      left[half] = held ? mock_element(format, &held[k / 2 % 4].left[k / 8 * 2 + half], k % 2)
                        : mock_described(format, given->description, places[0] == 't', row, k);
    }
    for (int i = 0; i < count; i += 1 + i % 2 * 2) {
      int column = i / 4 * 8 + mock_lane() % 4 * 2 + i % 2;
      float right =
          mock_described(format, given[held ? 4 : 1].description, places[1] == 't', column, k);
      *operands[i].sum += left[0] * right;
      *operands[i + 2].sum += left[1] * right;
    }
  }
}

#define WARPGROUP_MATRIX(places, type, columns)                                                   \
  template <class... Operands>                                                                    \
  __attribute__((noinline)) void matrix_m64_##places##_##type##_##columns(Operands &&...given) {  \
    const mock_operand operands[] = {given...};                                                   \
    mock_warpgroup_matrix(MOCK_##type, #places, operands, columns / 2);                           \
  }                                                                                               \
  template <class... Operands>                                                                    \
  __attribute__((noinline)) void product_m64_##places##_##type##_##columns(Operands &&...given) { \
    const mock_operand operands[] = {given...};                                                   \
    for (int i = 0; i < columns / 2; i++) *operands[i].sum = 0;                                   \
    mock_warpgroup_matrix(MOCK_##type, #places, operands, columns / 2);                           \
  }
#define EVERY_WIDTH(layouts, type)     \
  WARPGROUP_MATRIX(layouts, type, 32)  \
  WARPGROUP_MATRIX(layouts, type, 64)  \
  WARPGROUP_MATRIX(layouts, type, 128) \
  WARPGROUP_MATRIX(layouts, type, 192) \
  WARPGROUP_MATRIX(layouts, type, 256)
#define EVERY_LAYOUT(type) \
  EVERY_WIDTH(nn, type)    \
  EVERY_WIDTH(nt, type)    \
  EVERY_WIDTH(tn, type) EVERY_WIDTH(tt, type) EVERY_WIDTH(rn, type) EVERY_WIDTH(rt, type)

/* clang-format off */
WARP_MATRIX(bf16) WARP_MATRIX(f16) WARP_MATRIX(f32)
EVERY_LAYOUT(bf16) EVERY_LAYOUT(f16) EVERY_WIDTH(nn, f32)
/* clang-format on */
#undef WARP_MATRIX
#undef WARPGROUP_MATRIX
#undef EVERY_WIDTH
#undef EVERY_LAYOUT

#define commit_matrices __syncwarp
#define shed_registers_72 __syncwarp
#define shed_registers_24 __syncwarp
#define shed_registers_40 __syncwarp
#define claim_registers_216 __syncwarp
#define claim_registers_232 __syncwarp
#define claim_registers_240 __syncwarp

    inline void begin_matrices() {
  __syncwarp();
}

inline void await_matrices() {
  __syncwarp();
}

inline void await_matrices_1() {
  __syncwarp();
}

inline void await_matrices_2() {
  __syncwarp();
}

template <class Register>
void keep_in_order(Register &) {}
inline void publish() {}

inline int opaque_one_i32() {
  return 1;
}

/* ---- Clusters, and the order of kernels */

#define cluster_barrier mock_sync_cluster

inline void send(void *to, void *gate, unsigned rank, float a, float b, float c, float d) {
  *(float4 *)mock_shared_address(mock_shared_offset(to), rank) = {a, b, c, d};
  mock_count(mock_shared_address(mock_shared_offset(gate), rank), 0, -(int)sizeof(float4));
}

inline void admit_next() {}
inline void await_previous() {}
