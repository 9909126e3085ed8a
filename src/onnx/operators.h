/* The operators that can be imported. To add one, write its arithmetic in src/ops, a translator
 * that reads its attributes in its family's file, and a line in the table in operators.c. */
#ifndef TENTER_ONNX_OPERATORS_H
#define TENTER_ONNX_OPERATORS_H

#include "onnx/call.h"
#include "ops/reductions.h"

/* Returns the node's first output, and sets any others. */
typedef const node *translator(onnx_call *call);

struct onnx_operator {
  const char *name;
  translator *translate; /* or NULL, if it is expanded into other steps */
  /* What a translator that serves several operators applies: */
  union {
    unary_op *unary;
    binary_op *binary;
    reduction_op *reduction;
    alu_op alu;
    expander *expand;
  };
};

const onnx_operator *onnx_find_operator(const char *name); /* or NULL */

/* import.c: for the operators that src/flow runs. It raises. */
translator onnx_between_stages;

/* translate_elementwise.c */
translator onnx_unary, onnx_binary, onnx_variadic, onnx_mean, onnx_where, onnx_mod, onnx_bit_shift;
translator onnx_cast, onnx_cast_like, onnx_bit_cast, onnx_clip, onnx_is_inf;
translator onnx_identity, onnx_dropout;
translator onnx_gelu, onnx_elu, onnx_selu, onnx_celu, onnx_leaky_relu, onnx_prelu;
translator onnx_thresholded_relu, onnx_hard_sigmoid, onnx_swish, onnx_shrink;
translator onnx_geglu, onnx_swiglu;

/* translate_shapes.c */
translator onnx_constant, onnx_constant_of_shape, onnx_shape, onnx_size, onnx_range, onnx_eye_like;
translator onnx_reshape, onnx_flatten, onnx_squeeze, onnx_unsqueeze, onnx_transpose, onnx_expand;
translator onnx_depth_to_space, onnx_space_to_depth;
translator onnx_slice, onnx_split, onnx_concat, onnx_tile, onnx_pad, onnx_trilu, onnx_one_hot;
translator onnx_gather, onnx_gather_elements, onnx_gather_nd, onnx_if;

/* translate_reductions.c */
translator onnx_reduce, onnx_arg_extreme, onnx_accumulate, onnx_softmax;
translator onnx_layer_norm, onnx_rms_norm, onnx_batch_norm, onnx_instance_norm, onnx_group_norm;
translator onnx_lp_normalization, onnx_mean_variance_normalization, onnx_lrn;
reduction_op onnx_hardmax_along;

/* translate_products.c */
translator onnx_gemm, onnx_einsum, onnx_attention, onnx_rotary_embedding;

/* translate_images.c */
translator onnx_conv, onnx_conv_transpose;
translator onnx_max_pool, onnx_average_pool, onnx_lp_pool, onnx_global_pool, onnx_global_lp_pool;
translator onnx_resize, onnx_upsample;

#endif
