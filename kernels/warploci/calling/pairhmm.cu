// The Pair-HMM in REAL arithmetic. A block is one warp, which takes a few reads of a group through its haplotypes.
// A read has a team of threads that move as a wavefront: each keeps ROWS rows in registers, and hands its last row
// to its neighbour. pairhmm_plan.py lays out what the kernel is given.

constexpr int LANES = 32, QUADS = (ROWS + 3) / 4;
constexpr unsigned WARP = 0xffffffffu;

struct Warp { int first_task; unsigned team_leaders; int first_segment, segments; };
struct Task { int first_base, length, first_result; };
struct Segment { int first_code, steps, checkpoint, haplotype, columns; };

struct alignas(16) Quad { REAL rows[4]; };
struct Transitions {
    REAL close_insertion[ROWS], close_deletion[ROWS], extend_insertion[ROWS], extend_deletion[ROWS];
};
struct State { REAL onward[ROWS], deletion[ROWS], above, insertion; double total; };

// Each thread reads only its own, with no bank conflict whatever the codes.
__shared__ Quad emissions[BLANK + 1][QUADS][LANES];

__device__ __forceinline__ void set_rows(
        const unsigned char* read, int first_row, int length, const unsigned char* base_codes,
        const double* error_rates, Transitions& rows) {
    Quad quads[BLANK + 1] = {};
    #pragma unroll
    for (int k = 0; k < ROWS; k++) {
        const int row = first_row + k;
        const unsigned char* here = read + 5 * min(max(row, 0), length - 1);
        const unsigned char* next = read + 5 * min(max(row + 1, 0), length - 1);
        REAL match, mismatch;
        flat_row_coefficients(
            row < 0, row == 0, row + 1 == length, error_rates[here[1]], error_rates[here[2]], error_rates[here[3]],
            error_rates[here[4]], error_rates[next[2]], error_rates[next[3]], error_rates[next[4]], match, mismatch,
            rows.close_insertion[k], rows.close_deletion[k], rows.extend_insertion[k], rows.extend_deletion[k]);
        const int code = base_codes[here[0]];
        #pragma unroll
        for (int other = 0; other <= BLANK; other++) {
            const bool agree = code == other || code == ANY_BASE || other == ANY_BASE;
            quads[other].rows[k % 4] = other == BLANK ? 0 : agree ? match : mismatch;
            if (k % 4 == 3 || k == ROWS - 1) emissions[other][k / 4][threadIdx.x] = quads[other];
        }
    }
}

// Registers deliver two operands a cycle, and a cell reads 14. Reads nearly always have one
// gap-continuation quality, which can then come from the constant bank. The results are the same.
template <bool IS_USUAL>
__device__ __forceinline__ void sweep(
        const unsigned char* codes, int steps, bool is_leader, const Transitions& rows, REAL usual_extension,
        REAL start, State& state) {
    unsigned own_emissions = __cvta_generic_to_shared(&emissions[0][0][threadIdx.x]), next_code = *codes;
    asm("" : "+r"(own_emissions), "+r"(next_code));  // or each step would work them out again
    #pragma unroll 1
    for (; steps > 0; steps -= STRIDE) {
        REAL sum;
        #pragma unroll
        for (int step = 0; step < STRIDE; step++) {
            const Quad* quads =
                (const Quad*)__cvta_shared_to_generic(own_emissions + next_code * sizeof(emissions[0]));
            next_code = *++codes;
            REAL diagonal = state.above;
            state.above = __shfl_up_sync(WARP, state.onward[ROWS - 1], 1);
            state.insertion = __shfl_up_sync(WARP, state.insertion, 1);
            if (is_leader) state.above = state.insertion = start;
            Quad quad;
            #pragma unroll
            for (int k = 0; k < ROWS; k++) {
                if (k % 4 == 0) quad = quads[k / 4 * LANES];
                const REAL left = state.onward[k];
                forward_cell(quad.rows[k % 4], diagonal, state.insertion, state.deletion[k], rows.close_insertion[k],
                             rows.close_deletion[k], rows.extend_insertion[k],
                             IS_USUAL ? usual_extension : rows.extend_deletion[k],
                             state.onward[k], state.insertion, state.deletion[k]);
                diagonal = left;
            }
            sum = step ? sum + state.onward[ROWS - 1] : state.onward[ROWS - 1];
        }
        state.total += sum;  // float32 would drift along a long haplotype
    }
}

extern "C" __global__ void __launch_bounds__(LANES, WARPS_A_PROCESSOR) forward(
        const int* __restrict__ plan, int first_warp,
        const unsigned char* __restrict__ base_codes, const double* __restrict__ error_rates, REAL usual_extension,
        REAL start, double least_trusted, double* __restrict__ out) {
    const Warp warp = ((const Warp*)(plan + first_warp))[blockIdx.x];
    const unsigned leaders = warp.team_leaders << (LANES - 1 - threadIdx.x);
    const Task* tasks = (const Task*)(plan + warp.first_task);
    const Task task = tasks[__popc(leaders) - 1];
    const int rank = __clz(leaders), last_rank = (task.length - 1) / ROWS;
    const int longest_lag = (tasks[0].length - 1) / ROWS;  // the first read has the largest team

    // The read ends in its team's last row.
    Transitions rows;
    set_rows((const unsigned char*)plan + 5 * task.first_base, task.length - (last_rank + 1 - rank) * ROWS, task.length, base_codes,
             error_rates, rows);
    bool is_usual = true;
    #pragma unroll
    for (int k = 0; k < ROWS; k++)
        is_usual &= rows.extend_deletion[k] == usual_extension || rows.close_deletion[k] == 0;
    is_usual = __all_sync(WARP, is_usual);

    State state = {}, checkpoints[CHECKPOINTS];
    const Segment* segments = (const Segment*)(plan + warp.first_segment);
    for (int n = 0; n < warp.segments; n++) {
        const Segment segment = segments[n];
        const unsigned char* codes = (const unsigned char*)plan + segment.first_code - rank;
        const int ahead = min(16 * (int)threadIdx.x, segment.steps + LANES);
        asm volatile("prefetch.global.L1 [%0];" :: "l"(codes + ahead));
        const bool is_last = segment.haplotype >= 0;
        const int steps = segment.steps + (is_last ? longest_lag : 0);
        if (is_usual) sweep<true>(codes, steps, rank == 0, rows, usual_extension, start, state);
        else sweep<false>(codes, steps, rank == 0, rows, usual_extension, start, state);
        if (!is_last) {
            checkpoints[segment.checkpoint] = state;
            continue;
        }
        if (rank == last_rank)
            out[task.first_result + segment.haplotype] =
                finish_likelihood(state.total, (double)segment.columns, (double)start, least_trusted);
        if (segment.checkpoint < 0) state = {};
        else state = checkpoints[segment.checkpoint];
    }
}
