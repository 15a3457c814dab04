// The whole C API, and the source of the cffi declarations.
//
// Weights are packed once into bytes that the caller owns. A plan fixes the shapes for them, and runs any number of
// times, from any thread, on buffers that the caller owns. Tensors are contiguous, channels-last and aligned to their
// element. The caller checks shapes and ranges; the library checks what only the data can tell.
#ifndef BYTEMILL_H
#define BYTEMILL_H

#include "bytemill_types.h"

// ---- Status

typedef enum { BM_OK, BM_INVALID, BM_NO_MEMORY } bm_status;

// Why this thread's last call failed.
const char *bm_last_error(void);

// ---- The machine

// NULL for a number past the last instruction set.
const bm_isa_descriptor *bm_describe_isa(bm_isa isa);

// Whether this build has the set's kernels, and this CPU runs them. Every other function needs an available set.
bool bm_isa_is_available(bm_isa isa);

// Whether the CPU runs a 512-bit operation in two halves, as Zen 4 does. That changes the best tile, never a result.
// Assuming otherwise, for plans made from now on, lets one CPU test both.
bool bm_splits_vectors(void);
void bm_assume_split_vectors(bool splits);

// The threads, the caller's included, that plans made from now on may use.
void bm_set_threads(int count);

// Caps the threads of this thread's runs; 0 lifts the cap. Returns the former cap.
int bm_limit_threads(int count);

// Sets round-to-nearest with denormals on this thread, and returns the former mode. Runs do this themselves.
// Packing and planning leave it to the caller.
uint64_t bm_enter_standard_floats(void);
void bm_leave_standard_floats(uint64_t former);

// How far past `address` the next cache line starts; 0 if it starts there.
int bm_bytes_to_alignment(const void *address);

// ---- Plans

typedef struct bm_plan bm_plan;

// Every function whose name ends in `_plan` is a planner, and differs from this type only in what `options` points to.
// The options, and all that they point to, must outlive the plan.
typedef bm_status (*bm_planner)(bm_isa isa, const void *options, bm_plan **plan);

typedef struct {
    size_t scratch_bytes;
    size_t plan_bytes;
    double work; // about the multiply-adds, or the elements touched
} bm_plan_cost;

bm_plan_cost bm_plan_get_cost(const bm_plan *plan);

// `scratch` is 64-byte aligned, and need not be kept between runs.
bm_status bm_plan_run(const bm_plan *plan, const void *const *inputs, void *output, void *scratch);

// Runs a plan of one or two inputs on scratch that this thread keeps.
bm_status bm_plan_call(const bm_plan *plan, const void *first, const void *second, void *output);

void bm_plan_destroy(bm_plan *plan);

// ---- Packed weights: position-independent bytes, 64-byte aligned, that must outlive their plans

enum { BM_LAYOUT_VERSION = 9 };

// Whether the header says that these bytes are whole, of this kind, shape and layout version, and fit for this CPU.
bm_status bm_packed_check(const void *packed, size_t bytes, bm_packed_kind kind, const bm_conv_shape *shape);

const char *bm_packed_kernel_name(const void *packed);

// ---- Quantized convolution. Inputs: x, residual.

typedef struct {
    bm_conv_shape shape;
    int spatial_axes;
    bm_dtype weight_type, input_type, output_type, residual_type;
    int32_t input_zero, output_zero, residual_zero;
    bool has_residual, round_down;
    bool integers_only;    // an int32 output that never passes through float
    float residual_factor; // residual_scale / output_scale
    float low_before_sum, high_before_sum, low, high;
} bm_conv_options;

// All but `weight` have one value for each output channel. Either bias may be NULL.
typedef struct {
    const void *weight; // [out_channels][*kernel][in_channels / groups]
    const int32_t *weight_zero;
    const int32_t *bias;
    const float *multiplier; // input_scale * weight_scale / output_scale
    const float *float_bias; // already divided by output_scale
} bm_conv_tensors;

// What bm_conv_lay_out has decided, for bm_conv_pack to carry out.
typedef struct {
    size_t packed_bytes;
    int64_t layout[80]; // the library's own
} bm_conv_draft;

// Checks the layer and chooses its algorithm. The caller then allocates `packed_bytes`, and packs the same tensors.
bm_status bm_conv_lay_out(const bm_conv_options *options, const bm_conv_tensors *tensors, bm_isa isa,
                          bm_conv_draft *draft);
bm_status bm_conv_pack(const bm_conv_draft *draft, const bm_conv_tensors *tensors, void *packed);
bm_status bm_conv_unpack(const void *packed, const int32_t *weight_zero, void *weight);

// ---- Float convolution in any arithmetic, which without spatial axes is a matrix product

