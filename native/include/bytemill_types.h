// The types that the C API (bytemill.h) shares with the convolution tiles. They are apart from it so that a new
// function in the API does not recompile those tiles, which are most of the build.
#ifndef BYTEMILL_TYPES_H
#define BYTEMILL_TYPES_H

#ifndef BM_DECLARATIONS_ONLY
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

// ---- Instruction sets

// A set's position among the descriptors of simd/meson.build. The numbers are no ranking. 0 is the portable set.
typedef uint32_t bm_isa;

typedef struct {
    const char *name;
    const char *features; // what the CPU must have
    int lanes;            // 32-bit values in a vector
    int panel_vectors;    // across a whole tile of a product
    int dot_depth;        // products that vi_dot adds into each lane: 2 of 16-bit words, or 4 of bytes
    bool signed_inputs;   // at depth 4, vi_dot takes inputs as int8, as Arm's sdot does; otherwise as uint8
    bool byte_pairs;      // at depth 2, vi_pairs is one instruction, so weights may be worth keeping as bytes
    bool byte_masks;      // a load can leave out any of a vector's bytes, as the sliding depthwise tile needs
    bool byte_matrices;   // one instruction multiplies two rows of bytes by two columns: see gemm/byte_matrices.h
    bm_isa base;          // the set that this one adds a dot product to, and whose other kernels it uses; or itself
    bm_isa narrower;      // a set with vectors half as wide that the same CPUs run; or itself
} bm_isa_descriptor;

// ---- Elements

// Only maps take the types after BM_I64.
typedef enum { BM_U8, BM_I8, BM_I32, BM_F32, BM_F16, BM_I64, BM_U16, BM_I16, BM_U32, BM_U64, BM_F64, BM_BOOL } bm_dtype;

// ---- Sliding windows. There are always three spatial axes; unused leading ones have size 1.

typedef struct {
    int64_t kernel[3], stride[3], dilation[3];
} bm_window;

typedef struct {
    int64_t batch, input[3], output[3];
    int64_t pad[3], pad_end[3];
} bm_extents;

typedef struct {
    bm_window window;
    int64_t groups, in_channels, out_channels;
} bm_conv_shape;

// Some channels of a channels-last tensor whose pixels have `pitch` channels in all.
typedef struct {
    int64_t first, count, pitch;
} bm_channel_range;

// A convolution's input, where it is no tensor of its own: ranges of the plan's first inputs, joined along the
// channels. With `normalizes`, two more inputs hold a float32 scale and shift for each channel, and the result is
// clamped.
typedef struct {
    int range_count; // 0 for a plain input
    const bm_channel_range *ranges;
    bool normalizes;
    float low, high;
} bm_joined_input;

// ---- Layers with packed weights

typedef enum { BM_PACKED_CONV, BM_PACKED_PRODUCT } bm_packed_kind;

// The rows of a tile that keeps its sums in vector registers, and the columns of any tile.
enum { BM_MOST_TILE_ROWS = 8, BM_WIDEST_TILE = 64 };

// ---- Products with float inputs and outputs

typedef enum {
    BM_WEIGHTS_FLOAT32,
    BM_WEIGHTS_FLOAT16,
    BM_WEIGHTS_INT16,  // given as float32. They and each row of the input are scaled by their lengths: gemm/words.c
    BM_WEIGHTS_INT8,   // with a scale for each column. Each row of the input is quantized as it arrives: gemm/bytes/
    BM_WEIGHTS_BLOCKS, // of a few bits, with a scale and a zero point for each block of a column: gemm/blocks.c
} bm_weight_format;

enum { BM_MAX_ROTATION = 128, BM_MAX_DYNAMIC_DEPTH = 65536 }; // no 32-bit sum of int8 weights that deep can overflow

// All that decides the bits of a product.
typedef struct {
    bm_weight_format format;
    bool may_split_sums; // float32: a product of up to four columns may add each sum as 16 partial sums
    // Int8: all rows share the scale and zero point of ONNX's DynamicQuantizeLinear, which needs no rotation.
    bool as_one_tensor;
    int rotation;  // int8: the block of the Hadamard transform, 16 to 128, which divides the depth; or 1 for none
    int bits;      // blocks: 2, 4 or 8
    int64_t block; // blocks: a power of two from 16 on
} bm_arithmetic;

typedef struct {
    bm_conv_shape shape; // int8 weights and blocks need one group, and a window of one tap
    bm_arithmetic arithmetic;
    bm_dtype input_type; // BM_F32 or BM_F16
    // Unless 0, the outputs along one side of what Winograd's algorithm computes at once, which rounds differently. It
    // takes one group of float32 or int16 weights, at stride 1, in the forms of conv/float/winograd/winograd.h.
    int patch;
} bm_product_options;

// Element k of column n is at values[n * column_stride + k * depth_stride], k running over [*kernel][channels].
// Int8 weights have a depth stride of 1. For blocks the elements are bytes, each with its first weight in its low bits.
typedef struct {
    void *values;
    int64_t column_stride, depth_stride;
    const float *scales, *zero_points; // [column] for int8, whose zero points may be NULL; [column][block] for blocks
} bm_weights;

typedef enum { BM_NO_ACTIVATION, BM_GELU, BM_GELU_TANH, BM_SILU, BM_HARD_SWISH } bm_activation;

// Where the addend comes in. Int16 and int8 weights always add their bias first.
typedef enum { BM_NO_ADDEND, BM_ADDEND_THEN_BIAS, BM_BIAS_THEN_ADDEND, BM_ADDEND_LAST } bm_addend;

// activation(clamp(sum + bias + addend_factor * addend)). All zeros leave only the bias.
typedef struct {
    bm_addend addend;
    float addend_factor;
    bool clamps;
    float low, high;
    bm_activation activation;
} bm_float_epilogue;

#endif
