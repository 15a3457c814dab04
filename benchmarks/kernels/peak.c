// The most arithmetic that one core can do: independent multiply-adds that touch no memory.
// Each function runs `rounds` rounds and returns the operations done, two for a multiply-add.
// The instructions are written out so that the compiler can neither drop nor merge them.
#include <stdint.h>

// Twelve chains hide a latency of up to six cycles on two ports.
#define CHAINS 12
#define EACH_CHAIN(body) ".irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" body "\n.endr\n"
#define REPEAT(rounds, body)                                                                                           \
    __asm__ volatile("vzeroall\n1:\n" EACH_CHAIN(body) "dec %0\njnz 1b\nvzeroupper"                                    \
                     : "+r"(rounds)                                                                                    \
                     :                                                                                                 \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",  \
                       "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

int64_t vnni_512(int64_t rounds) {
    int64_t operations = rounds * CHAINS * 64 * 2;
    REPEAT(rounds, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\i");
    return operations;
}

int64_t fma_512(int64_t rounds) {
    int64_t operations = rounds * CHAINS * 16 * 2;
    REPEAT(rounds, "vfmadd231ps %%zmm14, %%zmm15, %%zmm\\i");
    return operations;
}

int64_t fma_256(int64_t rounds) {
    int64_t operations = rounds * CHAINS * 8 * 2;
    REPEAT(rounds, "vfmadd231ps %%ymm14, %%ymm15, %%ymm\\i");
    return operations;
}