// 0, with an error, if no kernel suits the options.
size_t bm_product_packed_bytes(const bm_product_options *options, bm_isa isa);
// `bias` may be NULL.
bm_status bm_product_pack(const bm_product_options *options, const bm_weights *weights, const float *bias, bm_isa isa,
                          void *packed);
// For float32 and float16 weights that were packed with no patch, and that may not split their sums.
bm_status bm_product_unpack(const void *packed, const bm_weights *weights);

typedef struct {
    const void *packed; // which has its own instruction set
    bm_extents extents;
    bm_joined_input input;
    bm_float_epilogue epilogue;
} bm_product_step;

// Plans either kind of convolution. Inputs: x or those of `input`, then the addend, which may be the output.
// A joined input needs a layer of one group, and Winograd's algorithm cannot normalize it. A quantized convolution has
// its own epilogue, and takes zeros for this one.
bm_status bm_product_plan(bm_isa isa, const bm_product_step *options, bm_plan **plan);

// ---- Batched products and attention, which read and write float32 matrices wherever they lie within a tensor

// The matrices are numbered like the elements of an array of shape `counts`. Strides and the offset are in elements.
typedef struct {
    int rank;
    int64_t counts[8], strides[8];
    int64_t offset, row_stride, column_stride;
} bm_matrices;

// `count` products of [rows, depth] by [depth, columns]. One of b's two strides is 1, and so is y's column stride.
typedef struct {
    int64_t count, rows, depth, columns;
    bm_matrices a, b, y;
    bool as_integers; // the operands are whole numbers within +-255, and y is their exact int32 product
} bm_matmul_options;

// Inputs: a, b. Each sum is a chain of FMAs, in order.
bm_status bm_matmul_plan(bm_isa isa, const bm_matmul_options *options, bm_plan **plan);

// What is added to attention's scaled scores. A matrix has a row for each query, or a row stride of 0. A table of
// distances is one row of 2 * bias_radius + 1, by key - query, and further keys take its ends.
typedef enum { BM_NO_BIAS, BM_BIAS_MATRIX, BM_BIAS_BY_DISTANCE } bm_bias_kind;

// softmax(scale * Q K^T + bias) V for `count` heads. Every column stride is 1. Heads that share their keys and values
// have a stride of 0 between them.
typedef struct {
    int64_t count, queries, keys, head_size, value_size;
    bm_matrices q, k, v, bias, y;
    // With offsets, the rows are sequences that lie end to end, and each attends only to itself. The run checks them.
    bool has_offsets;
    int64_t sequences;
    // With a prefix, each sequence starts with some of its first rows, which have keys and values but no queries. A row
    // is laid out as the sequence's own are, from their first key on. It needs offsets, and no bias but by distance.
    bool has_prefix;
    int64_t prefix_rows, prefix_width;
    int64_t look_back, look_ahead; // query i sees the keys from i - look_back to i + look_ahead
    float scale;
    bm_bias_kind bias_kind;
    int64_t bias_radius;
    bool has_fill; // where the bias is +infinity, the score becomes `fill`
    float fill;
    // Unless 0, the rows of a table of [cos | sin], by whose angles the query and the key at each position turn.
    int64_t rotary_positions;
    // Unless NULL, a packed product with two tables for each head, each padded to a multiple of BM_WIDEST_TILE columns.
    // Before it is scaled, a score gains the query's product with column position_radius + key - query of the first,
    // and the key's with column position_radius + query - key of the second. No key may be further than the radius.
    const void *position_vectors;
    int64_t position_radius;
    bool zero_for_nan;       // a query whose softmax is NaN, as when every key is masked, gives zeros
    bm_weight_format format; // of both products: float32 or int16
} bm_attention_options;

// Inputs: Q, K, V, and then any bias, int64 offsets, rotary table, prefix, and int64 rows of it for each sequence.
bm_status bm_attention_plan(bm_isa isa, const bm_attention_options *options, bm_plan **plan);

// ---- The steps of a recurrent layer. Inputs:
//   projected   [rows][steps][directions][gates][hidden]: the inputs' product with their weights, plus the bias
//   extra       for each direction, an LSTM's three peepholes, or the recurrent bias of a GRU's third gate
//   states      hidden and cell, each [rows][directions][hidden], or one row for all if it is `shared`
//   lengths     int32 [rows], if it `has_lengths`
//   weights     unless they are `packed` as a product: [columns][hidden]. The columns are each direction's gates'
//               units, padded with zeros to a multiple of BM_WIDEST_TILE
// The output is [rows][steps + 2][directions][hidden]: every step's hidden state, and then the last two states. Only an
// LSTM changes the second.

