// The Pair-HMM in REAL arithmetic. A team of threads takes one read through its haplotypes as a wavefront:
// each thread keeps ROWS rows in registers and hands its last row to its neighbour.

constexpr int THREADS = 128, QUADS = (ROWS + 3) / 4;
constexpr int ANY_BASE = 4, BLANK = 5;  // a blank column, outside the haplotype, emits nothing
constexpr unsigned WARP = 0xffffffffu;
struct alignas(16) Quad { REAL rows[4]; };

__device__ __forceinline__ int warp_max(int value) {
    for (int step = 16; step; step /= 2) value = max(value, __shfl_xor_sync(WARP, value, step));
    return value;
}

// A row of `warps` is (first task, tasks, team size).
// A row of `tasks` is (first base, length, first haplotype, haplotypes, first result).
extern "C" __global__ void __launch_bounds__(THREADS, 3) forward(
        const int* __restrict__ warps, int warp_count, const int* __restrict__ tasks,
        const unsigned char* __restrict__ reads, const unsigned char* __restrict__ codes,
        const int* __restrict__ haplotype_starts, const unsigned char* __restrict__ base_codes,
        const double* __restrict__ error_rates, REAL start, double least_trusted, double* __restrict__ out) {
    // [code][quad of rows][thread]: each thread reads only its own, with no bank conflict whatever the codes.
    extern __shared__ Quad all_emissions[];
    Quad* emissions = all_emissions + threadIdx.x;
    const int warp = (blockIdx.x * THREADS + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (warp >= warp_count) return;
    const int team_size = warps[3 * warp + 2], team = lane / team_size, rank = lane % team_size;
    const bool has_task = team < warps[3 * warp + 1];
    const int* task = tasks + 5 * (warps[3 * warp] + (has_task ? team : 0));
    const int length = task[1], haplotypes = has_task ? task[3] : 0;
    // The read ends in the team's last row. Rows before its start just pass row 0 on.
    const int first_row = length - (team_size - rank) * ROWS;

    REAL close_insertion[ROWS], close_deletion[ROWS], extend_insertion[ROWS], extend_deletion[ROWS];
    #pragma unroll
    for (int k = 0; k < ROWS; k++) {
        const int row = first_row + k;
        const unsigned char* here = reads + 5 * ((long long)task[0] + max(row, 0));
        const unsigned char* after = here + (row >= 0 && row + 1 < length ? 5 : 0);
        const double a = error_rates[here[2]], d = error_rates[here[3]], g = error_rates[here[4]];
        REAL match, mismatch;
        row_emissions(row == 0, error_rates[here[1]], a, d, g, match, mismatch);
        row_transitions(row + 1 == length, a, d, error_rates[after[2]], error_rates[after[3]], error_rates[after[4]],
                        close_insertion[k], close_deletion[k], extend_insertion[k]);
        extend_deletion[k] = g;
        if (row < 0) {
            match = mismatch = close_insertion[k] = extend_insertion[k] = 0;
            close_deletion[k] = extend_deletion[k] = 1;
        }
        const int code = base_codes[here[0]];
        #pragma unroll
        for (int other = 0; other <= BLANK; other++) {
            const bool agree = code == other || code == ANY_BASE || other == ANY_BASE;
            emissions[(other * QUADS + k / 4) * THREADS].rows[k % 4] = other == BLANK ? 0 : agree ? match : mismatch;
        }
    }

    const int most_haplotypes = warp_max(haplotypes);
    for (int h = 0; h < most_haplotypes; h++) {
        const int first_code = h < haplotypes ? haplotype_starts[task[2] + h] : 0;
        const unsigned columns = h < haplotypes ? haplotype_starts[task[2] + h + 1] - first_code : 0;
        const unsigned char* haplotype = codes + first_code;
        REAL onward[ROWS], deletion[ROWS];
        #pragma unroll
        for (int k = 0; k < ROWS; k++) onward[k] = deletion[k] = first_row + k < 0 ? start : 0;
        REAL above = first_row <= 0 ? start : 0, insertion = 0, total = 0;
        int column = -rank, next_code = (unsigned)column < columns ? haplotype[column] : BLANK;
        for (int steps = warp_max(columns) + team_size - 1; steps > 0; steps -= UNROLL) {
            #pragma unroll
            for (int step = 0; step < UNROLL; step++) {
                const Quad* quads = emissions + next_code * (QUADS * THREADS);
                column++;
                next_code = (unsigned)column < columns ? haplotype[column] : BLANK;
                REAL diagonal = above;
                above = __shfl_up_sync(WARP, onward[ROWS - 1], 1);
                insertion = __shfl_up_sync(WARP, insertion, 1);
                if (rank == 0) above = start, insertion = 0;
                Quad quad;
                #pragma unroll
                for (int k = 0; k < ROWS; k++) {
                    if (k % 4 == 0) quad = quads[k / 4 * THREADS];
                    const REAL left = onward[k];
                    forward_cell(quad.rows[k % 4], diagonal, insertion, deletion[k], close_insertion[k],
                                 close_deletion[k], extend_insertion[k], extend_deletion[k],
                                 onward[k], insertion, deletion[k]);
                    diagonal = left;
                }
                total += onward[ROWS - 1];
            }
        }
        if (h < haplotypes && rank == team_size - 1)
            out[task[4] + h] = finish_likelihood((double)total, (double)columns, (double)start, least_trusted);
    }
}
