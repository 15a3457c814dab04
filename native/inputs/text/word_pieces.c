// BERT's tokenizer. It knows nothing of Unicode:
// inputs/word_pieces.py asks the `tokenizers` library what becomes of each character, and gives that library any text
// that is not so simple.
#include "slots.h"

#include <stdlib.h>

enum { PREFIX_BYTES = 2 }; // the "##" of a word's later pieces
enum { MOST_GROWTH = 6 };  // a byte may become four, between two spaces

void bm_index_word_pieces(const bm_word_pieces *pieces, const int32_t *ids, int64_t count) {
    const char *spelling = pieces->spellings;
    for (int64_t i = 0; i < count; i++) {
        size_t length = strlen(spelling);
        uint32_t start = (uint32_t)(spelling - pieces->spellings);
        *slot_of(pieces, spelling, length) =
            (bm_piece_slot){head_of(spelling, length), start, ids ? ids[i] : (int32_t)i};
        spelling += length + 1;
    }
}

static char *write_character(char *to, uint32_t point) {
    int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *to++ = (char)(following ? 0xff80 >> following | point >> 6 * following : point);
    while (following--) *to++ = (char)(0x80 | (point >> 6 * following & 0x3f));
    return to;
}

// Writes a text's normalized words, each followed by a space. Returns their end, or NULL at a character that is hard.
static char *write_words(const bm_word_pieces *pieces, const uint8_t *text, char *to) {
    const uint32_t *characters = pieces->characters;
    while (*text) {
        uint32_t point = *text++;
        if (point >= 0x80) {
            int following = 1 + (point >= 0xe0) + (point >= 0xf0);
            for (point &= 0x3fu >> following; following--;) point = point << 6 | (*text++ & 0x3f);
            if (point >= BM_LISTED_CHARACTERS) return NULL;
        }
        // Another thread may be filling the entry in.
        uint32_t entry = __atomic_load_n(&characters[point], __ATOMIC_RELAXED);
        if (entry - 1 < 0x7f) {
            *to++ = (char)entry;
        } else if (entry == BM_UNSEEN_CHARACTER || entry == BM_HARD_CHARACTER) {
            return NULL;
        } else if (entry & BM_LONE_CHARACTER) {
            *to++ = ' ';
            to = write_character(to, entry ^ BM_LONE_CHARACTER);
            *to++ = ' ';
        } else if (entry != BM_DROPPED_CHARACTER) {
            to = write_character(to, entry);
        }
    }
    *to++ = ' ';
    return to;
}

static bool has_added_token(const bm_word_pieces *pieces, const char *words, const char *end) {
    for (const char *token = pieces->added; *token; token += strlen(token) + 1) {
        const char *first = memchr(words, *token, (size_t)(end - words));
        if (first && memmem(first, (size_t)(end - first), token, strlen(token))) return true;
    }
    return false;
}

static bool is_too_long(const bm_word_pieces *pieces, const char *word, const char *end) {
    int64_t characters = end - word;
    for (; word < end && characters > pieces->most_characters; word++) characters -= (*word & 0xc0) == 0x80;
    return characters > pieces->most_characters;
}

// Takes the longest piece that fits, again and again. Returns how many it took, or 0 if the word is unknown.
static int64_t split_word(const bm_word_pieces *pieces, char *word, const char *end, int32_t *ids) {
    int64_t count = 0;
    for (size_t prefix = 0; word < end; prefix = PREFIX_BYTES) {
        char *spelling = word - prefix;
        if (prefix) // over what has been used already
            spelling[0] = spelling[1] = '#';
        size_t length = (size_t)(end - spelling) < pieces->longest ? (size_t)(end - spelling) : pieces->longest;
        const bm_piece_slot *slot = NULL;
        while (length > prefix && !(slot = slot_of(pieces, spelling, length))->head) length--;
        if (length <= prefix) return 0;
        ids[count++] = slot->id;
        word = spelling + length;
    }
    return count;
}

// Returns how many ids it keeps. Unknown words count towards the limit even if they are dropped.
static int64_t split_words(const bm_word_pieces *pieces, char *word, const char *end, int64_t room, bool drops_unknown,
                           int32_t *ids, uint8_t *mark) {
    int64_t count = 0;
    while (word < end && room >= 0) {
        char *stop = word;
        while (*stop != ' ') stop++;
        if (stop > word) {
            int64_t found = is_too_long(pieces, word, stop) ? 0 : split_word(pieces, word, stop, ids + count);
            if (!found && room && !drops_unknown) ids[count++] = pieces->unknown;
            count += found < room ? found : room;
            room -= found ? found : 1;
        }
        word = stop + 1;
    }
    *mark = room < 0 ? BM_CUT_TEXT : BM_WHOLE_TEXT;
    return count;
}

int64_t bm_split_word_pieces(const bm_word_pieces *pieces, const char *texts, size_t bytes, int64_t count,
                             int64_t most_tokens, bool drops_unknown, int32_t *ids, int64_t *offsets, uint8_t *marks) {
    char *scratch = malloc(PREFIX_BYTES + MOST_GROWTH * bytes + 1 + HEAD_BYTES);
    if (!scratch) return -1;
    char *words = scratch + PREFIX_BYTES;
    const char *text = texts;
    int64_t total = offsets[0] = 0;
    for (int64_t i = 0; i < count; i++, text += strlen(text) + 1) {
        char *end = write_words(pieces, (const uint8_t *)text, words);
        marks[i] = BM_HARD_TEXT;
        if (end && !has_added_token(pieces, words, end)) {
            memset(end, 0, HEAD_BYTES);
            total += split_words(pieces, words, end, most_tokens, drops_unknown, ids + total, &marks[i]);
        }
        offsets[i + 1] = total;
    }
    free(scratch);
    return text == texts + bytes + 1 ? total : -1;
}
