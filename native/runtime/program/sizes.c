#include "runtime/program/sizes.h"

#include "base/compiler.h"

#include <math.h>

// Python's division: the quotient rounds down, so the remainder has the divisor's sign.
static bool divide(int64_t dividend, int64_t divisor, int64_t *quotient, int64_t *remainder) {
    if (!divisor || (dividend == INT64_MIN && divisor == -1)) return false;
    *quotient = dividend / divisor, *remainder = dividend % divisor;
    if (*remainder && (*remainder < 0) != (divisor < 0)) *quotient -= 1, *remainder += divisor;
    return true;
}

static bool set_real(bm_value *result, double real) {
    result->real = real;
    return isfinite(real);
}

static bool set_whole(bm_value *result, double whole) {
    if (fabs(whole) >= 0x1p63) return false;
    result->integer = (int64_t)whole;
    return true;
}

// The nearest number of `digits` binary digits, whose last digit is worth at least 2^`finest`.
static bool set_narrowed(bm_value *result, double real, int digits, int finest, double largest) {
    int exponent;
    frexp(real, &exponent);
    const int last_digit = bm_max(exponent - digits, finest);
    result->real = ldexp(nearbyint(ldexp(real, -last_digit)), last_digit);
    return fabs(result->real) <= largest;
}

static bool apply(bm_size_code code, bm_value left, bm_value right, bm_value *result) {
    const int64_t a = left.integer, b = right.integer, exact_in_double = INT64_C(1) << 53;
    const double x = left.real, y = right.real;
    int64_t unused;
    switch (code) {
    case BM_SIZE_AXIS:
    case BM_SIZE_CONSTANT:
        break; // their operands are not slots
    case BM_SIZE_ADD:
        return !__builtin_add_overflow(a, b, &result->integer);
    case BM_SIZE_SUBTRACT:
        return !__builtin_sub_overflow(a, b, &result->integer);
    case BM_SIZE_MULTIPLY:
        return !__builtin_mul_overflow(a, b, &result->integer);
    case BM_SIZE_FLOOR_DIVIDE:
        return divide(a, b, &result->integer, &unused);
    case BM_SIZE_MODULO:
        return divide(a, b, &unused, &result->integer);
    case BM_SIZE_MIN:
        result->integer = bm_min(a, b);
        return true;
    case BM_SIZE_MAX:
        result->integer = bm_max(a, b);
        return true;
    case BM_SIZE_TO_REAL:
        return -exact_in_double <= a && a <= exact_in_double && set_real(result, a);
    case BM_SIZE_REAL_ADD:
        return set_real(result, x + y);
    case BM_SIZE_REAL_SUBTRACT:
        return set_real(result, x - y);
    case BM_SIZE_REAL_MULTIPLY:
        return set_real(result, x * y);
    case BM_SIZE_REAL_DIVIDE:
        return y != 0 && set_real(result, x / y);
    case BM_SIZE_REAL_COMPARE:
        result->integer = (x > y) - (x < y);
        return true;
    case BM_SIZE_SQUARE_ROOT:
        return set_real(result, sqrt(x));
    case BM_SIZE_TO_FLOAT32:
        return set_narrowed(result, x, 24, -149, 0x1.fffffep127);
    case BM_SIZE_TO_FLOAT16:
        return set_narrowed(result, x, 11, -24, 65504);
    case BM_SIZE_FLOOR:
        return set_whole(result, floor(x));
    case BM_SIZE_CEIL:
        return set_whole(result, ceil(x));
    case BM_SIZE_TRUNCATE:
        return set_whole(result, trunc(x));
    case BM_SIZE_ROUND:
        return set_whole(result, nearbyint(x));
    case BM_GUARD_EQUAL:
        return a == b;
    case BM_GUARD_UNEQUAL:
        return a != b;
    case BM_GUARD_LESS:
        return a < b;
    case BM_GUARD_NOT_LESS:
        return a >= b;
    }
    return false;
}

bool bm_compute_sizes(const bm_size_operation *operations, int count, const int64_t *axes, bm_value *slots) {
    for (int i = 0; i < count; i++) {
        const bm_size_operation *operation = &operations[i];
        if (operation->code == BM_SIZE_AXIS)
            slots[i].integer = axes[operation->left];
        else if (operation->code == BM_SIZE_CONSTANT)
            slots[i].integer = operation->left;
        else if (!apply(operation->code, slots[operation->left], slots[operation->right], &slots[i]))
            return false;
    }
    return true;
}
