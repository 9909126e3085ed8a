/* The operators that can be imported. To add one, write its arithmetic in src/ops, a translator
 * that reads its attributes in its family's file, and a line in the table in operators.c. */
#ifndef TENTER_ONNX_OPERATORS_H
#define TENTER_ONNX_OPERATORS_H

#include "onnx/call.h"
#include "ops/reductions.h"
#include "ops/windows.h"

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
translator onnx_identity;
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
translator onnx_log_cumulative_sum_exp;
reduction_op onnx_log_softmax_along, onnx_hardmax_along;

/* translate_products.c */
translator onnx_matmul, onnx_grouped_matmul, onnx_gemm, onnx_einsum;
translator onnx_attention, onnx_flex_attention, onnx_rotary_embedding;

/* translate_images.c */
translator onnx_conv, onnx_conv_transpose, onnx_causal_conv;
translator onnx_max_pool, onnx_average_pool, onnx_lp_pool, onnx_global_pool, onnx_global_lp_pool;
translator onnx_resize, onnx_upsample;
sliding onnx_sliding(const onnx_call *call, int spatial); /* from the usual attributes */

/* translate_sampling.c */
translator onnx_grid_sample, onnx_affine_grid, onnx_max_roi_pool;
translator onnx_deform_conv, onnx_col2im, onnx_max_unpool;
expander onnx_expand_roi_align;

/* translate_scatters.c */
translator onnx_scatter_elements, onnx_scatter_nd, onnx_tensor_scatter;
translator onnx_top_k, onnx_reverse_sequence, onnx_center_crop_pad;

/* translate_recurrent.c */
expander onnx_expand_recurrent, onnx_expand_quantized_lstm, onnx_expand_linear_attention;

/* translate_signals.c */
translator onnx_dft, onnx_stft, onnx_mel_weight_matrix;
translator onnx_hann_window, onnx_hamming_window, onnx_blackman_window;

/* translate_random.c */
expander onnx_expand_random, onnx_expand_dropout;

/* translate_losses.c */
translator onnx_negative_log_likelihood_loss, onnx_softmax_cross_entropy_loss;

/* translate_quantized.c */
translator onnx_quantize_linear, onnx_dequantize_linear, onnx_dynamic_quantize_linear;
translator onnx_matmul_integer, onnx_q_linear_matmul, onnx_conv_integer, onnx_q_linear_conv;
translator onnx_matmul_integer_to_float, onnx_dynamic_quantize_matmul, onnx_q_gemm;
translator onnx_q_linear_unary, onnx_q_linear_binary, onnx_q_linear_where, onnx_q_linear_concat;
translator onnx_q_attention;

/* A MatMul, Gemm (but for its addend) or Conv of what DequantizeLinear gave, computed on the 8-bit
 * codes; NULL if the operands are anything else. */
const node *onnx_product_of_codes(const onnx_call *call);
const node *onnx_convolution_of_codes(const onnx_call *call);

/* translate_retired.c */
translator onnx_named_activation, onnx_parametric_softplus, onnx_scale, onnx_image_scaler,
    onnx_crop;

/* translate_packed.c */
translator onnx_matmul_n_bits, onnx_matmul_bnb4, onnx_gather_block_quantized, onnx_pack,
    onnx_unpack;

/* translate_fused.c */
translator onnx_biased_activation, onnx_quick_gelu, onnx_fused_matmul;
translator onnx_fused_gemm, onnx_fused_conv;
translator onnx_skip_layer_norm, onnx_skip_rms_norm, onnx_embed_layer_norm;
translator onnx_packed_attention, onnx_multi_head_attention, onnx_group_query_attention;
translator onnx_fused_rotary_embedding;

typedef struct self_attention_inputs {
  int mask, past, score_addend; /* their places among the node's inputs */
} self_attention_inputs;

/* com.microsoft's Attention, from the queries, keys and values side by side. */
const node *onnx_attend_to_self(onnx_call *call, const node *projected, self_attention_inputs at);

#endif
