// The matrix product with float inputs and outputs, which convolution, Winograd's algorithm, attention and recurrent
// layers all call. A caller describes its right operand, and then takes four steps, whatever the arithmetic:
//
//   choose     the kernel, from the table in kernels.c
//   pack       the right operand into panels, each as wide as that kernel's tile
//   convert    some rows of the left operand, if the kernel multiplies something other than floats
//   multiply   those rows by some panels
//
// A kernel is one file, compiled for each instruction set, which states its tile's size, its packer and its loop. The
// bits of a result depend only on its own row and column and on the `bm_arithmetic`, never on the tile.
#pragma once

#include "base/compiler.h"
#include "simd/isa.h"

#include <math.h>

// The right operand: `groups` matrices of [depth, columns]. It holds no pointer, so packed weights can include it.
typedef struct {
    bm_arithmetic arithmetic;
    int64_t groups, depth, columns;
    int64_t group_inputs; // the channels that a group reads from each pixel. Where groups are 1, it may be left 0
    bool has_segments;    // a row of the left operand may lie in several pieces

    // The rest is the kernel's.
    bm_isa isa;
    int kernel;
    double row_cycles;          // about what one row takes, against all groups
    int lanes_per_group;        // unless 0, the groups have become one matrix, in which they lie side by side
    int64_t column_unit;        // packed columns are padded to a multiple of this
    int64_t fields, part_depth; // a column has `fields` 32-bit values, such as a scale for each part of the depth
    int64_t column_bytes;       // of its weights
    int64_t row_bytes;          // scratch for each row of the left operand, which is where a converted row goes
    int64_t scratch_bytes;      // what converting and multiplying need besides
    int32_t safe_square;        // bytes/bytes.h explains these three
    bool unsigned_weights, has_zero_points;
} bm_matrix;

// Rows of the left operand. Each is `segments` pieces of `length` floats. Distances are in bytes.
typedef struct {
    const uint8_t *first;
    int64_t count, pitch;
    const int32_t *offsets; // from `first` to each row, unless NULL, in place of the pitch
    int64_t segments, length;
    const int32_t *segment_offsets; // from a row's start
} bm_rows;

BM_INLINE bm_rows bm_rows_of(const void *first, int64_t count, int64_t pitch, int64_t length) {
    static const int32_t start = 0;
    return (bm_rows){first, count, pitch, NULL, 1, length, &start};
}

BM_INLINE const uint8_t *bm_row_at(const bm_rows *rows, int64_t row) {
    return rows->first + (rows->offsets ? rows->offsets[row] : row * rows->pitch);
}

// Columns of the right operand, from the start of a panel on.
typedef struct {
    const uint8_t *weights;
    const float *fields; // [field][column]
    int64_t count, column_bytes, field_pitch;
    int64_t skipped_depth; // where in the panels the rows' depth starts: a multiple of 16, within the first part
    int64_t pitch;         // unless 0, the weights are not packed: they are float32 rows this many bytes apart
} bm_columns;

// What packing `count` columns writes: their fields, and then their panels.
BM_INLINE int64_t bm_packed_bytes(const bm_matrix *matrix, int64_t count) {
    return bm_round_up(count, matrix->column_unit) * (4 * matrix->fields + matrix->column_bytes);
}

BM_INLINE bm_columns bm_packed_columns(const bm_matrix *matrix, const void *packed, int64_t count) {
    const int64_t padded = (count + matrix->column_unit - 1) & -matrix->column_unit;
    return (bm_columns){.weights = (const uint8_t *)packed + 4 * matrix->fields * padded,
                        .fields = packed,
                        .count = count,
                        .column_bytes = matrix->column_bytes,
                        .field_pitch = padded};
}

// Float32 rows as they lie. Whole vectors are read, so the columns must be padded to the matrix's `column_unit`.
BM_INLINE bm_columns bm_unpacked_columns(const float *first, int64_t count, int64_t pitch) {
    return (bm_columns){(const uint8_t *)first, first, count, sizeof(float), .pitch = pitch};
}

// Columns [first, end), or as many of them as there are. `first` starts a panel, and so does `end` unless it is past
// the last column.
BM_INLINE void bm_keep_columns(bm_columns *all, int64_t first, int64_t end) {
    all->weights += first * all->column_bytes, all->fields += first;
    all->count = bm_min(all->count, end) - first;
}

BM_INLINE bm_columns bm_some_columns(bm_columns all, int64_t first, int64_t end) {
    bm_keep_columns(&all, first, end);
    return all;
}