typedef enum {
    BM_CELL_RNN,
    BM_CELL_GRU,             // resets the state before its product, so the first two gates' columns are padded too
    BM_CELL_GRU_RESET_AFTER, // ONNX's linear_before_reset
    BM_CELL_LSTM,
    BM_CELL_COUNT,
} bm_cell;

typedef enum {
    BM_GATE_SIGMOID,
    BM_GATE_TANH,
    BM_GATE_RELU,
    BM_GATE_AFFINE,
    BM_GATE_LEAKY_RELU,
    BM_GATE_THRESHOLDED_RELU,
    BM_GATE_SCALED_TANH,
    BM_GATE_HARD_SIGMOID,
    BM_GATE_ELU,
    BM_GATE_SOFTSIGN,
    BM_GATE_SOFTPLUS,
    BM_GATE_COUNT,
} bm_gate_function;

typedef struct {
    bm_gate_function function;
    float alpha, beta;
} bm_gate_activation;

typedef struct {
    bm_cell cell;
    int directions;
    int64_t rows, steps, hidden;
    const void *packed; // or NULL
    bm_gate_activation activations[2][3];
    float clip;
    bool is_reversed[2], shared[2], has_lengths, has_peepholes, couples_input_and_forget;
} bm_recurrent_options;

bm_status bm_recurrent_plan(bm_isa isa, const bm_recurrent_options *options, bm_plan **plan);

// ---- Selections, of which the values decide how many there are. Their outputs are int64.

typedef struct {
    int rank;
    int64_t shape[8], elements, count; // the last is of the true ones
} bm_mask;

// The number of true elements in a mask, and then their coordinates as [rank][count].
bm_status bm_count_true_plan(bm_isa isa, const int64_t *elements, bm_plan **plan);
bm_status bm_list_true_plan(bm_isa isa, const bm_mask *options, bm_plan **plan);

typedef struct {
    int64_t images, classes, boxes, most_per_class; // the last is at most `boxes`
    bool by_centre, has_score_threshold;
} bm_suppression_options;

// Inputs, in float32: boxes, scores, the threshold of overlap, and perhaps that of the score. The output has rows of
// three. The first holds the count, and so many follow with the image, the class and the index of a box that is kept.
bm_status bm_suppression_plan(bm_isa isa, const bm_suppression_options *options, bm_plan **plan);

typedef struct {
    bm_dtype dtype; // BM_I64 or BM_F64
    int64_t rows, width;
    bool sorted;
} bm_unique_options;

// Groups equal rows. The output is the number of groups, and then three arrays
// of `rows`: each group's first row, each row's group, and each group's size.
bm_status bm_unique_plan(bm_isa isa, const bm_unique_options *options, bm_plan **plan);

// ---- Normalizing float32 rows. Inputs: x, gain, bias.

typedef enum { BM_NORM_LAYER, BM_NORM_RMS, BM_NORM_L1, BM_NORM_L2 } bm_norm_kind;

typedef struct {
    bm_norm_kind kind;
    int64_t rows, width;
    float epsilon;
    bool has_gain, has_bias;
} bm_norm_options;

// The output may be x.
bm_status bm_norm_plan(bm_isa isa, const bm_norm_options *options, bm_plan **plan);

// ---- Pooling

typedef struct {
    bm_window window;
    bm_extents extents;
    int64_t channels;
    bm_dtype type;
    bool average, count_padding, column_major;
    int32_t input_zero, output_zero;
    float factor; // input_scale / output_scale
} bm_pool_options;

// Every window must hold an input element.
bm_status bm_pool_plan(bm_isa isa, const bm_pool_options *options, bm_plan **plan);

// From float32 to the int64 index of each window's maximum, counted as if the input were channels-first.
// `column_major` reverses the order of the spatial axes in that count.
bm_status bm_max_indices_plan(bm_isa isa, const bm_pool_options *options, bm_plan **plan);

typedef struct {
    int64_t count, size;
} bm_unpool_options;

// Inputs: `count` floats, and an int64 index for each. The output is `size` floats, zero where no index points.
bm_status bm_unpool_plan(bm_isa isa, const bm_unpool_options *options, bm_plan **plan);

typedef enum { BM_SUM, BM_AVERAGE, BM_MAX, BM_SQRT, BM_FIRST, BM_LAST } bm_sequence_mode;

typedef struct {
    bm_sequence_mode mode;
    float pad_value;
    int64_t rows, width, sequences;
} bm_sequence_pool_options;

// Inputs: x, int64 offsets. The run checks the offsets.
bm_status bm_sequence_pool_plan(bm_isa isa, const bm_sequence_pool_options *options, bm_plan **plan);

// ---- Embedding bags: sequence pooling over rows that indices pick from a table

