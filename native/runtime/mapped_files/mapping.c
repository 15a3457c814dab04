// Maps a file, and survives reading a page that the file no longer has.
#include "runtime/mapped_files/mapping.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

_Atomic(bm_mapping_record *) bm_mapping_records;

static struct sigaction former_handler;

// Puts zeros in place of the file's pages around `offset`, up to the private parts on either side.
static bool fill_with_zeros(const bm_mapping_record *record, size_t offset) {
    size_t first = 0, end = record->shown.bytes;
    for (const bm_range *part = record->copied; part < record->copied + record->copied_count; part++) {
        if (part->end <= offset) first = part->end;
        if (part->first > offset && part->first < end) end = part->first;
    }
    return mmap(record->start + first, end - first, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
           MAP_FAILED;
}

// The file was truncated, or its disk failed. The reader carries on over zeros, and its result is thrown away.
static void on_bus_error(int number, siginfo_t *info, void *context) {
    (void)context;
    const bool is_fault = info->si_code > 0; // and not a signal that someone sent
    const int former_errno = errno;
    for (bm_mapping_record *record = bm_mapping_records; record && is_fault; record = record->next) {
        const uintptr_t start = (uintptr_t)record->start, offset = (uintptr_t)info->si_addr - start;
        if (!start || offset >= record->shown.bytes) continue;
        __atomic_store_n(&record->shown.state, BM_SPOILED, __ATOMIC_SEQ_CST);
        if (!fill_with_zeros(record, offset)) break;
        errno = former_errno;
        return;
    }
    sigaction(number, &former_handler, NULL); // not ours: the access faults again, and goes where it would have gone
    if (!is_fault) raise(number);
}

static void catch_bus_errors(void) {
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGBUS, &action, &former_handler);
}

static bm_mapping_record *take_record(void) {
    for (bm_mapping_record *record = bm_mapping_records; record; record = record->next)
        if (!record->taken && !atomic_exchange(&record->taken, true)) return record;
    bm_mapping_record *record = calloc(1, sizeof *record);
    if (!record) return NULL;
    record->taken = true;
    record->lease = -1;
    while (!atomic_compare_exchange_weak(&bm_mapping_records, &record->next, record)) continue;
    return record;
}

bm_mapping *bm_mapping_open(int descriptor, size_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_bus_errors);

    bm_mapping_record *record = take_record();
    if (!record) return NULL;
    void *start = MAP_FAILED;
    if (!fstat(descriptor, &record->file))
        start = mmap(NULL, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, descriptor, 0);
    if (start == MAP_FAILED) {
        record->taken = false;
        return NULL;
    }
    record->shown = (bm_mapping){.address = start, .bytes = bytes, .state = BM_UNLEASED};
    record->start = start;
    return &record->shown;
}

bool bm_copy_in_place(uint8_t *start, size_t bytes) {
    void *copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) return false;
    memcpy(copy, start, bytes);
    if (!mprotect(copy, bytes, PROT_READ) &&
        mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED)
        return true;
    munmap(copy, bytes);
    return false;
}

bool bm_mapping_copy(bm_mapping *mapping, const bm_range *parts, size_t count) {
    bm_mapping_record *record = (bm_mapping_record *)mapping;
    if (!(record->copied = malloc(count * sizeof *parts))) return false;
    for (const bm_range *part = parts; part < parts + count; part++) {
        if (!bm_copy_in_place(record->start + part->first, part->end - part->first)) return false;
        record->copied[record->copied_count++] = *part;
    }
    if (count == 1 && parts->end - parts->first == mapping->bytes) bm_change_state(record, BM_UNLEASED, BM_PRIVATE);
    return true;
}

void bm_mapping_close(bm_mapping *mapping) {
    bm_mapping_record *record = (bm_mapping_record *)mapping;
    bm_end_lease(record);
    record->start = NULL;
    munmap(mapping->address, mapping->bytes);
    free(record->copied);
    record->copied = NULL;
    record->copied_count = 0;
    record->taken = false;
}
