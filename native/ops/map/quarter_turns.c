// Payne and Hanek's method. The angle is an integer times a power of two, so in angle * 2/pi the early bits of 2/pi add
// only whole turns, and the late ones add nothing that shows. A window of 192 bits between them is enough.
#include "ops/map/quarter_turns.h"

#include <stdint.h>
#include <string.h>

// A word of zeros, then the bits of 2/pi after the point.
static const uint64_t two_over_pi[] = {0,
                                       0xa2f9836e4e441529,
                                       0xfc2757d1f534ddc0,
                                       0xdb6295993c439041,
                                       0xfe5163abdebbc561,
                                       0xb7246e3a424dd2e0,
                                       0x06492eea09d1921c,
                                       0xfe1deb1cb129a73e,
                                       0xe88235f52ebb4484,
                                       0xe99c7026b45f7e41,
                                       0x3991d639835339f4,
                                       0x9c845f8bbdf9283b,
                                       0x1ff897ffde05980f,
                                       0xef2f118b5a0a6d1f,
                                       0x6d367ecf27cb09b7,
                                       0x4f463f669e5fea2d,
                                       0x7527bac7ebe5f17b,
                                       0x3d0739f78a5292ea,
                                       0x6bfb5fb11f8d5d08,
                                       0x56033046fc7b6bab};

__extension__ typedef unsigned __int128 uint128;
__extension__ typedef __int128 int128;

static uint128 word_from(int bit) {
    const uint64_t *words = two_over_pi + bit / 64;
    return ((uint128)words[0] << 64 | words[1]) << bit % 64 >> 64;
}

double bm_remove_quarter_turns(double angle, int *turns) {
    uint64_t bits;
    memcpy(&bits, &angle, sizeof bits);
    const uint64_t digits = (bits & ((1ull << 52) - 1)) | 1ull << 52;
    const int exponent = (int)(bits >> 52) - 1075, first = 64 + exponent - 2;
    // In fixed point: two bits of quarter turns, and 126 of a fraction.
    const uint128 product =
        (digits * word_from(first) << 64) + digits * word_from(first + 64) + (digits * word_from(first + 128) >> 64);
    *turns = (int)((product + ((uint128)1 << 125)) >> 126);
    return (double)(int128)(product << 2) * 0x1p-128 * 0x1.921fb54442d18p0;
}
