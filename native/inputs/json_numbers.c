// Reads the elements of a JSON array of numbers or booleans straight into a tensor, on a request's way in.
// wire/json_data.py finds the array, checks its nesting, and words the error for an element that is refused here.
#include "base/half.h"
#include "bytemill.h"

#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 19, MOST_FIVES = 27 }; // 10^19 and 5^27 fit in 64 bits
enum { MOST_PLACES = 64 };                  // enough for 19 digits of the smallest float

// A number as it is written: digits * 10^exponent.
typedef struct {
    const char *text;
    uint64_t digits;
    int64_t exponent;
    bool negative;
    bool is_integer; // it has neither a point nor an exponent
    bool overflowed; // `digits` has wrapped around
} decimal;

static uint64_t powers_of_five[MOST_FIVES + 1];
static double powers_of_ten[23];       // all that a double holds exactly
static double tenths[MOST_PLACES + 1]; // 10^-n, rounded
static locale_t c_locale;

static void prepare(void) {
    powers_of_five[0] = powers_of_ten[0] = 1;
    for (int i = 1; i <= MOST_FIVES; i++) powers_of_five[i] = 5 * powers_of_five[i - 1];
    for (int i = 1; i < 23; i++) powers_of_ten[i] = 10 * powers_of_ten[i - 1];
    c_locale = newlocale(LC_ALL_MASK, "C", NULL);
    for (int i = 0; i <= MOST_PLACES; i++) {
        char text[8];
        snprintf(text, sizeof text, "1e-%d", i);
        tenths[i] = strtod_l(text, NULL, c_locale);
    }
}

BM_INLINE bool is_digit(char c) { return (unsigned char)(c - '0') < 10; }

BM_INLINE const char *read_digits(const char *at, uint64_t *digits) {
    for (; is_digit(*at); at++) *digits = 10 * *digits + (*at - '0');
    return at;
}

// Takes eight digits at a time, as the bytes of one word. Each step joins neighbours: 1 2 3 4 -> 12 34 -> 1234.
BM_INLINE const char *read_many_digits(const char *at, const char *end, uint64_t *digits) {
    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, 8);
        word ^= 0x3030303030303030;
        if ((word | (word + 0x7676767676767676)) & 0x8080808080808080) break; // some byte is now over 9
        word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
        word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
        *digits = *digits * 100000000 + (uint32_t)(word * 10000 + (word >> 32));
    }
    return read_digits(at, digits);
}

static bool overflows(const char *first, const char *stop) {
    uint64_t digits = 0;
    for (const char *at = first; at < stop; at++)
        if (*at != '.' &&
            (__builtin_mul_overflow(digits, 10, &digits) || __builtin_add_overflow(digits, *at - '0', &digits)))
            return true;
    return false;
}

// Returns where the number ends, or NULL if JSON's grammar does not allow it.
BM_INLINE const char *read_decimal(const char *at, const char *end, decimal *number) {
    *number = (decimal){.text = at, .negative = *at == '-', .is_integer = true};
    const char *first = at += number->negative;
    at = read_digits(at, &number->digits);
    if (at == first || (*first == '0' && at > first + 1)) return NULL;
    if (*at == '.') {
        const char *fraction = at + 1;
        if ((at = read_many_digits(fraction, end, &number->digits)) == fraction) return NULL;
        number->exponent = fraction - at;
        number->is_integer = false;
    }
    if (at - first > MOST_DIGITS + !number->is_integer) {
        while (*first == '0' || *first == '.') first++;
        number->overflowed = at - first > MOST_DIGITS && overflows(first, at);
    }
    if (*at == 'e' || *at == 'E') {
        const int sign = *++at == '-' ? -1 : 1;
        at += *at == '-' || *at == '+';
        if (!is_digit(*at)) return NULL;
        int64_t exponent = 0;
        for (; is_digit(*at); at++) exponent = bm_min(10 * exponent + (*at - '0'), INT64_C(1) << 48);
        number->exponent += sign * exponent;
        number->is_integer = false;
    }
    return at;
}

// digits / 10^places, for digits that a double cannot hold, as in 0.10000000149011612. The quotient by 5^places is
// taken to 62 bits or more, with the last set if anything remains, so that converting it rounds as the exact value
// would.
BM_INLINE double divided(uint64_t digits, int places) {
    const int digits_shift = __builtin_clzll(digits), divisor_shift = __builtin_clzll(powers_of_five[places]);
    const uint64_t divisor = powers_of_five[places] << divisor_shift;
    const unsigned __int128 dividend = (unsigned __int128)(digits << digits_shift) << 62;
    const uint64_t quotient = dividend / divisor, inexact = (uint64_t)dividend != quotient * divisor;
    const uint64_t scale_bits = (uint64_t)(1023 + divisor_shift - digits_shift - 62 - places) << 52;
    double scale;
    memcpy(&scale, &scale_bits, 8);
    return (double)(int64_t)(quotient | inexact) * scale;
}

// The nearest double. When both operands are exact, one multiplication or division rounds correctly.
BM_INLINE double value_of(const decimal *number) {
    static const double signs[] = {1, -1};
    const uint64_t digits = number->digits;
    const int64_t exponent = number->exponent;
    if (number->overflowed) return strtod_l(number->text, NULL, c_locale);
    if (!digits) return number->is_integer ? 0 : 0 * signs[number->negative]; // -0 is an integer, and has no sign
    if (digits <= UINT64_C(1) << 53 && exponent >= -22 && exponent <= 22) {
        const double exact = (int64_t)digits * signs[number->negative];
        return exponent < 0 ? exact / powers_of_ten[-exponent] : exact * powers_of_ten[exponent];
    }
    if (exponent <= 0 && exponent >= -MOST_FIVES) return divided(digits, -exponent) * signs[number->negative];
    return strtod_l(number->text, NULL, c_locale);
}

