// The vector types, for the VECTOR_BYTES of the instruction set that is being compiled.
// GCC 12 keeps these in registers around vpdpbusd, where it would spill an __m512i.
#pragma once

#include "base/compiler.h"

#include <string.h>

enum { LANES = VECTOR_BYTES / 4 };

typedef int32_t vi __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu __attribute__((vector_size(VECTOR_BYTES))); // for arithmetic that may wrap
typedef float vf __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t vi16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vu8 __attribute__((vector_size(VECTOR_BYTES)));
typedef double vd __attribute__((vector_size(2 * VECTOR_BYTES))); // LANES doubles, for rare exact paths
