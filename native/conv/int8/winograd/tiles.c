#include "conv/int8/winograd/winograd.h"

#include "conv/int8/tile.h"

enum { VECTOR_WORDS = VECTOR_BYTES / 2 };

// ---- The three transforms, each along one axis. No word passes 9 * 255 in size.

BM_INLINE vi16 input_term(vi16 a, vi16 b, vi16 c, vi16 d, int term) {
    return term == 0 ? a - c : term == 1 ? b + c : term == 2 ? c - b : b - d;
}

// Twice the textbook's terms, whose halves would not be whole numbers.
BM_INLINE vi16 weight_term(vi16 a, vi16 b, vi16 c, int term) {
    return term == 0 ? a + a : term == 1 ? a + c + b : term == 2 ? a + c - b : c + c;
}

// The terms may wrap, but the result fits, so it still comes out right.
BM_INLINE vu output_term(const vu terms[BM_PATCH_SIDE], int output) {
    return output ? terms[1] - terms[2] - terms[3] : terms[0] + terms[1] + terms[2];
}

BM_INLINE void transform_channels(uint8_t *to, int64_t plane_bytes, const uint8_t *const pixels[BM_PLANES],
                                  int64_t first, int count, vi flip, bool byte_weights) {
    vi16 lines[BM_PATCH_SIDE][BM_PATCH_SIDE];
    BM_UNROLLED (line, BM_PATCH_SIDE) {
        vi16 x[BM_PATCH_SIDE];
        BM_UNROLLED (i, BM_PATCH_SIDE) {
            const vi bytes = vi_load_bytes(pixels[line * BM_PATCH_SIDE + i] + first, count) ^ flip;
            x[i] = (vi16)(byte_weights ? vi_widen_even_first(bytes) : vi_widen_u8_to_u16(bytes));
        }
        BM_UNROLLED (i, BM_PATCH_SIDE) lines[line][i] = input_term(x[0], x[1], x[2], x[3], i);
    }
    BM_UNROLLED (plane, BM_PLANES) {
        const int i = plane % BM_PATCH_SIDE;
        vi_store(to + plane * plane_bytes + 2 * first,
                 (vi)input_term(lines[0][i], lines[1][i], lines[2][i], lines[3][i], plane / BM_PATCH_SIDE));
    }
}

static void transform_inputs(const bm_winograd_planes *planes, int64_t patch, int64_t slice,
                             const uint8_t *const pixels[BM_PLANES], uint8_t flip) {
    const int64_t channels = planes->channels, plane_bytes = planes->input_plane;
    uint8_t *to = planes->inputs + patch * planes->patch_bytes + 2 * slice * channels;
    const bool byte_weights = planes->byte_weights;
    if (channels < VECTOR_WORDS) {
        transform_channels(to, plane_bytes, pixels, 0, channels, vi_splat_u8(flip), byte_weights);
        return;
    }
    for (int64_t first = 0; first < channels; first += VECTOR_WORDS) // the last vector overlaps the one before
        transform_channels(to, plane_bytes, pixels, bm_min(first, channels - VECTOR_WORDS), VECTOR_WORDS,
                           vi_splat_u8(flip), byte_weights);
}

BM_INLINE void transform_vector(uint8_t *to, int64_t plane_bytes, const uint8_t *from, int64_t tap_bytes,
                                step_kind kind) {
    vi16 w[9];
    BM_UNROLLED (tap, 9) w[tap] = (vi16)load_weights(from + tap * tap_bytes, kind);
    BM_UNROLLED (line, BM_PATCH_SIDE) {
        vi16 terms[3];
        BM_UNROLLED (i, 3) terms[i] = weight_term(w[i], w[3 + i], w[6 + i], line);
        BM_UNROLLED (i, BM_PATCH_SIDE)
            vi_store(to + (line * BM_PATCH_SIDE + i) * plane_bytes, (vi)weight_term(terms[0], terms[1], terms[2], i));
    }
}

