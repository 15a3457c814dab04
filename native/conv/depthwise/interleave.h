// What the depthwise tiles share: the bytes of two or four taps are interleaved, so that one dot product covers them
// all.
#pragma once

#include "conv/tile.h"

// One vector of channels from each of a bundle's taps becomes four vectors of operands, in the order BM_BY_BLOCK.
BM_INLINE void interleave(vi operands[TILE_VECTORS], const vi *taps, int depth) {
    BM_UNROLLED (v, TILE_VECTORS) {
        vi pairs = vi_zip_u8(taps[0], taps[1], v / 2);
        operands[v] = depth == 4 ? vi_zip_u16(pairs, vi_zip_u8(taps[depth - 2], taps[depth - 1], v / 2), v % 2)
                                 : vi_zip_u8(pairs, (vi){0}, v % 2);
    }
}