// A quantized row holds its codes, then its scale and its bias: float32 at 8 bits, and float16 at 4. Of two codes in a
// byte, the first has the low bits.
typedef enum { BM_ROWS_FLOAT32, BM_ROWS_FLOAT16, BM_ROWS_8_BITS, BM_ROWS_4_BITS } bm_row_format;

typedef struct {
    bm_row_format format;
    bm_sequence_mode mode; // BM_SUM, BM_AVERAGE or BM_MAX
    float pad_value;       // the result for an empty bag
    int64_t rows, width, indices, bags;
    bool has_offsets; // otherwise all bags are equally long
    bool has_weights;
    bool wraps; // whether -1 is the last row
} bm_bag_options;

// Inputs: the table, int64 indices, then any int64 offsets and any float32 weights. The run checks indices and offsets.
bm_status bm_bag_plan(bm_isa isa, const bm_bag_options *options, bm_plan **plan);

// ---- Elementwise maps

enum { BM_MAX_RANK = 8, BM_MAP_MAX_INPUTS = 64 };

// A map is a short program for a machine with one accumulator, run for every element. A value is a float or an integer
// of the map's lanes. A bool is the integer 0 or 1.
typedef enum {
    BM_MAP_LOAD_FLOAT,
    BM_MAP_LOAD_FOR_HALF, // a float64 on its way to float16, rounded so that the two roundings act as one
    BM_MAP_LOAD_INT,
    BM_MAP_RECALL,
    BM_MAP_SAVE,
    // On the bits of any value.
    BM_MAP_KEEP_IF, // zero bits unless the operand is true
    BM_MAP_KEEP_UNLESS,
    BM_MAP_AND,
    BM_MAP_OR,
    BM_MAP_XOR,
    // On floats.
    BM_MAP_ADD,
    BM_MAP_SUB,
    BM_MAP_MUL,
    BM_MAP_DIV,
    BM_MAP_MOD,  // with the sign of the divisor
    BM_MAP_FMOD, // with the sign of the dividend
    BM_MAP_POW,
    BM_MAP_AT_LEAST, // NaN if either is, as the next is
    BM_MAP_AT_MOST,
    BM_MAP_LEAKY,
    BM_MAP_NONZERO_OR,
    BM_MAP_EQUAL,
    BM_MAP_LESS,
    BM_MAP_LESS_EQUAL,
    BM_MAP_IS_NAN,
    BM_MAP_ABS,
    BM_MAP_FLOOR,
    BM_MAP_CEIL,
    BM_MAP_NEAREST, // ties to even
    BM_MAP_SQRT,
    BM_MAP_HALF_POWER, // pow(x, 0.5): the square root, but +infinity of -infinity and +0 of -0
    BM_MAP_EXP,
    BM_MAP_EXPM1,
    BM_MAP_LOG,
    BM_MAP_LOG1P,
    BM_MAP_SIGMOID,
    BM_MAP_ERF,
    BM_MAP_SIN,
    BM_MAP_COS,
    BM_MAP_TAN,
    BM_MAP_ASIN,
    BM_MAP_ACOS,
    BM_MAP_ATAN,
    BM_MAP_SINH,
    BM_MAP_COSH,
    BM_MAP_TANH,
    BM_MAP_ASINH,
    BM_MAP_ACOSH,
    BM_MAP_ATANH,
    BM_MAP_TRUNCATE, // to an integer
    // On integers.
    BM_MAP_INT_ADD, // wraps, as all of these do
    BM_MAP_INT_SUB,
    BM_MAP_INT_MUL,
    BM_MAP_INT_DIV, // toward zero; by zero it gives zero, as the next two do
    BM_MAP_INT_MOD,
    BM_MAP_INT_FMOD,
    BM_MAP_INT_POW,
    BM_MAP_INT_AT_LEAST,
    BM_MAP_INT_AT_MOST,
    BM_MAP_INT_EQUAL,
    BM_MAP_INT_LESS,
    BM_MAP_INT_LESS_EQUAL,
    BM_MAP_INT_SHIFT_LEFT, // a count that is negative or too large shifts every bit out
    BM_MAP_INT_SHIFT_RIGHT,
    BM_MAP_TO_FLOAT,
    // From here on: on float32 only.
    BM_MAP_ROUND, // to int32, ties to even, within +-2^30; NaN gives zero
    BM_MAP_GELU,
    BM_MAP_GELU_TANH,
    BM_MAP_SILU,
    BM_MAP_HARD_SWISH,
    BM_MAP_CODE_COUNT,
} bm_map_code;

// Float32 and int32; float64 and int64; or float64 and uint64.
typedef enum { BM_MAP_NARROW, BM_MAP_WIDE, BM_MAP_WIDE_UNSIGNED } bm_map_lanes;

