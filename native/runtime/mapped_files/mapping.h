// The packed cache's files, mapped into memory. Kernels read weights straight from these mappings, so a program that
// writes to a file could change an answer, and one that truncates it could end the process with SIGBUS.
//
// leases.c prevents both where the system grants a lease. mapping.c limits the harm where it does not, and
// binding/mapping.py then checks the file around each run.
#pragma once

#include "bytemill.h"

#include <stdatomic.h>
#include <sys/stat.h>

// Records are reused and never freed, so that a signal handler can walk their list without a lock.
typedef struct bm_mapping_record {
    bm_mapping shown; // first, so that a pointer to one is a pointer to the other
    struct bm_mapping_record *next;
    atomic_bool taken;
    _Atomic(uint8_t *) start; // NULL unless mapped
    struct stat file;         // as it was when it was mapped
    atomic_int lease;         // a descriptor in the lease keeper's own table, or -1
    bm_range *copied;         // the parts that are private memory, in order
    size_t copied_count;
} bm_mapping_record;

extern _Atomic(bm_mapping_record *) bm_mapping_records;

// Swaps a range of whole pages for a private copy at the same address. Threads that are reading it notice nothing.
bool bm_copy_in_place(uint8_t *start, size_t bytes);

// Gives up the record's lease, if it has one.
void bm_end_lease(bm_mapping_record *record);

// Changes the state only if it is still `from`: a fault on another thread must not be forgotten.
static inline void bm_change_state(bm_mapping_record *record, int from, int to) {
    __atomic_compare_exchange_n(&record->shown.state, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
