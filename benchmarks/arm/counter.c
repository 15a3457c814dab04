// A qemu plugin that counts the instructions of a program with one thread. Each time that the program calls
// getppid, it prints the count since the time before. Debian ships no header for this interface.
#include <inttypes.h>
#include <stdio.h>

enum { GETPPID = 173 };

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*translated)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*executed)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_syscall_ret_cb(uint64_t id, void (*returned)(uint64_t, unsigned, int64_t, int64_t));
size_t qemu_plugin_tb_n_insns(const void *block);

int qemu_plugin_version = QEMU_MAJOR < 9 ? 1 : 2;
static uint64_t count;

static void executed(unsigned cpu, void *length) { count += (uintptr_t)length; }

static void translated(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void returned(uint64_t id, unsigned cpu, int64_t call, int64_t result) {
    if (call != GETPPID) return;
    printf("%" PRIu64 "\n", count);
    fflush(stdout);
    count = 0;
}

int qemu_plugin_install(uint64_t id) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_ret_cb(id, returned);
    return 0;
}