// A double that rounds to the same float as the nearest one does. Three roundings leave an estimate within 2^-51 of the
// value, which settles it unless that is almost halfway between two floats.
BM_INLINE double value_for_float(const decimal *number) {
    if (number->overflowed || number->exponent >= 0 || number->exponent < -MOST_PLACES) return value_of(number);
    const double estimate = copysign(number->digits * tenths[-number->exponent], -(int)number->negative);
    return (float)(estimate * (1 - 0x1p-50)) == (float)(estimate * (1 + 0x1p-50)) ? estimate : value_of(number);
}

BM_INLINE const char *read_word(const char *at, const char *end, const char *word) {
    const int64_t length = strlen(word);
    return end - at >= length && !memcmp(at, word, length) ? at + length : NULL;
}

// Each of these three gives an element's bits, and returns where its text ends, or NULL to refuse it.

BM_INLINE const char *read_float(const char *at, const char *end, int bytes, bool non_finite, uint64_t *bits) {
    const double overflow = bytes == 2 ? 65520 : bytes == 4 ? 0x1p128 - 0x1p103 : INFINITY;
    decimal number;
    double value;
    const char *stop = read_decimal(at, end, &number);
    if (stop) {
        value = bytes == 4 ? value_for_float(&number) : value_of(&number);
        if (fabs(value) >= overflow && !(non_finite && isinf(value))) return NULL;
    } else if (non_finite && (stop = read_word(at + number.negative, end, "Infinity"))) {
        value = number.negative ? -INFINITY : INFINITY;
    } else if (non_finite && (stop = read_word(at, end, "NaN"))) {
        value = NAN;
    } else {
        return NULL;
    }
    if (bytes == 2) *bits = bm_half_bits(value);
    if (bytes == 4) memcpy(bits, &(float){value}, 4);
    if (bytes == 8) memcpy(bits, &value, 8);
    return stop;
}

// A whole number may be written as a float, up to where doubles stop holding every integer.
BM_INLINE const char *read_integer(const char *at, const char *end, int bytes, bool is_signed, uint64_t *bits) {
    decimal number;
    if (!(at = read_decimal(at, end, &number))) return NULL;
    uint64_t size = number.digits;
    if (!number.is_integer) {
        const double value = fabs(value_of(&number));
        if (value > 0x1p53 || value != (int64_t)value) return NULL;
        size = (int64_t)value;
    } else if (number.overflowed) {
        return NULL;
    }
    const uint64_t most = UINT64_MAX >> (64 - 8 * bytes + is_signed);
    if (size > (is_signed ? most + number.negative : number.negative ? 0 : most)) return NULL;
    *bits = number.negative ? -size : size;
    return at;
}

BM_INLINE const char *read_boolean(const char *at, const char *end, uint64_t *bits) {
    *bits = *at == 't';
    return *bits ? read_word(at, end, "true") : read_word(at, end, "false");
}

BM_INLINE const char *skip_filler(const char *at, const char *end, bool nested) {
    static const uint8_t levels[256] = {[' '] = 2, ['\t'] = 2, ['\r'] = 2, ['\n'] = 2, ['['] = 1, [']'] = 1};
    while (levels[(uint8_t)*at] > !nested && at < end) at++;
    return at;
}

// `end` points at the closing bracket, which stops every scan for digits.
BM_INLINE int64_t read_elements(const char *text, const char *end, const bm_json_format format, char kind, int bytes,
                                uint8_t *output, int64_t room) {
    if (skip_filler(text, end, format.nested) == end) return 0;
    int64_t count = 0;
    for (const char *element = text;;) {
        const char *at = skip_filler(element, end, format.nested);
        uint64_t bits = 0;
        at = kind == 'f'   ? read_float(at, end, bytes, format.non_finite, &bits)
             : kind == 'b' ? read_boolean(at, end, &bits)
                           : read_integer(at, end, bytes, kind == 'i', &bits);
        if (at && *at != ',' && (at = skip_filler(at, end, format.nested)) != end && *at != ',') at = NULL;
        if (!at) return -1 - (element - text);
        if (count < room) memcpy(output + count * bytes, &bits, bytes);
        count++;
        if (at == end) return count;
        element = at + 1;
    }
}

// A loop of its own for each kind and size keeps their tests out of it.
BM_INLINE int64_t read_of_kind(const char *text, const char *end, const bm_json_format format, char kind, void *output,
                               int64_t room) {
    switch (format.bytes) {
    case 1:
        return read_elements(text, end, format, kind, 1, output, room);
    case 2:
        return read_elements(text, end, format, kind, 2, output, room);
    case 4:
        return read_elements(text, end, format, kind, 4, output, room);
    default:
        return read_elements(text, end, format, kind, 8, output, room);
    }
}

int64_t bm_read_json_array(const char *body, size_t start, size_t stop, const bm_json_format *format, void *output,
                           int64_t room) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
    const char *text = body + start + 1, *end = body + stop - 1;
    const uint64_t former = bm_enter_standard_floats();
    const int64_t result = format->kind == 'f'   ? read_of_kind(text, end, *format, 'f', output, room)
                           : format->kind == 'i' ? read_of_kind(text, end, *format, 'i', output, room)
                           : format->kind == 'u' ? read_of_kind(text, end, *format, 'u', output, room)
                           : format->kind == 'b' ? read_elements(text, end, *format, 'b', 1, output, room)
                                                 : -(skip_filler(text, end, format->nested) != end);
    bm_leave_standard_floats(former);
    return result;
}
