// The same machine as in kernels.c, with 64-bit lanes: a value is a float64 or a 64-bit integer. Networks keep indices
// and masks in these types, which are small beside their activations, so the accumulator is a block in memory.
#include "ops/map/map.h"

#include "base/dtype.h"
#include "ops/map/conversions.h"
#include "ops/map/double_functions.h"

enum { BLOCK = LANES == 4 ? 32 : 64 }; // it divides the block of kernels.c

enum { LANE_BITS = 64 };

typedef int64_t integers __attribute__((vector_size(VECTOR_BYTES)));
typedef vbits naturals;
typedef vw reals;

typedef union {
    vw vectors[BLOCK / WIDE_LANES];
    double reals[BLOCK];
    int64_t integers[BLOCK];
    uint64_t bits[BLOCK];
} block;

_Static_assert(sizeof(block) <= BM_MAP_SLOT_BYTES, "a slot holds a block");

// Every loop has a constant count, so that the compiler uses vectors.
#define EACH_ELEMENT(member, value)                                                                                    \
    for (int i = 0; i < BLOCK; i++) a->member[i] = (value)

// A divisor of zero gives zero, and the lowest integer wraps when it is divided by -1.
BM_INLINE uint64_t quotient(uint64_t a, uint64_t b, bool is_signed) {
    return !b ? 0 : !is_signed ? a / b : b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

BM_INLINE int64_t remainder_of(int64_t a, int64_t b, bool is_signed, bool is_floored) {
    const int64_t rest = b ? a - quotient(a, b, is_signed) * b : 0;
    return is_signed && is_floored && rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

BM_INLINE int64_t shift_right(int64_t a, uint64_t b, bool is_signed) {
    return is_signed ? a >> (b < 64 ? b : 63) : b < 64 ? (int64_t)((uint64_t)a >> b) : 0;
}

// fmod never rounds, so every C library gives the same result.
BM_INLINE double floored_real_remainder(double a, double b) {
    const double rest = fmod(a, b);
    return rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// A negative exponent gives the true power, cut toward zero.
static uint64_t integer_power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_signed && (int64_t)exponent < 0 && base != 1 && base != UINT64_MAX) return 0;
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) power *= base;
    return power;
}

// Models cast such powers as 2^10 to integers, so those that a double holds must be exact.
static void make_whole_powers_exact(block *powers, const block *bases, const block *exponents) {
    for (int i = 0; i < BLOCK; i++) {
        const double exponent = exponents->reals[i];
        if (!(fabs(exponent) <= 1023) || exponent != (int)exponent) continue;
        double power = 1, base = bases->reals[i];
        for (int rest = (int)fabs(exponent); rest; rest >>= 1, base *= base)
            if (rest & 1) power *= base;
        if (isnormal(power)) powers->reals[i] = exponent < 0 ? 1 / power : power;
    }
}

static void apply(vw (*function)(vw), block *a) {
    for (int i = 0; i < BLOCK / WIDE_LANES; i++) a->vectors[i] = function(a->vectors[i]);
}

static void raise_to(block *a, const block *exponents) {
    const block bases = *a;
    for (int i = 0; i < BLOCK / WIDE_LANES; i++) a->vectors[i] = vw_pow(a->vectors[i], exponents->vectors[i]);
    make_whole_powers_exact(a, &bases, exponents);
}

static vw vw_ceil(vw x) { return -vw_floor(-x); }

#define EACH(value)                                                                                                    \
    for (int i = 0; i < BLOCK / WIDE_LANES; i++) a->vectors[i] = (vw)(value)

static void compute(bm_map_code code, bool is_signed, block *restrict a, const block *restrict b) {
#define BY_ELEMENT(name, member, value)                                                                                \
    case BM_MAP_##name:                                                                                                \
        EACH_ELEMENT(member, value);                                                                                   \
        return;
#define FUNCTION(name, function)                                                                                       \
    case BM_MAP_##name:                                                                                                \
        apply(function, a);                                                                                            \
        return;
#define A (integers) a->vectors[i]
#define B (integers) b->vectors[i]
#define ORDER_FLIP (is_signed ? 0 : INT64_MIN)
    // clang-format off
    switch (code) {
#include "ops/map/lane_cases.h"
    BY_ELEMENT(MOD, reals, floored_real_remainder(a->reals[i], b->reals[i]))
    BY_ELEMENT(FMOD, reals, fmod(a->reals[i], b->reals[i]))
    BY_ELEMENT(AT_LEAST, reals, a->reals[i] < b->reals[i] || isnan(b->reals[i]) ? b->reals[i] : a->reals[i])
    BY_ELEMENT(AT_MOST, reals, a->reals[i] > b->reals[i] || isnan(b->reals[i]) ? b->reals[i] : a->reals[i])
    BY_ELEMENT(SQRT, reals, sqrt(a->reals[i]))
    BY_ELEMENT(HALF_POWER, reals, sqrt(a->reals[i] == -INFINITY ? INFINITY : a->reals[i] + 0.0))
    FUNCTION(FLOOR, vw_floor)
    FUNCTION(CEIL, vw_ceil)
    FUNCTION(NEAREST, vw_nearest)
    FUNCTION(EXP, vw_exp)
    FUNCTION(EXPM1, vw_expm1)
    FUNCTION(LOG, vw_log)
    FUNCTION(LOG1P, vw_log1p)
    FUNCTION(SIGMOID, vw_sigmoid)
    FUNCTION(ERF, vw_erf)
    FUNCTION(SIN, vw_sin)
    FUNCTION(COS, vw_cos)
    FUNCTION(TAN, vw_tan)
    FUNCTION(ASIN, vw_asin)
    FUNCTION(ACOS, vw_acos)
    FUNCTION(ATAN, vw_atan)
    FUNCTION(SINH, vw_sinh)
    FUNCTION(COSH, vw_cosh)
    FUNCTION(TANH, vw_tanh)
    FUNCTION(ASINH, vw_asinh)
    FUNCTION(ACOSH, vw_acosh)
    FUNCTION(ATANH, vw_atanh)
    BY_ELEMENT(INT_DIV, bits, quotient(a->bits[i], b->bits[i], is_signed))
    BY_ELEMENT(INT_MOD, integers, remainder_of(a->integers[i], b->integers[i], is_signed, true))
    BY_ELEMENT(INT_FMOD, integers, remainder_of(a->integers[i], b->integers[i], is_signed, false))
    BY_ELEMENT(INT_POW, bits, integer_power(a->bits[i], b->bits[i], is_signed))
    BY_ELEMENT(INT_SHIFT_RIGHT, integers, shift_right(a->integers[i], b->bits[i], is_signed))
    BY_ELEMENT(TO_FLOAT, reals, is_signed ? (double)a->integers[i] : (double)a->bits[i])
    BY_ELEMENT(TRUNCATE, integers, bm_truncate_to_int64(a->reals[i]))
    // clang-format on
    case BM_MAP_POW:
        raise_to(a, b);
        return;
    default: // `run` takes the loads and the save, and the plan has refused the codes that are for 32 bits only
        __builtin_trap();
    }
#undef A
#undef B
}

