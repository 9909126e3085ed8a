/* PyTorch's strided tensors as views of Tenter's row-major ones, so that no input is copied.
 *
 *   x[:, :5] of an [8, 7]       slice(input [8, 7])          axis 1 is padded; its pitch is 7
 *   x.t()                       permute(input)
 *   x.expand(4, 8)              expand(input [1, 8])
 *   x.unfold(0, 3, 1)           gather(input [span])         tangled; each stride is a pitch
 *
 * A layout says which views. Its pitches are sizes, so that one compilation can serve them all. */
#ifndef TENTER_ATEN_LAYOUT_H
#define TENTER_ATEN_LAYOUT_H

#include "graph/graph.h"

enum { MOST_PITCHES = MAX_USER_RANK + 1 };

/* Zeroed but for `order`, it is dense. It has no padding, so bytes can be compared. */
typedef struct aten_layout {
  axis_set repeated; /* the axes whose stride is 0 */
  axis_set
      padded; /* places in `order` with room to spare; the place after the last is an element */
  permutation order; /* the axes, from the outermost in memory */
  bool is_tangled;
  bool is_unaligned; /* it starts off a SLOT_ALIGNMENT boundary, where that matters */
} aten_layout;

/* Strides count elements, and none is negative. Writes layout_pitch_count pitches. */
aten_layout layout_of(int rank, const int64_t *lengths, const int64_t *strides, int64_t *pitches);

int layout_pitch_count(const aten_layout *how, int rank);
bool layout_is_dense(const aten_layout *how);

/* The shape of what lies in memory. With padding it may end later than the last element does, and
 * only layout_view may read it. */
shape layout_storage(graph *owner, const aten_layout *how, const shape *dims,
                     const expr *const *pitches);

const node *layout_view(const node *storage, const aten_layout *how, const shape *dims,
                        const expr *const *pitches);

/* The i64 offset of each element of a tensor with these strides. */
const node *strided_offsets(graph *owner, const shape *dims, const expr *const *strides);

#endif
