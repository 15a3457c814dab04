// Argument reduction for the trigonometric functions, for angles too large for the vector code's way.
#pragma once

// Writes a finite `angle` of at least 1 as n pi/2 + r, with r between -pi/4 and pi/4. Returns r, and n modulo 4.
double bm_remove_quarter_turns(double angle, int *turns);