// What an operand numbers. Only a load takes an input whose type is not one of the lanes' two.
typedef enum { BM_MAP_SLOT, BM_MAP_CONSTANT, BM_MAP_INPUT } bm_map_source;

typedef struct {
    bm_map_code code;
    bm_map_source source;
    int32_t operand;
} bm_map_instruction;

typedef struct {
    bm_dtype dtype;
    int64_t strides[8]; // in elements, 0 where it is broadcast; the last axis has 0 or 1
} bm_map_input;

typedef struct {
    int rank; // at least 2
    int64_t shape[8];
    int input_count, instruction_count, slot_count;
    const bm_map_input *inputs;
    const bm_map_instruction *instructions;
    const int64_t *constants; // their bits, of which narrow lanes take the low half
    bm_map_lanes lanes;
    bool result_is_float;
    bool saturates; // where an int32 result is stored in a byte; otherwise it wraps
    bm_dtype output_dtype;
} bm_map;

// The output may be an input of the same shape and element size.
bm_status bm_map_plan(bm_isa isa, const bm_map *options, bm_plan **plan);

// ---- Moving elements

// Copies `unit` bytes for each index into `shape`. Offsets and strides are in bytes.
typedef struct {
    int input, rank;
    int64_t unit, from, to;
    int64_t shape[8], from_strides[8], to_strides[8];
} bm_copy_piece;

typedef struct {
    const bm_copy_piece *pieces;
    int count;
} bm_copy_options;

// The plan drops empty pieces, and merges the axes of the others.
bm_status bm_copy_plan(bm_isa isa, const bm_copy_options *options, bm_plan **plan);

typedef struct {
    bm_window window;
    bm_extents extents;
} bm_fold_options;

// Adds float32 patches, [batch, *kernel, *output], into planes of [batch, *input]. What falls outside is dropped.
bm_status bm_fold_plan(bm_isa isa, const bm_fold_options *options, bm_plan **plan);

// Writes the int64 numbers from 0 to count - 1. It has no input.
bm_status bm_iota_plan(bm_isa isa, const int64_t *count, bm_plan **plan);

// ---- Reductions along an axis

// Integers wrap. The maximum and the minimum are NaN if any element is.
typedef enum { BM_REDUCE_SUM, BM_REDUCE_MEAN, BM_REDUCE_PRODUCT, BM_REDUCE_MAX, BM_REDUCE_MIN } bm_reduction;

// The middle axis of a tensor [outer, length, inner] of BM_F32, BM_F64 or BM_I64.
typedef struct {
    bm_dtype dtype;
    int64_t outer, length, inner;
} bm_axis;

typedef struct {
    bm_reduction kind;
    bm_axis axis;
    const bm_map *map;       // unless NULL, a reduction takes this map's inputs, and reduces its result
    bool reverse, exclusive; // of a scan
} bm_reduce_options;

bm_status bm_reduce_plan(bm_isa isa, const bm_reduce_options *options, bm_plan **plan);

// The result so far at each place, which leaves out the element there if `exclusive`. Not for the mean.
bm_status bm_scan_plan(bm_isa isa, const bm_reduce_options *options, bm_plan **plan);

typedef struct {
    bm_axis axis;
    int64_t count; // at most the axis's length
    bool largest;
    bool prefers_last; // among equal elements
    bool nan_wins;     // among the smallest too; otherwise NaN counts as the largest number
} bm_top_options;

// Writes the int64 places of the best elements as [outer, count, inner], the best first.
bm_status bm_top_plan(bm_isa isa, const bm_top_options *options, bm_plan **plan);

// ---- Gathering and scattering with indices for each position

// Each position in `shape` names `unit` elements of the data. They start at the sum of its coordinates times `strides`
// and of its `depth` indices times `index_strides`. A negative index counts back from its limit.
typedef struct {
    bm_dtype dtype, index_dtype;
    int rank, depth; // the rank is at least 1
    int64_t unit;
    int64_t shape[8], strides[8], limits[8], index_strides[8];
    bool shares_indices; // every row of positions, along the last axis, reads the same indices
    // A scatter's update replaces what is there, unless it `combines` the two by `kind`.
    bool scatters, combines;
    bm_reduction kind;
    int64_t elements; // of a scatter's data
} bm_indexing;

// Inputs: data, indices and, for a scatter, updates. A scatter's output may be the data.
bm_status bm_indexing_plan(bm_isa isa, const bm_indexing *options, bm_plan **plan);

// ---- Float32 reductions

typedef struct {
    int64_t rows, width;
    bool logarithm;
} bm_softmax_options;

