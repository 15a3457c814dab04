// Splits words as the `tokenizers` library's Unigram model does. The sums are made and compared in its order, so that
// ties fall the same way.
#include "slots.h"

#include <stdio.h>
#include <stdlib.h>

enum { WORD_END = 256 };

// The best way to split a word up to some byte. Its last piece has this id, and is `length` bytes long.
typedef struct {
    double score;
    int32_t length, id;
} path;

typedef struct {
    int32_t *ids;
    int64_t *firsts, *lasts, at; // filled from the back, since a word's best path is found from its end
} tokens;

static void prepend(tokens *found, int32_t id, int64_t first, int64_t last) {
    int64_t at = --found->at;
    found->ids[at] = id, found->firsts[at] = first, found->lasts[at] = last;
}

// -1 if there is no such piece. None holds a zero, which `slot_of` would take for padding.
static int32_t id_of(const bm_word_pieces *pieces, const char *spelling, size_t length) {
    if (length > pieces->longest || memchr(spelling, 0, length)) return -1;
    const bm_piece_slot *slot = slot_of(pieces, spelling, length);
    return slot->head ? slot->id : -1;
}

static int32_t id_of_byte(const bm_word_pieces *pieces, char byte) {
    char name[HEAD_BYTES] = {0};
    snprintf(name, sizeof name, "<0x%02X>", (uint8_t)byte);
    return id_of(pieces, name, strlen("<0x00>"));
}

static int64_t after_character(const char *word, int64_t at, int64_t size) {
    do at++;
    while (at < size && (word[at] & 0xc0) == 0x80);
    return at;
}

static void offer(path *best, int64_t start, int64_t stop, double score, int32_t id) {
    score += best[start].score;
    if (!best[stop].length || score > best[stop].score) best[stop] = (path){score, (int32_t)(stop - start), id};
}

static void find_paths(const bm_unigram *unigram, const char *word, int64_t size, path *best) {
    const bm_word_pieces *pieces = &unigram->pieces;
    memset(best, 0, (size_t)(size + 1) * sizeof *best);
    for (int64_t start = 0, next; start < size; start = next) {
        next = after_character(word, start, size);
        bool is_known = false;
        for (int64_t stop = next; stop <= size && (size_t)(stop - start) <= pieces->longest && word[stop - 1];
             stop = after_character(word, stop, size)) {
            const bm_piece_slot *slot = slot_of(pieces, word + start, (size_t)(stop - start));
            if (!slot->head) continue;
            offer(best, start, stop, unigram->scores[slot->id], slot->id);
            is_known |= stop == next;
        }
        if (!is_known) offer(best, start, next, unigram->unknown_score, pieces->unknown);
    }
}

// Unknown characters that follow each other are one token, or else one for each byte.
static void prepend_unknown(const bm_unigram *unigram, const char *text, int64_t start, int64_t stop, tokens *found) {
    const bm_word_pieces *pieces = &unigram->pieces;
    int32_t id = id_of(pieces, text + start, (size_t)(stop - start));
    bool by_bytes = unigram->byte_fallback && id < 0;
    for (int64_t at = start; at < stop && by_bytes; at++) by_bytes = id_of_byte(pieces, text[at]) >= 0;
    if (!by_bytes) prepend(found, id < 0 ? pieces->unknown : id, start, stop - 1);
    for (int64_t at = stop; by_bytes && at-- > start;) prepend(found, id_of_byte(pieces, text[at]), start, stop - 1);
}

static void prepend_word(const bm_unigram *unigram, const char *text, int64_t first, int64_t stop, path *best,
                         tokens *found) {
    find_paths(unigram, text + first, stop - first, best);
    for (int64_t start = stop; stop > first; stop = start) {
        while (start > first && best[start - first].id == unigram->pieces.unknown) start -= best[start - first].length;
        if (start < stop) {
            prepend_unknown(unigram, text, start, stop, found);
        } else {
            start -= best[stop - first].length;
            prepend(found, best[stop - first].id, start, stop - 1);
        }
    }
}

int64_t bm_join_unigram(const bm_unigram *unigram, const int32_t *spelled, int64_t count, int32_t *ids, int64_t *firsts,
                        int64_t *lasts) {
    path *best = malloc((size_t)(count + 1) * sizeof *best + (size_t)count + HEAD_BYTES);
    if (!best) return -1;
    char *text = (char *)(best + count + 1);
    for (int64_t i = 0; i < count + HEAD_BYTES; i++) text[i] = i < count ? (char)spelled[i] : 0;
    tokens found = {ids, firsts, lasts, count};
    for (int64_t stop = count, first; stop > 0; stop = first) {
        if (spelled[first = stop - 1] < BM_FIRST_BYTE) {
            prepend(&found, spelled[first], first, first);
            continue;
        }
        while (first && spelled[first - 1] >= BM_FIRST_BYTE && spelled[first - 1] < BM_FIRST_BYTE + WORD_END) first--;
        prepend_word(unigram, text, first, stop, best, &found);
    }
    free(best);
    int64_t total = count - found.at;
    for (int64_t i = 0, at = found.at; i < total; i++, at++)
        ids[i] = ids[at], firsts[i] = firsts[at], lasts[i] = lasts[at];
    return total;
}
