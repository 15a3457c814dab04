// What this CPU can do. simd/isa.c asks, to decide which instruction sets are available.
#pragma once

#include <stdbool.h>

// Whether the CPU has all of these features, and the operating system saves their registers.
// They are named as in the compiler's -m flags, with spaces between them.
bool bm_cpu_has(const char *features);