bm_status bm_softmax_plan(bm_isa isa, const bm_softmax_options *options, bm_plan **plan);

// Writes the lowest and the highest of zero and the elements, NaN left out.
bm_status bm_extent_plan(bm_isa isa, const int64_t *count, bm_plan **plan);

// ---- JSON

typedef struct {
    char kind; // of the elements, in NumPy's letters: f, i, u or b. Any other refuses every element
    int bytes;
    bool nested;     // inner brackets count as spaces
    bool non_finite; // NaN, Infinity and -Infinity are allowed
} bm_json_format;

// Reads the array from body[start], its opening bracket, to body[stop - 1], its closing one. Stores the first `room`
// elements and returns how many there are, or else -n if the element that starts at body[start + n] is refused.
int64_t bm_read_json_array(const char *body, size_t start, size_t stop, const bm_json_format *format, void *output,
                           int64_t room);

// ---- WordPiece and Unigram

// What a character becomes, where that is not one code point. A lone one is a word by itself: its code point is added.
typedef enum {
    BM_UNSEEN_CHARACTER = 0,
    BM_HARD_CHARACTER = 0x200000,
    BM_DROPPED_CHARACTER = 0x200001,
    BM_LONE_CHARACTER = 0x400000,
} bm_character;

typedef enum { BM_WHOLE_TEXT, BM_CUT_TEXT, BM_HARD_TEXT } bm_text_mark;

typedef struct {
    uint64_t head;  // the first bytes of a spelling, or 0 in an empty slot
    uint32_t start; // in `spellings`
    int32_t id;
} bm_piece_slot;

typedef enum { BM_LISTED_CHARACTERS = 0x20000 } bm_character_table;

typedef struct {
    const uint32_t *characters; // an entry for every code point below BM_LISTED_CHARACTERS. The others are hard
    const char *spellings;      // each ends with a zero, and 8 more follow the last
    const char *added;          // a text is hard if its words hold one of these. An empty one ends the list
    bm_piece_slot *slots;       // 2^slot_bits, which is more than the spellings
    int slot_bits;
    size_t longest;          // of the spellings
    int64_t most_characters; // a longer word is unknown
    int32_t unknown;
} bm_word_pieces;

// Fills the slots, which start as zeros, with the id of each spelling. Without `ids`, that is its position.
void bm_index_word_pieces(const bm_word_pieces *pieces, const int32_t *ids, int64_t count);

// Each of the texts is valid UTF-8 and ends with a zero; `bytes` does not count the last. `ids` has room for `bytes`.
// A hard text gets no ids. Returns how many there are in all, or -1 if there are more texts, or is no memory.
int64_t bm_split_word_pieces(const bm_word_pieces *pieces, const char *texts, size_t bytes, int64_t count,
                             int64_t most_tokens, bool drops_unknown, int32_t *ids, int64_t *offsets, uint8_t *marks);

// In a text that is spelled out, a byte is BM_FIRST_BYTE plus its value, and 256 more if it ends a word.
typedef enum { BM_FIRST_BYTE = 0x40000000 } bm_spelled;

typedef struct {
    bm_word_pieces pieces; // only its spellings, their slots, `longest` and `unknown` count
    const double *scores;  // by id
    double unknown_score;  // of a character that is no piece
    bool byte_fallback;    // unknown text becomes the pieces <0x00> to <0xFF>, if there are those
} bm_unigram;

// Joins each word's bytes into the pieces with the highest sum of scores. Any other number is an id, and is passed on.
// `firsts` and `lasts` say where in `spelled` each id comes from. All three have room for `count`.
// Returns how many ids there are, or -1 if there is no memory.
int64_t bm_join_unigram(const bm_unigram *unigram, const int32_t *spelled, int64_t count, int32_t *ids, int64_t *firsts,
                        int64_t *lasts);

// ---- Resizing. Inputs: x and, to crop, a float32 region. ONNX's Resize defines the options.

typedef enum { BM_NEAREST, BM_LINEAR, BM_CUBIC } bm_interpolation;

typedef enum {
    BM_HALF_PIXEL,
    BM_HALF_PIXEL_SYMMETRIC,
    BM_PYTORCH_HALF_PIXEL,
    BM_ALIGN_CORNERS,
    BM_ASYMMETRIC,
    BM_TF_HALF_PIXEL_FOR_NN,
    BM_TF_CROP_AND_RESIZE,
} bm_resize_coordinates;

typedef enum {
    BM_ROUND_PREFER_FLOOR,
    BM_ROUND_PREFER_CEIL,
    BM_FLOOR,
    BM_CEIL,
    BM_CEIL_IF_SHRINKING
} bm_resize_rounding;

