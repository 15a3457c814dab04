// The accumulator is a block of eight vectors in registers, so decoding an instruction costs little beside running it.
#include "ops/map/map.h"

#include "base/dtype.h"
#include "ops/map/conversions.h"
#include "simd/float_functions.h"
#include "simd/lanes.h"

enum { VECTORS = 8, BLOCK = VECTORS * LANES, LANE_BITS = 32, ORDER_FLIP = 0 };

typedef vi integers;
typedef vu naturals;
typedef vf reals;

typedef union {
    vi vectors[VECTORS];
    vf reals[VECTORS];
    float floats[BLOCK];
    int32_t integers[BLOCK];
} block;

_Static_assert(sizeof(block) <= BM_MAP_SLOT_BYTES, "a slot holds a block");

#define EACH(value)                                                                                                    \
    BM_UNROLLED (i, VECTORS) accumulator[i] = (vi)(value)

BM_NOINLINE void read_rare(bm_dtype dtype, bm_map_code code, const void *from, block *to) {
    if (dtype == BM_I64 && code == BM_MAP_LOAD_FLOAT) { // a mask, usually
        for (int i = 0; i < BLOCK; i++) to->floats[i] = (float)((const int64_t *)from)[i];
        return;
    }
    for (int i = 0; i < BLOCK; i++) {
        if (code == BM_MAP_LOAD_FOR_HALF && dtype == BM_F64)
            to->floats[i] = bm_round_to_odd(((const double *)from)[i]);
        else if (code != BM_MAP_LOAD_INT)
            to->floats[i] = bm_read_float(dtype, from, i);
        else
            to->integers[i] = (int32_t)bm_read_integer(dtype, from, i);
    }
}

BM_NOINLINE void write_rare(bm_dtype dtype, bool is_float, const block *from, void *to) {
    for (int i = 0; i < BLOCK; i++) bm_write(dtype, to, i, is_float ? from->floats[i] : (double)from->integers[i]);
}

// Out of line, to leave the registers to the accumulator.
BM_NOINLINE void run_function(bm_map_code code, block *values, const uint8_t *operand, bool is_constant) {
    block operands;
    vf *x = values->reals;
#define FUNCTION(name, function)                                                                                       \
    case BM_MAP_##name:                                                                                                \
        for (int i = 0; i < VECTORS; i++) x[i] = function(x[i]);                                                       \
        return;
    switch (code) {
        // clang-format off
    FUNCTION(EXP, vf_exp)
    FUNCTION(EXPM1, vf_expm1)
    FUNCTION(LOG, vf_log)
    FUNCTION(LOG1P, vf_log1p)
    FUNCTION(TANH, vf_tanh)
    FUNCTION(ERF, vf_erf)
    FUNCTION(GELU_TANH, vf_gelu_tanh)
    FUNCTION(SILU, vf_silu)
    // clang-format on
    case BM_MAP_GELU:
        BM_UNROLLED (i, VECTORS) x[i] = vf_gelu(x[i]);
        return;
    case BM_MAP_SIGMOID:
        BM_UNROLLED (i, VECTORS) x[i] = vf_sigmoid(x[i]);
        return;
    case BM_MAP_HALF_POWER:
        BM_UNROLLED (i, VECTORS) x[i] = vf_select(x[i] == -INFINITY, -x[i], x[i] + 0.0f);
        // fall through
    case BM_MAP_SQRT:
        for (int i = 0; i < BLOCK; i++) values->floats[i] = sqrtf(values->floats[i]);
        return;
    case BM_MAP_TRUNCATE:
        for (int i = 0; i < BLOCK; i++) values->integers[i] = bm_truncate_to_low_bits(values->floats[i]);
        return;
    default: // the others have no 32-bit vector form
        BM_UNROLLED (i, VECTORS)
            operands.vectors[i] = is_constant ? vi_load_splat(operand) : vi_load(operand + VECTOR_BYTES * i);
        BM_FOR_THIS_ISA(bm_wide_map_kernels).compute_widened(code, values, &operands, BLOCK);
    }
#undef FUNCTION
}

BM_INLINE void save(const vi *accumulator, block *to) {
    BM_UNROLLED (i, VECTORS) to->vectors[i] = accumulator[i];
}

// Float32 and float16 are only ever loaded as floats.
BM_INLINE void load(vi *accumulator, bm_dtype dtype, bm_map_code code, const uint8_t *from, block *spare) {
    switch (dtype) {
    case BM_F32:
        EACH(vi_load(from + 4 * LANES * i));
        return;
    case BM_F16:
        EACH(vf_load_halves(from + 2 * LANES * i));
        return;
    case BM_U8:
        EACH(vi_widen_u8(vi_load_bytes(from + LANES * i, LANES)));
        break;
    case BM_I8:
        EACH(vi_widen_i8(vi_load_bytes(from + LANES * i, LANES)));
        break;
    case BM_BOOL:
        EACH((vi_widen_u8(vi_load_bytes(from + LANES * i, LANES)) != 0) & 1);
        break;
    case BM_I32:
        EACH(vi_load(from + 4 * LANES * i));
        break;
    default:
        read_rare(dtype, code, from, spare);
        EACH(spare->vectors[i]);
        return;
    }
    if (code != BM_MAP_LOAD_INT) EACH(vf_from_vi(accumulator[i]));
}

