// The Pair-HMM of posteriors.py, with a thread in place of a lane. A block is one warp, whose memory is
// interleaved by thread. Few warps share a processor, so each loads STRIDE columns before it uses the first.

constexpr int WARP = 32;

struct Pair {
    const float *odds, *moves;
    const unsigned char* codes;
    int rows, length, columns;  // `columns` is the warp's greatest length, rounded up to STRIDE
    float *state, *exponents, *chances;
    __device__ float& at(int row, int column) const { return chances[((long long)row * columns + column) * WARP]; }
};

template <bool IS_BACKWARD>
__device__ __forceinline__ float advance(
        const Pair& pair, int row, bool is_first, float factor, float exponent, float inverse_total, float scale) {
    float moves[MOVES], diagonal = 0, short_right = 0, long_right = 0;
    #pragma unroll
    for (int k = 0; k < MOVES; k++) moves[k] = pair.moves[(2 * row + IS_BACKWARD) * MOVES + k];
    const float unit = bounded_power(-exponent);
    float peak = unit;
    for (int done = 0; done < pair.columns; done += STRIDE) {
        const int first = IS_BACKWARD ? pair.columns - STRIDE - done : done;
        float *state = pair.state + 3 * first * WARP, *chances = &pair.at(row, first);
        float before[3 * STRIDE], odds[STRIDE], forward[STRIDE];
        #pragma unroll
        for (int k = 0; k < 3 * STRIDE; k++) before[k] = is_first ? 0 : state[k * WARP] * factor;
        #pragma unroll
        for (int k = 0; k < STRIDE; k++) {
            odds[k] = first + k < pair.length ? pair.odds[row * CODES + pair.codes[first + k]] : 0;
            if (IS_BACKWARD) forward[k] = chances[k * WARP];
        }
        #pragma unroll
        for (int step = 0; step < STRIDE; step++) {
            const int k = IS_BACKWARD ? STRIDE - 1 - step : step;
            const bool may_begin = is_first || first + k == (IS_BACKWARD ? pair.length - 1 : 0);
            const float arriving = may_begin ? unit + diagonal : diagonal, match = arriving * odds[k];
            float short_down, long_down;
            diagonal = before[3 * k];
            posterior_cell(match, before[3 * k + 1], before[3 * k + 2], short_right, long_right, moves,
                           state[3 * k * WARP], short_down, long_down, short_right, long_right);
            state[(3 * k + 1) * WARP] = short_down;
            state[(3 * k + 2) * WARP] = long_down;
            chances[k * WARP] = IS_BACKWARD ? chance_cell(forward[k], inverse_total, arriving, scale) : match;
            peak = vmax(peak, vmax(short_down, long_down));
        }
    }
    return peak;
}

__device__ __forceinline__ void find_chances(const Pair& pair) {
    const int last = pair.rows - 1;
    float factor = 1, exponent = -HEADROOM, total = 0;
    for (int row = 0; row <= last; row++) {
        const float peak = advance<false>(pair, row, row == 0, factor, exponent, 0, 0);
        total *= factor;
        for (int column = row == last ? 0 : pair.length - 1; column < pair.length; column++) total += pair.at(row, column);
        pair.exponents[row * WARP] = exponent;
        rescale(vmax(peak, total), exponent, factor, exponent);
    }
    const float inverse_total = 1 / (total * factor), total_exponent = exponent;
    factor = 1, exponent = -HEADROOM;
    for (int row = last; row >= 0; row--) {
        const float scale = bounded_power(pair.exponents[row * WARP] + exponent - total_exponent);
        rescale(advance<true>(pair, row, row == last, factor, exponent, inverse_total, scale), exponent, factor, exponent);
    }
}

// Hand each cell to `visit`, row by row, with the cell above it.
template <class Visit>
__device__ __forceinline__ void each_cell(const Pair& pair, Visit visit) {
    for (int row = 0; row < pair.rows; row++)
        for (int first = 0; first < pair.columns; first += STRIDE) {
            float here[STRIDE], above[STRIDE];
            #pragma unroll
            for (int k = 0; k < STRIDE; k++) here[k] = pair.at(row, first + k), above[k] = row ? pair.at(row - 1, first + k) : 0;
            #pragma unroll
            for (int k = 0; k < STRIDE; k++) visit(row, first + k, here[k], above[k]);
        }
}

struct Task { long long first_position, rows, first_residue, length, columns, room, chances; };
struct Pairing { unsigned short position, residue; float probability; };
enum { PLACE, COUNT, COLLECT };  // COLLECT follows COUNT, and writes each pair's pairings from its mark on

extern "C" __global__ void __launch_bounds__(WARP) posteriors(
        const long long* tasks, int count, const float* odds, const float* moves, const int* names,
        const unsigned char* codes, float* room, long long* marks, int* out) {
    const int number = blockIdx.x * WARP + threadIdx.x;
    if (number >= count) return;
    const Task task = ((const Task*)tasks)[number];
    float* state = room + task.room + threadIdx.x;
    const Pair pair = {odds + task.first_position * CODES, moves + task.first_position * 2 * MOVES, codes + task.first_residue,
                       (int)task.rows, (int)task.length, (int)task.columns,
                       state, state + 3 * task.columns * WARP, state + task.chances};
    if (STEP != COLLECT) find_chances(pair);
    if (STEP != PLACE) {
        Pairing* found = (Pairing*)out + (STEP == COLLECT ? marks[number] : 0);
        int used = 0;
        each_cell(pair, [&](int row, int column, float chance, float) {
            if (!is_likely(chance) || used == MOST_PAIRINGS * pair.rows) return;
            if (STEP == COLLECT) found[used] = {(unsigned short)row, (unsigned short)column, chance};
            used++;
        });
        if (STEP == COUNT) marks[number] = used;
        return;
    }
    float left, diagonal;
    each_cell(pair, [&](int row, int column, float chance, float above) {
        if (column == 0) left = diagonal = 0;
        pair.at(row, column) = left = gain_cell(chance, diagonal, above, left);
        diagonal = above;
    });
    for (int row = pair.rows - 1, column = pair.length - 1; row >= 0 && column >= 0;) {
        const float best = pair.at(row, column);
        if (!(best > 0)) break;
        if (row && pair.at(row - 1, column) == best) row--;
        else if (column && pair.at(row, column - 1) == best) column--;
        else out[task.first_residue + column--] = names[task.first_position + row--];
    }
}