typedef struct {
    int64_t input, output;
    double scale;                 // 0 for output / input; otherwise `output` must be input * scale, rounded either way
    int region_start, region_end; // where the region has this axis's bounds; both 0 for an axis that is not cropped
} bm_resize_axis;

// The tensor is [outer, rows, between, columns, inner].
typedef struct {
    int64_t outer, between, inner;
    bm_resize_axis rows, columns;
    bm_interpolation interpolation;
    bm_resize_coordinates coordinates;
    bm_resize_rounding rounding;
    bool antialias, exclude_outside;
    float cubic_coefficient;
    bm_dtype input_type, output_type; // one type for BM_NEAREST; otherwise each is BM_F32, BM_U8 or BM_I8
    int32_t input_zero, output_zero;
    float factor; // input_scale / output_scale, for an input of bytes
    double fill;  // the output for positions outside the input
} bm_resize_options;

bm_status bm_resize_plan(bm_isa isa, const bm_resize_options *options, bm_plan **plan);

// ---- Sampling a float32 image at positions that are data. ONNX's GridSample and RoiAlign define the options.

typedef enum { BM_PAD_ZEROS, BM_PAD_BORDER, BM_PAD_REFLECTION } bm_sample_padding;

typedef struct {
    int axes;
    int64_t batch, sizes[3], channels; // unused leading axes have size 1
    int64_t points;                    // for each image
    bm_interpolation interpolation;
    bm_sample_padding padding;
    bool align_corners;
    bool in_pixels; // otherwise coordinates run from -1 to 1
} bm_grid_sample_options;

// Inputs: x, and a grid of [batch, points, axes] that has the last axis's coordinate first. It may hold any values.
bm_status bm_grid_sample_plan(bm_isa isa, const bm_grid_sample_options *options, bm_plan **plan);

// BM_ROI_POOL is MaxRoiPool: the highest of whole pixels.
typedef enum { BM_ROI_AVERAGE, BM_ROI_MAX, BM_ROI_POOL } bm_roi_mode;

typedef struct {
    int64_t batch, sizes[2], channels, boxes, bins[2];
    int64_t samples; // along each axis of a bin; 0 for about one in each pixel
    bm_roi_mode mode;
    float scale;
    bool half_pixel;
} bm_roi_options;

// Inputs: x, corners of [boxes, 4], and each box's int64 image. The run checks the last two.
bm_status bm_roi_plan(bm_isa isa, const bm_roi_options *options, bm_plan **plan);

// ---- Statistics of a float32 image

typedef struct {
    int64_t batch, pixels, channels, groups;
} bm_moments_options;

// From [batch, pixels, channels] to [batch, 2, channels]: the mean, then the variance, of each channel's group.
bm_status bm_moments_plan(bm_isa isa, const bm_moments_options *options, bm_plan **plan);

typedef struct {
    int64_t pixels, channels, before, after;
} bm_nearby_squares_options;

// For each channel c of each pixel, the sum of the squares of channels c - before to c + after.
bm_status bm_nearby_squares_plan(bm_isa isa, const bm_nearby_squares_options *options, bm_plan **plan);

// ---- Preparing a decoded image for a network

enum { BM_IMAGE_WEIGHT_BITS = 22 }; // the fraction bits of a weight

// Along one axis, output i is the sum of `count` pixels from first[i], times weights[i * count] and those after it.
// `first` never falls, all those pixels lie inside the image, and there is at least one output.
typedef struct {
    const int32_t *first, *weights;
    int64_t outputs, count;
} bm_image_taps;

typedef struct {
    const uint8_t *pixels;           // four bytes each, of which the first `channels` are used
    int64_t row_pitch, column_pitch; // in pixels
    int channels;                    // 1 to 3
    bm_image_taps columns, rows; // applied in this order. For the other, describe the image and the output transposed
    const float *tables;         // [channels, 256]: the output for each resized byte
    float *output;
    int64_t channel_step, row_step, column_step; // in the output's elements
} bm_image_job;

bm_status bm_prepare_image(bm_isa isa, const bm_image_job *job);

// ---- Mapped files

typedef enum {
    BM_LEASED,    // no program can change the file before this process has copied it
    BM_UNLEASED,  // the file could change at any time
    BM_PRIVATE,   // all of it was copied from the start
    BM_RESCUED,   // a program came to change the file, and the mapping became a private copy first
    BM_SPOILED,   // the mapping no longer holds what the file did
    BM_INHERITED, // the lease stayed with the process that this one was forked from
} bm_mapping_state;

typedef struct {
    void *address;
    size_t bytes;
    int state; // a bm_mapping_state, which other threads change
} bm_mapping;

typedef struct {
    size_t first, end;
} bm_range;