BM_INLINE void store(const vi *accumulator, const bm_map *map, uint8_t *to, block *spare) {
    const bm_dtype dtype = map->output_dtype;
    if (map->saturates || dtype == BM_BOOL) {
        const int shift = bm_unsigned_shift(dtype);
        BM_UNROLLED (i, VECTORS / 4)
            vi_store(to + VECTOR_BYTES * i, vi_narrow_four(accumulator + 4 * i, shift) ^ vi_splat_u8(shift));
    } else if (dtype == (map->result_is_float ? BM_F32 : BM_I32)) {
        BM_UNROLLED (i, VECTORS) vi_store(to + 4 * LANES * i, accumulator[i]);
    } else if (!map->result_is_float && (dtype == BM_U8 || dtype == BM_I8)) {
        BM_UNROLLED (i, VECTORS) {
            vi bytes = vi_narrow_to_bytes(accumulator[i]);
            memcpy(to + LANES * i, &bytes, LANES);
        }
    } else {
        save(accumulator, spare);
        write_rare(dtype, map->result_is_float, spare, to);
    }
}

BM_INLINE vi round_saturating(vf x) {
    return vi_round(vf_clamp((vf)((vi)x & (x == x)), vf_splat(-0x1p30f), vf_splat(0x1p30f)));
}

// vf_max and vf_min keep a NaN in the accumulator only. That is enough beside a constant such as a Relu's zero.
BM_INLINE bool is_number(const uint8_t *constant) {
    float value;
    memcpy(&value, constant, sizeof value);
    return value == value;
}

// `operand` points to a block or, if `is_constant`, to one value.
BM_INLINE void compute(vi *accumulator, bm_map_code code, const uint8_t *operand, bool is_constant, block *spare) {
#define A accumulator[i]
#define B (is_constant ? vi_load_splat(operand) : vi_load(operand + VECTOR_BYTES * i))
    switch (code) {
#include "ops/map/lane_cases.h"
    case BM_MAP_AT_LEAST:
        if (is_constant && is_number(operand))
            EACH(vf_max((vf)B, (vf)A));
        else
            EACH(vf_maximum((vf)A, (vf)B));
        return;
    case BM_MAP_AT_MOST:
        if (is_constant && is_number(operand))
            EACH(vf_min((vf)B, (vf)A));
        else
            EACH(vf_minimum((vf)A, (vf)B));
        return;
    case BM_MAP_FLOOR:
        EACH(vf_signed_like(vf_floor((vf)A), (vf)A));
        return;
    case BM_MAP_CEIL:
        EACH(-vf_signed_like(vf_floor(-(vf)A), -(vf)A));
        return;
    case BM_MAP_NEAREST:
        EACH(vf_signed_like(vf_nearest((vf)A), (vf)A));
        return;
    case BM_MAP_HARD_SWISH:
        EACH(vf_hard_swish((vf)A));
        return;
    case BM_MAP_INT_SHIFT_RIGHT:
        EACH(A >> vi_select((vu)B < 32, B, vi_splat(31)));
        return;
    case BM_MAP_TO_FLOAT:
        EACH(vf_from_vi(A));
        return;
    case BM_MAP_ROUND:
        EACH(round_saturating((vf)A));
        return;
    default:
        save(accumulator, spare);
        run_function(code, spare, operand, is_constant);
        EACH(spare->vectors[i]);
    }
#undef A
#undef B
}

// Whole blocks only. With `partial` elements instead, each input is read through a padded copy.
BM_INLINE void run_blocks(const bm_map *map, const void *const *inputs, uint8_t *output, int64_t start, int64_t end,
                          int partial, block *slots) {
    block spare, padded[2];
    const bm_map_instruction *first = map->instructions, *last = first + map->instruction_count;
    for (int64_t at = start; at < end; at += BLOCK, output += BLOCK * bm_dtype_bytes(map->output_dtype)) {
        vi accumulator[VECTORS] = {0};
        for (const bm_map_instruction *next = first; next < last; next++) {
            if (next->source == BM_MAP_CONSTANT) {
                compute(accumulator, next->code, (const uint8_t *)(map->constants + next->operand), true, &spare);
                continue;
            }
            const uint8_t *operand;
            if (next->source == BM_MAP_SLOT) {
                operand = (const uint8_t *)(slots + next->operand);
            } else {
                const int bytes = bm_dtype_bytes(map->inputs[next->operand].dtype);
                operand = (const uint8_t *)inputs[next->operand] + at * bytes;
                if (partial) operand = memcpy(memset(padded, 0, BLOCK * bytes), operand, partial * bytes);
            }
            if (next->code <= BM_MAP_LOAD_INT)
                load(accumulator, map->inputs[next->operand].dtype, next->code, operand, &spare);
            else if (next->code == BM_MAP_SAVE)
                save(accumulator, slots + next->operand);
            else
                compute(accumulator, next->code, operand, false, &spare);
        }
        store(accumulator, map, output, &spare);
    }
}

static void run(const bm_map *map, const void *const *inputs, void *output, int64_t count, void *slots) {
    int partial = count % BLOCK, bytes = bm_dtype_bytes(map->output_dtype);
    int64_t whole = count - partial;
    run_blocks(map, inputs, output, 0, whole, 0, slots);
    if (!partial) return;
    block padded[2];
    run_blocks(map, inputs, (uint8_t *)padded, whole, count, partial, slots);
    memcpy((uint8_t *)output + whole * bytes, padded, partial * bytes);
}

static void look_up(const uint8_t table[256], const uint8_t *input, uint8_t *output, int64_t count) {
    uint8_t own[256]; // no store can alias it, so it stays in registers
    memcpy(own, table, sizeof own);
    for (; count >= VECTOR_BYTES; count -= VECTOR_BYTES, input += VECTOR_BYTES, output += VECTOR_BYTES)
        vi_store(output, vi_look_up(own, vi_load(input)));
    vi_store_bytes(output, vi_look_up(own, vi_load_bytes(input, count)), count);
}

const bm_map_kernels BM_FOR_THIS_ISA(bm_map_kernels) = {run, look_up};
