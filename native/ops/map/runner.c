// Runs an elementwise program over broadcast inputs, a chunk at a time.
//
// A chunk is some whole rows of the last two axes, or part of one row. An input that is broadcast within a chunk is
// written out in scratch first, so the kernel sees only flat arrays.
#include "ops/map/runner.h"

#include "base/dtype.h"
#include "base/status.h"

#include <string.h>

enum { CHUNK = 4096 };

static bool is_flat(const bm_map_runner *runner, const bm_map_input *input) {
    const int64_t *strides = input->strides + runner->map->rank - 2;
    return strides[1] == 1 && (runner->chunk_rows == 1 || strides[0] == runner->width);
}

static size_t stage_bytes(const bm_map_input *input) { return CHUNK * bm_dtype_bytes(input->dtype) + BM_CACHE_LINE; }

// Repeats the first `have` bytes until there are `want`.
static void repeat(uint8_t *bytes, int64_t have, int64_t want) {
    for (; have < want; have *= 2) memcpy(bytes + have, bytes, bm_min(have, want - have));
}

// It may write up to 28 bytes too many, which a stage has room for.
static void repeat_word(const uint8_t *from, uint8_t *to, int64_t count) {
    uint32_t words[8];
    for (int i = 0; i < 8; i++) memcpy(words + i, from, 4);
    for (int64_t i = 0; i < count; i += 8) memcpy(to + 4 * i, words, sizeof words);
}

static void write_out(const int64_t strides[2], int size, const uint8_t *from, int64_t rows, int64_t width,
                      uint8_t *to) {
    int64_t distinct = strides[0] ? rows : 1, row_bytes = width * size, given = strides[1] ? row_bytes : size;
    for (int64_t row = 0; row < distinct; row++) {
        if (!strides[1] && size == 4) { // a statistic of each row, usually
            repeat_word(from + row * strides[0] * size, to + row * row_bytes, width);
            continue;
        }
        memcpy(to + row * row_bytes, from + row * strides[0] * size, given);
        repeat(to + row * row_bytes, given, row_bytes);
    }
    repeat(to, distinct * row_bytes, rows * row_bytes);
}

static int64_t offset_of(const bm_map *map, const bm_map_input *input, int64_t outer, int64_t row, int64_t column) {
    int64_t offset = row * input->strides[map->rank - 2] + column * input->strides[map->rank - 1];
    for (int axis = map->rank - 3; axis >= 0; outer /= map->shape[axis--])
        offset += outer % map->shape[axis] * input->strides[axis];
    return offset;
}

void bm_map_run_range(const bm_map_runner *runner, const void *const *inputs, int64_t first, int64_t count,
                      uint8_t *output, uint8_t *scratch) {
    const bm_map *map = runner->map;
    const void *sources[BM_MAP_MAX_INPUTS];
    struct {
        const void *from;
        int64_t rows, width;
    } staged[BM_MAP_MAX_INPUTS]; // what each input's stage holds, which the next chunk can often use again
    for (int i = 0; i < map->input_count; i++) staged[i].from = NULL;
    for (const int64_t end = first + count; first < end;) {
        const int64_t column = first % runner->width, line = first / runner->width;
        const int64_t row = line % runner->rows, outer = line / runner->rows;
        const int64_t width = bm_min(bm_min(CHUNK, runner->width - column), end - first);
        const int64_t rows =
            width < runner->width ? 1 : bm_min(bm_min(runner->chunk_rows, runner->rows - row), (end - first) / width);
        uint8_t *stage = scratch + map->slot_count * BM_MAP_SLOT_BYTES;
        for (int i = 0; i < map->input_count; i++) {
            const bm_map_input *input = &map->inputs[i];
            const int size = bm_dtype_bytes(input->dtype);
            sources[i] = (const uint8_t *)inputs[i] + offset_of(map, input, outer, row, column) * size;
            if (is_flat(runner, input)) continue;
            if (staged[i].from != sources[i] || staged[i].width != width || staged[i].rows < rows) {
                write_out(input->strides + map->rank - 2, size, sources[i], rows, width, stage);
                staged[i].from = sources[i], staged[i].rows = rows, staged[i].width = width;
            }
            sources[i] = stage, stage += stage_bytes(input);
        }
        runner->run_flat(map, sources, output, rows * width, scratch);
        first += rows * width, output += rows * width * bm_dtype_bytes(map->output_dtype);
    }
}

static bm_status check_codes(const bm_map *map) {
    for (int i = 0; i < map->instruction_count; i++)
        if ((unsigned)map->instructions[i].code >= (map->lanes ? BM_MAP_ROUND : BM_MAP_CODE_COUNT))
            return bm_fail(BM_INVALID, "instruction %d of the map has the unknown code %d", i,
                           map->instructions[i].code);
    return BM_OK;
}

// An instruction's time, in units of an addition's.
static int effort_of(bm_map_code code) {
    if (code == BM_MAP_MOD || code == BM_MAP_FMOD || code == BM_MAP_POW) return 256;
    if (code >= BM_MAP_INT_DIV && code <= BM_MAP_INT_POW) return 128;
    if (code >= BM_MAP_SIN && code <= BM_MAP_ATANH && code != BM_MAP_TANH) return 64;
    return (code >= BM_MAP_SQRT && code <= BM_MAP_TRUNCATE) || code > BM_MAP_ROUND ? 8 : 1;
}

bm_status bm_map_prepare(bm_map_runner *runner, bm_isa isa, const bm_map *map) {
    if (check_codes(map)) return BM_INVALID;
    *runner = (bm_map_runner){
        .map = map, .rows = map->shape[map->rank - 2], .width = map->shape[map->rank - 1], .elements = 1};
    runner->run_flat =
        map->lanes ? BM_PICK_KERNELS(bm_wide_map_kernels, isa)->run : BM_PICK_KERNELS(bm_map_kernels, isa)->run;
    runner->chunk_rows = CHUNK / bm_clamp(runner->width, 1, CHUNK);
    if (runner->chunk_rows > 16) runner->chunk_rows &= ~15; // whole blocks, for widths that are multiples of 8
    runner->chunk_rows = bm_clamp(runner->rows, 1, runner->chunk_rows);
    for (int axis = 0; axis < map->rank; axis++) runner->elements *= map->shape[axis];
    runner->scratch_bytes = map->slot_count * BM_MAP_SLOT_BYTES;
    for (int i = 0; i < map->input_count; i++)
        if (!is_flat(runner, &map->inputs[i])) runner->scratch_bytes += stage_bytes(&map->inputs[i]);
    for (int i = 0; i < map->instruction_count; i++)
        runner->effort += effort_of(map->instructions[i].code) * (map->lanes ? 4 : 1);
    return BM_OK;
}