// Steps [first, end), each a pair of channels in one slice. A row of byte weights makes two.
static void transform_weights(const bm_winograd_planes *planes, const uint8_t *packed, int vectors, int64_t first,
                              int64_t end) {
    const int64_t row_steps = planes->byte_weights ? 2 : 1, pairs = planes->channels / 2,
                  step_bytes = vectors * VECTOR_BYTES, tap_bytes = pairs / row_steps * step_bytes,
                  plane_bytes = planes->weight_plane;
    uint8_t *to = planes->weights;
    for (int64_t count; first < end; first += count) {
        count = bm_min(end - first, pairs - first % pairs);
        const uint8_t *from = packed + first / pairs * 9 * tap_bytes + first % pairs / row_steps * step_bytes;
        for (int64_t step = 0; step < count; step += row_steps, to += (row_steps - 1) * step_bytes)
            for (int v = 0; v < vectors; v++, from += VECTOR_BYTES, to += VECTOR_BYTES) {
                if (row_steps == 1) {
                    transform_vector(to, plane_bytes, from, tap_bytes, DOT);
                } else {
                    transform_vector(to, plane_bytes, from, tap_bytes, EVEN_BYTES);
                    transform_vector(to + step_bytes, plane_bytes, from, tap_bytes, ODD_BYTES);
                }
            }
    }
}

// ---- One block

BM_INLINE void multiply_tile(const bm_winograd_planes *planes, int plane, int64_t first_step, int64_t end_step,
                             int64_t patch, int rows, int vectors) {
    vi sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    vi *products = (vi *)(planes->products + plane * planes->product_plane) + patch * vectors;
    const uint8_t *windows[MOST_TILE_ROWS], *weights = planes->weights + plane * planes->weight_plane;
    BM_UNROLLED (row, rows) {
        windows[row] = planes->inputs + plane * planes->input_plane + (patch + row) * planes->patch_bytes;
        BM_UNROLLED (v, vectors) sums[row][v] = (vi){0};
    }
    if (first_step)
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, vectors) sums[row][v] = products[row * vectors + v];
    int64_t offset = 4 * first_step;
    do {
        broadcast_step(sums, windows, offset, weights, rows, vectors, DOT);
        weights += vectors * VECTOR_BYTES;
    } while ((offset += 4) < 4 * end_step);
    BM_UNROLLED (row, rows)
        BM_UNROLLED (v, vectors) products[row * vectors + v] = sums[row][v];
}

BM_INLINE void finish_patch(const bm_winograd_planes *planes, const bm_conv_job *job, int64_t index, bm_patch patch,
                            int vectors) {
    const uint8_t *products = planes->products + index * vectors * VECTOR_BYTES;
    for (int line = 0; line < patch.lines; line++, products += BM_PATCH_SIDE * planes->product_plane) {
        vi sums[2][MOST_TILE_VECTORS];
        BM_UNROLLED (v, vectors) {
            vu columns[BM_PATCH_SIDE];
            BM_UNROLLED (i, BM_PATCH_SIDE) {
                vu terms[3];
                BM_UNROLLED (j, 3)
                    terms[j] =
                        (vu)vi_load(products + (j * BM_PATCH_SIDE + i) * planes->product_plane + v * VECTOR_BYTES);
                columns[i] = line ? terms[0] - (terms[1] + terms[2]) : terms[0] + (terms[1] + terms[2]);
            }
            BM_UNROLLED (column, 2)
                sums[column][v] =
                    (vi)((vu)((vi)output_term(columns, column) >> 2) + (vu)vi_load(job->start + v * LANES));
        }
        const bm_places at = {patch.at + line * planes->line_pitch, job->output_offsets};
        if (patch.columns == 2)
            finish_sums(job, sums, 2, vectors, BM_BY_VECTOR, at, true);
        else
            finish_sums(job, sums, 1, vectors, BM_BY_VECTOR, at, false);
    }
}

BM_INLINE void convolve_block(const bm_winograd_planes *planes, const bm_conv_job *job, const bm_patch *patches,
                              int vectors) {
    for (int64_t first = 0, end; first < planes->patch_bytes / 4; first = end) {
        end = bm_min(first + planes->weight_steps, planes->patch_bytes / 4);
        transform_weights(planes, job->weights, vectors, first, end);
#define TILE(rows) multiply_tile(planes, plane, first, end, pixel, rows, vectors)
        for (int plane = 0; plane < BM_PLANES; plane++) BM_FOR_EACH_TILE(job->pixels, TILE_ROWS, TILE);
    }
    for (int64_t patch = 0; patch < job->pixels; patch++) finish_patch(planes, job, patch, patches[patch], vectors);
}

static void convolve(const bm_winograd_planes *planes, const bm_conv_job *job, int vectors, const bm_patch *patches) {
#define BLOCK(n) convolve_block(planes, job, patches, n)
    BM_WITH_CONSTANT(vectors, PANEL_VECTORS, BLOCK);
}

const bm_winograd_kernels BM_FOR_THIS_ISA(bm_winograd) = {transform_inputs, convolve};
