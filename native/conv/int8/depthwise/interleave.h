// What the depthwise tiles share. A dot product adds up the bytes within a lane, but in memory those are different
// channels, which a depthwise layer must keep apart. So the tiles first interleave the vectors of several taps. Taps
// a, b, c and d, loaded as (a0 a1 a2 ...), (b0 b1 b2 ...) and so on, become the lanes (a0 b0 c0 d0), (a1 b1 c1 d1), ...
// At depth 2 there are two taps, widened to words.
#pragma once

#include "conv/int8/tile.h"

// One vector of channels from each of `depth` taps becomes four vectors of operands, in the order BM_BY_BLOCK.
BM_INLINE void interleave(vi operands[MOST_TILE_VECTORS], const vi *taps, int depth) {
    BM_UNROLLED (v, MOST_TILE_VECTORS) {
        vi pairs = vi_zip_u8(taps[0], taps[1], v / 2);
        operands[v] = depth == 4 ? vi_zip_u16(pairs, vi_zip_u8(taps[depth - 2], taps[depth - 1], v / 2), v % 2)
                                 : vi_zip_u8(pairs, (vi){0}, v % 2);
    }
}
