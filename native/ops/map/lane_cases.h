// The instructions that mean the same in lanes of any width, as cases for the switch of kernels.c and of
// wide_kernels.c.
//
// Those define `integers`, `naturals` and `reals`, which are vectors of their lanes, and A and B, the accumulator and
// the operand as `integers`. EACH sets the accumulator. ORDER_FLIP is the sign bit for unsigned lanes and
// otherwise zero, so that one signed comparison serves both.
#define CASE(name, value)                                                                                              \
    case BM_MAP_##name:                                                                                                \
        EACH(value);                                                                                                   \
        return;
#define SELECT(mask, yes, no) vi_select((vi)(mask), (vi)(yes), (vi)(no))
#define IS_LESS(left, right) ((left ^ ORDER_FLIP) < (right ^ ORDER_FLIP))
// clang-format off
CASE(RECALL, B)
CASE(KEEP_IF, A & (B != 0))
CASE(KEEP_UNLESS, A & (B == 0))
CASE(AND, A & B)
CASE(OR, A | B)
CASE(XOR, A ^ B)
CASE(ADD, (reals)A + (reals)B)
CASE(SUB, (reals)A - (reals)B)
CASE(MUL, (reals)A * (reals)B)
CASE(DIV, (reals)A / (reals)B)
CASE(LEAKY, SELECT((reals)A < 0, (reals)A * (reals)B, A))
CASE(NONZERO_OR, SELECT((reals)A == 0, B, A))
CASE(EQUAL, ((reals)A == (reals)B) & 1)
CASE(LESS, ((reals)A < (reals)B) & 1)
CASE(LESS_EQUAL, ((reals)A <= (reals)B) & 1)
CASE(IS_NAN, ((reals)A != (reals)A) & 1)
CASE(ABS, (naturals)A & (~(naturals){0} >> 1))
CASE(INT_ADD, (naturals)A + (naturals)B)
CASE(INT_SUB, (naturals)A - (naturals)B)
CASE(INT_MUL, (naturals)A * (naturals)B)
CASE(INT_AT_LEAST, SELECT(IS_LESS(A, B), B, A))
CASE(INT_AT_MOST, SELECT(IS_LESS(B, A), B, A))
CASE(INT_EQUAL, (A == B) & 1)
CASE(INT_LESS, IS_LESS(A, B) & 1)
CASE(INT_LESS_EQUAL, ~IS_LESS(B, A) & 1)
CASE(INT_SHIFT_LEFT, (integers)((naturals)A << ((naturals)B % LANE_BITS)) & ((naturals)B < LANE_BITS))
