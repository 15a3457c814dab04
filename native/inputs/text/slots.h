// Finds a spelling in a vocabulary.
#ifndef BM_TEXT_SLOTS_H
#define BM_TEXT_SLOTS_H

#include "bytemill.h"

#include <string.h>

enum { HEAD_BYTES = 8 }; // what a slot holds of its spelling

// The first bytes of a spelling, filled up with zeros. It reads past a short one, so every buffer is padded.
static inline uint64_t head_of(const char *spelling, size_t length) {
    uint64_t head;
    memcpy(&head, spelling, HEAD_BYTES);
    return length < HEAD_BYTES ? head & ((UINT64_C(1) << 8 * length) - 1) : head;
}

// The slot that holds a spelling, or else the empty one in which it belongs.
static inline bm_piece_slot *slot_of(const bm_word_pieces *pieces, const char *spelling, size_t length) {
    uint64_t head = head_of(spelling, length);
    uint64_t tail = length > HEAD_BYTES ? head_of(spelling + length - HEAD_BYTES, HEAD_BYTES) : 0;
    uint64_t hash = (head + tail * UINT64_C(0xc2b2ae3d27d4eb4f)) * UINT64_C(0x9e3779b97f4a7c15);
    for (uint64_t at = hash >> (64 - pieces->slot_bits);; at++) {
        bm_piece_slot *slot = &pieces->slots[at & ((UINT64_C(1) << pieces->slot_bits) - 1)];
        if (!slot->head) return slot;
        const char *own = pieces->spellings + slot->start;
        if (slot->head == head && (length < HEAD_BYTES || (!strncmp(own, spelling, length) && !own[length])))
            return slot;
    }
}

#endif