// Read-only, and independent of the descriptor once made. NULL, with errno set, on failure.
bm_mapping *bm_mapping_open(int descriptor, size_t bytes);
// 0 on success, EBUSY if the file is open for writing, and ENOLCK if no lease is to be had.
int bm_mapping_lease(bm_mapping *mapping, const char *path);
// Brings a leased mapping's state up to date.
void bm_mapping_review(bm_mapping *mapping);
// Makes parts of a new, unleased mapping private: ranges of whole pages, in order. False if memory ran out.
bool bm_mapping_copy(bm_mapping *mapping, const bm_range *parts, size_t count);
void bm_mapping_close(bm_mapping *mapping);

// ---- Programs: a network's steps, with a formula for each size. Binding one to a shape gives a schedule, which runs.

typedef union {
    int64_t integer;
    double real;
    void *pointer;
} bm_value;

// Each computes what Python does. A guard has no result: it is a condition that the program relies on.
typedef enum {
    BM_SIZE_AXIS,     // free axis number `left`
    BM_SIZE_CONSTANT, // `left` itself, or the bits of a real
    BM_SIZE_ADD,
    BM_SIZE_SUBTRACT,
    BM_SIZE_MULTIPLY,
    BM_SIZE_FLOOR_DIVIDE,
    BM_SIZE_MODULO,
    BM_SIZE_MIN,
    BM_SIZE_MAX,
    BM_SIZE_TO_REAL,
    BM_SIZE_REAL_ADD,
    BM_SIZE_REAL_SUBTRACT,
    BM_SIZE_REAL_MULTIPLY,
    BM_SIZE_REAL_DIVIDE,
    BM_SIZE_REAL_COMPARE, // the integer -1, 0 or 1
    BM_SIZE_SQUARE_ROOT,
    BM_SIZE_TO_FLOAT32, // a real, rounded to that type
    BM_SIZE_TO_FLOAT16,
    BM_SIZE_FLOOR, // a real to an integer, as are the next three
    BM_SIZE_CEIL,
    BM_SIZE_TRUNCATE,
    BM_SIZE_ROUND,
    BM_GUARD_EQUAL,
    BM_GUARD_UNEQUAL,
    BM_GUARD_LESS,
    BM_GUARD_NOT_LESS,
} bm_size_code;

// The result of operation i lies in slot i. `left` and `right` are earlier slots.
typedef struct {
    bm_size_code code;
    int64_t left, right;
} bm_size_operation;

// A place in the templates that receives a slot's value.
typedef struct {
    int64_t at;
    int32_t kind; // how many of the value's low bytes it takes, or one of the two below
    int32_t slot;
} bm_hole;

// A real rounded to float32, and the address of another template, whose offset the slot holds.
enum { BM_HOLE_FLOAT = -1, BM_HOLE_ADDRESS = -2 };

// Where an operand lies, if not in one of the run's further buffers, which are numbered from 1.
enum { BM_IN_TEMPLATES = -2, BM_IN_MEMORY = -1, BM_IN_ARENA = 0 };

typedef struct {
    int32_t buffer;
    int32_t offset, bytes; // slots
    int32_t writer;        // in the arena, the offset counts from the output of this step, which took the room
    bool is_last_use;      // that room is free after the step that reads this
} bm_operand;

// A step has a `plan` that serves every shape, or a `planner` whose `options` lie at that offset in the templates.
typedef struct {
    const bm_plan *plan;
    bm_planner planner;
    bm_isa isa;
    int64_t options;
    int32_t first_operand, input_count; // the output follows the inputs
} bm_step;

typedef struct {
    const bm_size_operation *operations;
    const uint8_t *templates; // planners' options, the structs that they point to, and tensors made of sizes
    const bm_hole *holes;
    const bm_step *steps;
    const bm_operand *operands;
    const int32_t *reported; // the slots that the caller wants to know
    int64_t template_bytes;
    int32_t operation_count, hole_count, step_count, operand_count, reported_count;
} bm_program;

typedef struct bm_schedule bm_schedule;

typedef struct {
    bm_schedule *schedule; // NULL with BM_OK if a guard failed: this shape needs another program
    int64_t arena_bytes, schedule_bytes;
    double work;
    int32_t failed_step; // or -1
} bm_binding;

// The program must outlive the schedule.
bm_status bm_program_bind(const bm_program *program, const int64_t *axes, int64_t *reported, bm_binding *binding);

// Buffer 0 is the arena, aligned to 64 bytes. `seconds`, unless NULL, receives the time that each step took.
bm_status bm_schedule_run(const bm_schedule *schedule, void *const *buffers, double *seconds);

void bm_schedule_destroy(bm_schedule *schedule);

#endif
