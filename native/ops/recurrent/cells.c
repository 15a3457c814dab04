#include "ops/recurrent/recurrent.h"
#include "simd/float_functions.h"
#include "simd/lanes.h"

BM_NOINLINE vf rare_activation(const bm_gate_activation *activation, vf x) {
    const vf zero = {0}, alpha = vf_splat(activation->alpha), beta = vf_splat(activation->beta);
    switch (activation->function) {
    case BM_GATE_RELU:
        return vf_max(zero, x);
    case BM_GATE_AFFINE:
        return alpha * x + beta;
    case BM_GATE_LEAKY_RELU:
        return vf_select(x < zero, alpha * x, x);
    case BM_GATE_THRESHOLDED_RELU:
        return vf_select(x <= alpha, zero, x);
    case BM_GATE_SCALED_TANH:
        return alpha * vf_tanh(beta * x);
    case BM_GATE_HARD_SIGMOID:
        return vf_clamp(alpha * x + beta, zero, vf_splat(1.0f));
    case BM_GATE_ELU:
        return vf_select(x < zero, alpha * vf_expm1(x), x);
    case BM_GATE_SOFTSIGN:
        return x / (1.0f + vf_magnitude(x));
    default: // BM_GATE_SOFTPLUS; the plan has refused any other
        return vf_max(zero, x) + vf_log1p(vf_exp(-vf_magnitude(x)));
    }
}

// Activation number `which` of the direction.
BM_INLINE vf activate(const bm_cell_job *job, int which, vf x) {
    const bm_gate_activation *activation = job->activations + which;
    if (activation->function == BM_GATE_SIGMOID) return vf_sigmoid(x);
    return activation->function == BM_GATE_TANH ? vf_tanh(x) : rare_activation(activation, x);
}

BM_INLINE vf gate(const bm_cell_job *job, int which, vf x) {
    return activate(job, which, vf_clamp(x, vf_splat(-job->options->clip), vf_splat(job->options->clip)));
}

// The hidden units from `at` on, in part number `part` of an array.
BM_INLINE vf units(const bm_cell_job *job, const float *parts, int part, int64_t at) {
    const int64_t count = job->options->hidden;
    const float *from = parts + part * count + at;
    return count - at >= LANES ? vf_load(from) : vf_load_lanes(from, count - at);
}

BM_INLINE vf total(const bm_cell_job *job, int part, int64_t at) {
    return units(job, job->projected, part, at) + units(job, job->sums, part, at);
}

BM_INLINE void store(const bm_cell_job *job, float *to, int64_t at, vf value) {
    vf_store_within(to, at, job->options->hidden, value);
}

BM_INLINE void finish(const bm_cell_job *job, int64_t at, vf hidden) {
    store(job, job->hidden, at, hidden);
    store(job, job->output, at, hidden);
}

#define FOR_EACH_VECTOR(at) for (int64_t at = 0; at < job->options->hidden; at += LANES)

static void rnn(const bm_cell_job *job) {
    FOR_EACH_VECTOR(at) { finish(job, at, gate(job, 0, total(job, 0, at))); }
}

enum { UPDATE, RESET, CANDIDATE };

static void reset(const bm_cell_job *job) {
    FOR_EACH_VECTOR(at) {
        store(job, job->output, at, gate(job, 0, total(job, RESET, at)) * units(job, job->hidden, 0, at));
    }
}

static void gru(const bm_cell_job *job) {
    FOR_EACH_VECTOR(at) {
        vf recurrent = units(job, job->candidate_sums, 0, at) + units(job, job->extra, 0, at);
        if (job->options->cell == BM_CELL_GRU_RESET_AFTER) recurrent *= gate(job, 0, total(job, RESET, at));
        const vf candidate = gate(job, 1, units(job, job->projected, CANDIDATE, at) + recurrent);
        const vf kept = gate(job, 0, total(job, UPDATE, at));
        finish(job, at, vf_fma(kept, units(job, job->hidden, 0, at), (1.0f - kept) * candidate));
    }
}

enum { INPUT, OUTPUT, FORGET, CELL };

BM_INLINE vf lstm_gate(const bm_cell_job *job, int part, int64_t at, vf cell) {
    const vf x = total(job, part, at);
    return gate(job, 0, job->options->has_peepholes ? vf_fma(units(job, job->extra, part, at), cell, x) : x);
}

// Two loops, so that the CPU can overlap the long chains of several vectors.
static void lstm(const bm_cell_job *job) {
    FOR_EACH_VECTOR(at) {
        const vf before = units(job, job->cell, 0, at), input = lstm_gate(job, INPUT, at, before);
        const vf kept = job->options->couples_input_and_forget ? 1.0f - input : lstm_gate(job, FORGET, at, before);
        store(job, job->cell, at, vf_fma(kept, before, input * gate(job, 1, total(job, CELL, at))));
    }
    FOR_EACH_VECTOR(at) {
        const vf cell = units(job, job->cell, 0, at);
        finish(job, at, lstm_gate(job, OUTPUT, at, cell) * activate(job, 2, cell));
    }
}

const bm_cell_kernels BM_FOR_THIS_ISA(bm_cells) = {
    {[BM_CELL_RNN] = rnn, [BM_CELL_GRU] = gru, [BM_CELL_GRU_RESET_AFTER] = gru, [BM_CELL_LSTM] = lstm}, reset};
