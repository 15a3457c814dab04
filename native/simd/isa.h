// How a plan, which is compiled once, finds the kernels of an instruction set.
//
// A kernel's .c file is compiled once for each instruction set of simd/meson.build, and ends with a table of its
// functions, or has just one. For attention:
//
//   attention.h   BM_DECLARE_KERNELS(const bm_attention_kernels, bm_attention);
//   kernels.c     const bm_attention_kernels BM_FOR_THIS_ISA(bm_attention) = {...};   defines bm_attention_avx2, ...
//   plan.c        BM_PICK_KERNELS(bm_attention, isa)->attend
//
// A small operator needs no table, since its plan is compiled with its kernel: see BM_PLANNER in base/operator.h.
#pragma once

#include "bytemill_types.h"
#include "simd/isa_list.h" // written by simd/meson.build

#define BM_JOIN_(name, isa) name##_##isa
#define BM_JOIN(name, isa) BM_JOIN_(name, isa)
#define BM_FOR_THIS_ISA(name) BM_JOIN(name, BM_ISA)

// For a file among `kernel_sources`. An instruction set that has a base uses the base's table.
#define BM_DECLARE_KERNELS(type, name) BM_DECLARE_TABLES_(type, name, BM_TABLE_OF_BASE_)

// For a file among `dot_product_sources`. Every instruction set has a table of its own.
#define BM_DECLARE_DOT_PRODUCT_KERNELS(type, name) BM_DECLARE_TABLES_(type, name, BM_OWN_TABLE_)

// The instruction set must be available.
#define BM_PICK_KERNELS(name, isa) BM_KERNELS_BY_ISA(name)(isa)
#define BM_KERNELS_BY_ISA(name) name##_table_for

#define BM_EXTERN_TABLE_(number, isa, base, type, name) extern type name##_##isa;
#define BM_OWN_TABLE_(number, isa, base, name) [number] = &name##_##isa,
#define BM_TABLE_OF_BASE_(number, isa, base, name) [number] = &name##_##base,
#define BM_DECLARE_TABLES_(type, name, entry)                                                                          \
    BM_FOR_EACH_BUILT_ISA(BM_EXTERN_TABLE_, type, name)                                                                \
    static inline type *name##_table_for(bm_isa isa) {                                                                 \
        static type *const tables[] = {BM_FOR_EACH_BUILT_ISA(entry, name)};                                            \
        return tables[isa];                                                                                            \
    }                                                                                                                  \
    extern type name##_portable

extern const bm_isa_descriptor bm_isas[];
