// Runs an elementwise program over broadcast inputs, a chunk at a time.
//
// A chunk is some whole rows of the last two axes, or part of one long row. An input that is broadcast within a chunk
// is written out in scratch first, so the kernel sees only flat arrays. A map from one byte to one byte is a table.
#include "map/map.h"

#include "base/dtype.h"
#include "base/memory.h"
#include "base/plan.h"
#include "base/status.h"
#include "base/thread_pool.h"

#include <string.h>

enum { CHUNK = 4096 };

typedef struct {
    bm_plan base;
    const bm_map_kernels *kernels;
    const bm_map *map;
    int64_t rows, width, chunk_rows, chunk_width;
    int64_t row_chunks, column_chunks, chunks, elements;
    int threads;
    size_t worker_bytes;
    uint8_t table[256];
} map_plan;

typedef struct {
    const map_plan *plan;
    const void *const *inputs;
    uint8_t *output, *scratch;
} map_call;

static bool is_flat(const map_plan *plan, const bm_map_input *input) {
    const int64_t *strides = input->strides + plan->map->rank - 2;
    return strides[1] == 1 && (plan->chunk_rows == 1 || strides[0] == plan->width);
}

// Repeats the first `have` bytes until there are `want`.
static void repeat(uint8_t *bytes, int64_t have, int64_t want) {
    for (; have < want; have *= 2) memcpy(bytes + have, bytes, bm_min(have, want - have));
}

static void write_out(const int64_t strides[2], int size, const uint8_t *from, int64_t rows, int64_t width,
                      uint8_t *to) {
    int64_t distinct = strides[0] ? rows : 1, row_bytes = width * size, given = strides[1] ? row_bytes : size;
    for (int64_t row = 0; row < distinct; row++) {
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

static void run_chunks(const void *context, int64_t task, int worker) {
    const map_call *call = context;
    const map_plan *plan = call->plan;
    const bm_map *map = plan->map;
    uint8_t *slots = call->scratch + worker * plan->worker_bytes;
    const void *sources[BM_MAP_MAX_INPUTS], *written_from[BM_MAP_MAX_INPUTS] = {0};
    int64_t written[BM_MAP_MAX_INPUTS];
    int64_t end = bm_part_start(plan->chunks, plan->threads, task + 1);
    for (int64_t chunk = bm_part_start(plan->chunks, plan->threads, task); chunk < end; chunk++) {
        int64_t column = chunk % plan->column_chunks * plan->chunk_width, band = chunk / plan->column_chunks;
        int64_t row = band % plan->row_chunks * plan->chunk_rows, outer = band / plan->row_chunks;
        int64_t rows = bm_min(plan->chunk_rows, plan->rows - row),
                width = bm_min(plan->chunk_width, plan->width - column);
        uint8_t *stage = slots + map->slot_count * BM_MAP_SLOT_BYTES;
        for (int i = 0; i < map->input_count; i++) {
            const bm_map_input *input = &map->inputs[i];
            int size = bm_dtype_bytes(input->dtype);
            sources[i] = (const uint8_t *)call->inputs[i] + offset_of(map, input, outer, row, column) * size;
            if (is_flat(plan, input)) continue;
            if (written_from[i] != sources[i] || written[i] < rows * width) {
                write_out(input->strides + map->rank - 2, size, sources[i], rows, width, stage);
                written_from[i] = sources[i], written[i] = rows * width;
            }
            sources[i] = stage, stage += CHUNK * size;
        }
        int64_t first = (outer * plan->rows + row) * plan->width + column;
        plan->kernels->run(map, sources, call->output + first * bm_dtype_bytes(map->output_dtype), rows * width, slots);
    }
}

static void look_up_part(const void *context, int64_t task, int worker) {
    (void)worker;
    const map_call *call = context;
    int64_t start = bm_part_start(call->plan->elements, call->plan->threads, task);
    int64_t count = bm_part_start(call->plan->elements, call->plan->threads, task + 1) - start;
    call->plan->kernels->look_up(call->plan->table, (const uint8_t *)call->inputs[0] + start, call->output + start,
                                 count);
}

static bool is_table(const bm_map *map) {
    return map->input_count == 1 && bm_dtype_bytes(map->inputs[0].dtype) == 1 && bm_dtype_bytes(map->output_dtype) == 1;
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const map_plan *plan = (const map_plan *)base;
    map_call call = {plan, inputs, output, scratch};
    if (plan->elements)
        bm_parallel_for(plan->threads, plan->threads, is_table(plan->map) ? look_up_part : run_chunks, &call);
    return BM_OK;
}

// The table holds what the program itself gives for each byte.
static bool fill_table(map_plan *plan) {
    void *slots = bm_thread_scratch(plan->worker_bytes);
    if (!slots) return false;
    for (int byte = 0; byte < 256; byte++) plan->table[byte] = byte;
    uint64_t former = bm_enter_standard_floats();
    plan->kernels->run(plan->map, (const void *[]){plan->table}, plan->table, 256, slots);
    bm_leave_standard_floats(former);
    return true;
}

static void cut_into_chunks(map_plan *plan) {
    const bm_map *map = plan->map;
    plan->rows = map->shape[map->rank - 2], plan->width = map->shape[map->rank - 1];
    plan->chunk_width = bm_clamp(plan->width, 1, CHUNK);
    plan->chunk_rows = CHUNK / plan->chunk_width;
    if (plan->chunk_rows > 16) plan->chunk_rows &= ~15; // whole blocks, for widths that are multiples of 8
    plan->chunk_rows = bm_clamp(plan->rows, 1, plan->chunk_rows);
    plan->row_chunks = bm_divide_up(plan->rows, plan->chunk_rows);
    plan->column_chunks = bm_divide_up(plan->width, plan->chunk_width);
    int64_t outer = 1;
    for (int axis = 0; axis < map->rank - 2; axis++) outer *= map->shape[axis];
    plan->chunks = outer * plan->row_chunks * plan->column_chunks;
    plan->elements = outer * plan->rows * plan->width;
}

static bm_status check_codes(const bm_map *map) {
    for (int i = 0; i < map->instruction_count; i++)
        if ((unsigned)map->instructions[i].code >= BM_MAP_CODE_COUNT)
            return bm_fail(BM_INVALID, "instruction %d of the map has the unknown code %d", i,
                           map->instructions[i].code);
    return BM_OK;
}

bm_status bm_map_plan(bm_isa isa, const bm_map *map, bm_plan **result) {
    if (check_codes(map)) return BM_INVALID;
    map_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->kernels = BM_PICK_KERNELS(bm_map_kernels, isa);
    plan->map = map;
    cut_into_chunks(plan);
    double cycles = (double)plan->elements * (is_table(map) ? 1 : map->instruction_count) / 16;
    plan->threads = bm_clamp(plan->chunks, 1, bm_threads_for(cycles));
    plan->worker_bytes = map->slot_count * BM_MAP_SLOT_BYTES;
    for (int i = 0; i < map->input_count; i++)
        if (!is_flat(plan, &map->inputs[i])) plan->worker_bytes += CHUNK * bm_dtype_bytes(map->inputs[i].dtype);
    if (is_table(map) && !fill_table(plan)) {
        bm_plan_destroy(&plan->base);
        return bm_fail(BM_NO_MEMORY, "no memory to fill a lookup table");
    }
    plan->base.cost.scratch_bytes = plan->threads * plan->worker_bytes;
    plan->base.cost.work = (double)plan->elements * (map->input_count + 1);
    *result = &plan->base;
    return BM_OK;
}
