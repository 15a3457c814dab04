// How plain code finds the kernels of an instruction set.
//
// A kernel's .c file is compiled once for each instruction set, with that set's flags and BM_ISA naming it. It defines
// a table of its functions as BM_FOR_THIS_ISA(name). Its header declares the tables, and an operator picks one.
// Kernels never allocate, spawn or keep state.
#pragma once

#include "bytemill.h"

#define BM_JOIN_(name, isa) name##_##isa
#define BM_JOIN(name, isa) BM_JOIN_(name, isa)
#define BM_FOR_THIS_ISA(name) BM_JOIN(name, BM_ISA)

#define BM_DECLARE_KERNELS(type, name) extern const type name##_portable, name##_avx2, name##_avx512, name##_avx512vnni

#ifdef __x86_64__
#define BM_PICK_KERNELS(name, isa) ((isa) >= BM_AVX512 ? &name##_avx512 : (isa) ? &name##_avx2 : &name##_portable)
#define BM_PICK_DOT_PRODUCT_KERNELS(name, isa)                                                                         \
    ((isa) == BM_AVX512VNNI ? &name##_avx512vnni : BM_PICK_KERNELS(name, isa))
#else
#define BM_PICK_KERNELS(name, isa) ((void)(isa), &name##_portable)
#define BM_PICK_DOT_PRODUCT_KERNELS BM_PICK_KERNELS
#endif