// Where results go, and what happens to them on the way. With all else zero, the sums are stored as they are.
typedef struct {
    float *first;
    int64_t pitch;       // in floats
    const float *addend; // laid out as the outputs are, and perhaps in their place
    const float *bias;   // padded to whole vectors, or NULL
    bm_float_epilogue epilogue;
} bm_outputs;

// The same outputs from a later row and column on.
BM_INLINE bm_outputs bm_outputs_from(bm_outputs all, int64_t row, int64_t column) {
    all.first += row * all.pitch + column;
    if (all.addend) all.addend += row * all.pitch + column;
    if (all.bias) all.bias += column;
    return all;
}

typedef struct {
    const bm_matrix *matrix;
    bm_rows rows; // once converted, only `first`, `pitch` and `count` are read
    bm_columns columns;
    bm_outputs outputs;
    // Unless NULL, the float32 sums continue from these, so that a sum cut into several jobs keeps its one order.
    const float *start;
    int64_t start_pitch;
    // Unless 0, the job is many small products, for the float32 and int16 kernels. Each `own_rows_width` columns, at
    // most a panel, were packed by themselves, and their rows lie `row_shift` bytes after those of the columns before.
    int64_t own_rows_width, row_shift;
    bool is_cached;          // the columns were just written, so nothing needs prefetching
    bool outputs_are_cached; // only the outputs need none
    void *scratch; // the matrix's `scratch_bytes`, and then its `row_bytes` for each row unless those were converted
} bm_gemm_job;

typedef struct {
    const bm_matrix *matrix;
    bm_rows rows;
    uint8_t *to;
    int64_t pitch;      // the matrix's `row_bytes`; 16-bit rows may also lie further apart
    const float *range; // for `as_one_tensor`: the lowest and the highest of zero and all the tensor's values
    void *scratch;
    // How many rows at the start and at the end are left to other threads. Each cut must lie between two tiles.
    int64_t rows_before, rows_after;
} bm_conversion;

// The cycles of a kernel that cannot run a layer, or should leave it to another.
#define BM_UNSUITED INFINITY

typedef struct {
    const char *name;
    bm_isa isa;
    int rows, width; // of a whole tile. The width is a power of two, and at most BM_WIDEST_TILE

    // Fills in the kernel's part of the matrix, and returns about the cycles that one row will take.
    double (*lay_out)(bm_matrix *matrix);
    void (*pack)(bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed);
    void (*convert)(const bm_conversion *conversion); // NULL if the tile reads floats where they lie
    void (*multiply)(const bm_gemm_job *job);

    // Optional: undoes `pack`.
    void (*unpack)(const bm_matrix *matrix, const void *packed, int64_t count, const bm_weights *weights);
    // Optional: packs with a scale for each row of the weights, and none for the columns, so that no row affects
    // another's bits. The caller multiplies the left operand by those scales.
    void (*pack_by_rows)(const bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed,
                         float *scales);
    // Optional: multiplies one row by whole panels that were packed for vectors twice as wide.
    void (*multiply_wide_panels)(const bm_gemm_job *job);
} bm_gemm_kernel;

enum { BM_MOST_SCALED_ROWS = 512, BM_MOST_SCALED_COLUMNS = 512 }; // for `pack_by_rows`

// Lays the matrix out for the fastest kernel that suits it. Returns NULL if none does.
const bm_gemm_kernel *bm_choose_kernel(bm_matrix *matrix, bm_isa isa);

// The kernel of a matrix that has been laid out, as it is compiled for `isa`.
const bm_gemm_kernel *bm_kernel_on(const bm_matrix *matrix, bm_isa isa);
BM_INLINE const bm_gemm_kernel *bm_kernel_of(const bm_matrix *matrix) { return bm_kernel_on(matrix, matrix->isa); }

// The same matrix and kernel at another depth.
BM_INLINE bm_matrix bm_with_depth(bm_matrix matrix, const bm_gemm_kernel *kernel, int64_t depth) {
    matrix.depth = depth;
    kernel->lay_out(&matrix);
    return matrix;
}

BM_DECLARE_KERNELS(const bm_gemm_kernel, bm_gemm_narrow);
BM_DECLARE_KERNELS(const bm_gemm_kernel, bm_gemm_groups);
BM_DECLARE_KERNELS(const bm_gemm_kernel, bm_gemm_floats);
BM_DECLARE_KERNELS(const bm_gemm_kernel, bm_gemm_halves);
BM_DECLARE_KERNELS(const bm_gemm_kernel, bm_gemm_blocks);
BM_DECLARE_DOT_PRODUCT_KERNELS(const bm_gemm_kernel, bm_gemm_words);
BM_DECLARE_DOT_PRODUCT_KERNELS(const bm_gemm_kernel, bm_gemm_bytes);
