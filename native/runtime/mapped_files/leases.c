// The lease keeper: a thread that holds a read lease (see fcntl(2)) on each mapped file.
//
// When any program opens a leased file for writing, or truncates it, Linux makes that program wait and signals the
// keeper. The keeper swaps the mapping for a private copy, and only then lets go. So runs, even those in progress,
// never see the change, and need not look for one.
//
// A lease needs an open descriptor. The keeper has a descriptor table of its own, so that thousands of models take no
// descriptors from a server's connections, and a forked child inherits no lease that it would never give up.
#include "runtime/mapped_files/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

// Both are sent to the keeper alone, which blocks them, so no handler of the program's is involved.
enum { WRITER_WAITS = SIGURG, ERRAND_WAITS = SIGIO };

enum { CLOSE_RANGE_CALL = 436, INTO_OWN_TABLE = 2 }; // Linux 5.9, which the C library's headers may predate

// What another thread wants done with one of the keeper's descriptors.
typedef struct {
    int (*run)(bm_mapping_record *record, const char *path);
    bm_mapping_record *record;
    const char *path;
    int result;
} errand;

static struct {
    pthread_mutex_t turn; // held by the thread whose errand it is
    enum { NOT_STARTED, RUNNING, UNAVAILABLE } status;
    pthread_t thread;
    _Atomic(errand *) errand;
    sem_t done;
} keeper = {.turn = PTHREAD_MUTEX_INITIALIZER};

// These refuse a lease with EAGAIN whenever their server has not delegated the file. Elsewhere it means a writer.
static bool is_on_a_network(int descriptor) {
    const uint32_t nfs = 0x6969, cifs = 0xff534d42, smb2 = 0xfe534d42;
    struct statfs system;
    if (fstatfs(descriptor, &system)) return true;
    const uint32_t type = system.f_type;
    return type == nfs || type == cifs || type == smb2;
}

static bool is_unchanged(const bm_mapping_record *record, int descriptor) {
    const struct stat *then = &record->file;
    struct stat now;
    return !fstat(descriptor, &now) && now.st_dev == then->st_dev && now.st_ino == then->st_ino &&
           now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
}

static int take_lease(bm_mapping_record *record, const char *path) {
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0) return ENOLCK;
    const struct f_owner_ex owner = {F_OWNER_TID, syscall(SYS_gettid)};
    int result = ENOLCK;
    if (!is_on_a_network(descriptor) && !fcntl(descriptor, F_SETOWN_EX, &owner) &&
        !fcntl(descriptor, F_SETSIG, WRITER_WAITS)) {
        if (fcntl(descriptor, F_SETLEASE, F_RDLCK)) {
            if (errno == EAGAIN) result = EBUSY;
        } else if (is_unchanged(record, descriptor)) {
            record->lease = descriptor;
            bm_change_state(record, BM_UNLEASED, BM_LEASED);
            return 0;
        }
    }
    close(descriptor);
    return result;
}

static int drop_lease(bm_mapping_record *record, const char *path) {
    (void)path;
    if (record->lease >= 0) close(record->lease);
    record->lease = -1; // last: from here on, the record's owner may unmap it
    return 0;
}

// Linux lets the writer go on after 45 seconds, as when this process was stopped. The copy then comes too late.
static int review_lease(bm_mapping_record *record, const char *path) {
    const int descriptor = record->lease;
    if (descriptor < 0 || (fcntl(descriptor, F_GETLEASE) == F_RDLCK && is_unchanged(record, descriptor))) return 0;
    const bool in_time = is_unchanged(record, descriptor) && bm_copy_in_place(record->start, record->shown.bytes) &&
                         is_unchanged(record, descriptor);
    bm_change_state(record, BM_LEASED, in_time ? BM_RESCUED : BM_SPOILED);
    return drop_lease(record, path);
}

static void *keep(void *unused) {
    const bool has_own_table = !syscall(CLOSE_RANGE_CALL, 0, ~0U, INTO_OWN_TABLE);
    keeper.status = has_own_table ? RUNNING : UNAVAILABLE;
    sem_post(&keeper.done);

    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, WRITER_WAITS);
    sigaddset(&awaited, ERRAND_WAITS);
    while (has_own_table) {
        if (sigwaitinfo(&awaited, NULL) == WRITER_WAITS) // one signal may stand for many files
            for (bm_mapping_record *record = bm_mapping_records; record; record = record->next)
                review_lease(record, NULL);
        errand *asked = atomic_exchange(&keeper.errand, NULL);
        if (!asked) continue;
        asked->result = asked->run(asked->record, asked->path);
        sem_post(&keeper.done);
    }
    return unused;
}

static void wait_for_keeper(void) {
    while (sem_wait(&keeper.done)) continue;
}

static void start_keeper(void) {
    sigset_t blocked, former;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sem_init(&keeper.done, 0, 0);
    pthread_sigmask(SIG_SETMASK, &blocked, &former);
    const bool started = !pthread_create(&keeper.thread, NULL, keep, NULL);
    pthread_sigmask(SIG_SETMASK, &former, NULL);
    if (!started) return;
    pthread_detach(keeper.thread);
    wait_for_keeper();
}

static int ask_keeper(errand asked) {
    asked.result = ENOLCK;
    pthread_mutex_lock(&keeper.turn);
    if (keeper.status == NOT_STARTED) start_keeper();
    if (keeper.status == RUNNING) {
        keeper.errand = &asked;
        pthread_kill(keeper.thread, ERRAND_WAITS);
        wait_for_keeper();
    }
    pthread_mutex_unlock(&keeper.turn);
    return asked.result;
}

// A forked child has the mappings, but neither the keeper nor its leases.
static void forget_keeper(void) {
    pthread_mutex_init(&keeper.turn, NULL);
    keeper.status = NOT_STARTED;
    keeper.errand = NULL;
    for (bm_mapping_record *record = bm_mapping_records; record; record = record->next) {
        record->lease = -1;
        bm_change_state(record, BM_LEASED, BM_INHERITED);
    }
}

__attribute__((constructor)) static void survive_fork(void) { pthread_atfork(NULL, NULL, forget_keeper); }

int bm_mapping_lease(bm_mapping *mapping, const char *path) {
    return ask_keeper((errand){.run = take_lease, .record = (bm_mapping_record *)mapping, .path = path});
}

void bm_mapping_review(bm_mapping *mapping) {
    ask_keeper((errand){.run = review_lease, .record = (bm_mapping_record *)mapping});
}

void bm_end_lease(bm_mapping_record *record) {
    if (record->lease >= 0) ask_keeper((errand){.run = drop_lease, .record = record});
}
