// Arithmetic on the types that do not fit a map's 32-bit lanes. Networks use them for indices, so it is plain C.
#include "base/plan.h"
#include "base/status.h"

typedef struct {
    bm_plan base;
    bm_wide_code code;
    bm_dtype dtype;
    int64_t count;
} wide_plan;

static double real_result(bm_wide_code code, double a, double b) {
    return code == BM_WIDE_ADD ? a + b : code == BM_WIDE_SUB ? a - b : code == BM_WIDE_MUL ? a * b : a / b;
}

static uint64_t integer_result(bm_wide_code code, bool is_signed, uint64_t a, uint64_t b) {
    if (code != BM_WIDE_DIV) return code == BM_WIDE_ADD ? a + b : code == BM_WIDE_SUB ? a - b : a * b;
    if (!b) return 0;
    if (!is_signed) return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b); // INT64_MIN / -1 would trap
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const wide_plan *plan = (const wide_plan *)base;
#define OPERANDS(type) ((const type *)inputs[0])[i], ((const type *)inputs[1])[i]
    for (int64_t i = 0; i < plan->count; i++) {
        if (plan->dtype == BM_F64)
            ((double *)output)[i] = real_result(plan->code, OPERANDS(double));
        else if (plan->dtype == BM_U32)
            ((uint32_t *)output)[i] = integer_result(plan->code, false, OPERANDS(uint32_t));
        else
            ((uint64_t *)output)[i] = integer_result(plan->code, plan->dtype == BM_I64, OPERANDS(uint64_t));
    }
#undef OPERANDS
    return BM_OK;
}

bm_status bm_wide_arithmetic_plan(bm_wide_code code, bm_dtype dtype, int64_t count, bm_plan **result) {
    if ((unsigned)code > BM_WIDE_DIV) return bm_fail(BM_INVALID, "wide arithmetic has no operation %d", code);
    if (dtype != BM_I64 && dtype != BM_U64 && dtype != BM_U32 && dtype != BM_F64)
        return bm_fail(BM_INVALID, "wide arithmetic takes int64, uint64, uint32 or float64, not type %d", dtype);
    wide_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    *plan = (wide_plan){plan->base, code, dtype, count};
    plan->base.cost.work = 16.0 * count;
    *result = &plan->base;
    return BM_OK;
}
