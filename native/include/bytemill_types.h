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
    int registers;        // vector registers
    int dot_depth;        // products that vi_dot adds into each lane: 2 of 16-bit words, or 4 of bytes
    bool signed_inputs;   // at depth 4, vi_dot takes inputs as int8, as Arm's sdot does; otherwise as uint8
    bool byte_pairs;      // at depth 2, vi_pairs is one instruction, so weights may be worth keeping as bytes
    bool byte_masks;      // a load can leave out any of a vector's bytes, as the sliding depthwise tile needs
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

typedef enum { BM_PACKED_CONV, BM_PACKED_FLOAT_CONV, BM_PACKED_DYNAMIC_DENSE, BM_PACKED_FLOAT_WINOGRAD } bm_packed_kind;

typedef enum { BM_NO_ADDEND, BM_ADDEND_THEN_BIAS, BM_BIAS_THEN_ADDEND } bm_addend;

typedef struct {
    bm_conv_shape shape;
    bm_dtype weight_type, input_type; // BM_F32 or BM_F16
    bm_addend addend;
    float addend_factor, low, high;
    bool has_bias;
} bm_float_conv_options;

enum { BM_MAX_ROTATION = 128, BM_MAX_DYNAMIC_DEPTH = 65536 }; // no 32-bit sum of that depth can overflow

// The dynamic int8 product takes only the Gelus.
typedef enum { BM_NO_ACTIVATION, BM_GELU, BM_GELU_TANH, BM_SILU, BM_HARD_SWISH } bm_activation;

typedef struct {
    int64_t depth, outputs;
    int rotation; // the block of the Hadamard transform: 16, 32, 64 or 128, which divides the depth, or 1 for none
    bm_activation activation;
    bool has_residual;  // added after the activation
    bool as_one_tensor; // all rows share the scale and zero point of ONNX's DynamicQuantizeLinear; needs no rotation
} bm_dynamic_dense_options;

#endif