// `from` holds a whole block.
static void load(block *restrict a, bm_dtype dtype, bool as_float, const void *restrict from) {
    if (dtype == (as_float ? BM_F64 : BM_I64))
        memcpy(a, from, sizeof *a);
    else if (dtype == BM_BOOL && !as_float)
        EACH_ELEMENT(integers, ((const uint8_t *)from)[i] != 0);
    else if (dtype == BM_I32 && !as_float)
        EACH_ELEMENT(integers, ((const int32_t *)from)[i]);
    else if (as_float)
        EACH_ELEMENT(reals, bm_read_double(dtype, from, i));
    else
        EACH_ELEMENT(integers, bm_read_integer(dtype, from, i));
}

static void store(const block *restrict a, const bm_map *map, void *restrict to) {
    const bm_dtype dtype = map->output_dtype;
    if (map->result_is_float ? dtype == BM_F64 : bm_dtype_bytes(dtype) == 8)
        memcpy(to, a, sizeof *a);
    else if (map->result_is_float)
        for (int i = 0; i < BLOCK; i++) bm_write(dtype, to, i, a->reals[i]);
    else if (dtype == BM_BOOL)
        for (int i = 0; i < BLOCK; i++) ((uint8_t *)to)[i] = (uint8_t)a->bits[i];
    else
        for (int i = 0; i < BLOCK; i++) ((uint32_t *)to)[i] = (uint32_t)a->bits[i];
}

static void run(const bm_map *map, const void *const *inputs, void *output, int64_t count, void *slot_memory) {
    block accumulator, spare, *slots = slot_memory;
    const int bytes = bm_dtype_bytes(map->output_dtype);
    for (int64_t at = 0; at < count; at += BLOCK) {
        const int partial = count - at < BLOCK ? count - at : 0;
        for (int step = 0; step < map->instruction_count; step++) {
            const bm_map_instruction next = map->instructions[step];
            if (next.source == BM_MAP_INPUT) {
                const bm_dtype dtype = map->inputs[next.operand].dtype;
                const void *from = (const uint8_t *)inputs[next.operand] + at * bm_dtype_bytes(dtype);
                if (partial) from = memcpy(memset(&spare, 0, sizeof spare), from, partial * bm_dtype_bytes(dtype));
                if (next.code <= BM_MAP_LOAD_INT) {
                    load(&accumulator, dtype, next.code != BM_MAP_LOAD_INT, from);
                    continue;
                }
                if (!partial) memcpy(&spare, from, sizeof spare);
            } else if (next.source == BM_MAP_CONSTANT) {
                const int64_t constant = map->constants[next.operand];
                for (int i = 0; i < BLOCK; i++) spare.integers[i] = constant;
            } else if (next.code == BM_MAP_SAVE) {
                slots[next.operand] = accumulator;
                continue;
            }
            const block *operand = next.source == BM_MAP_SLOT ? slots + next.operand : &spare;
            compute(next.code, map->lanes == BM_MAP_WIDE, &accumulator, operand);
        }
        uint8_t *to = (uint8_t *)output + at * bytes;
        store(&accumulator, map, partial ? (void *)&spare : to);
        if (partial) memcpy(to, &spare, partial * bytes);
    }
}

static void compute_widened(bm_map_code code, void *restrict values, const void *restrict operands, int count) {
    for (int at = 0; at < count; at += BLOCK) {
        block a, b;
        if (code < BM_MAP_INT_ADD) {
            float *floats = (float *)values + at;
            for (int i = 0; i < BLOCK; i++) a.reals[i] = floats[i], b.reals[i] = ((const float *)operands + at)[i];
            compute(code, true, &a, &b);
            for (int i = 0; i < BLOCK; i++) floats[i] = (float)a.reals[i];
        } else {
            int32_t *integers = (int32_t *)values + at;
            load(&a, BM_I32, false, integers), load(&b, BM_I32, false, (const int32_t *)operands + at);
            compute(code, true, &a, &b);
            for (int i = 0; i < BLOCK; i++) integers[i] = (int32_t)a.integers[i];
        }
    }
}

const bm_wide_map_kernels BM_FOR_THIS_ISA(bm_wide_map_kernels) = {run, compute_widened};
