// Smith-Waterman scores. A thread keeps a strip of ROWS query rows in registers, and `width` threads form a wavefront
// through which pairs of subjects stream without a pause. A step is two columns of both subjects of a pair.

#if __CUDA_ARCH__ >= 800 && FEATURES >= 800
// A score for each subject in one word. Below 2048, an integer and a half-precision float have the same bits.
struct Pair { unsigned bits; };
struct Opening { unsigned bits; };
struct Extending { unsigned bits; };
#define ADD_HALVES "add.rn.sat.f16x2 %0, %1, %2;"  // which stops at zero
#define OPERATION(name, Type, code) __device__ __forceinline__ Pair name(Pair x, Type y) { \
    asm(code : "=r"(x.bits) : "r"(x.bits), "r"(y.bits)); return x; }
OPERATION(operator-, Opening, ADD_HALVES)
#if __CUDA_ARCH__ >= 900 && FEATURES >= 900
// The integer pipe fuses these into one instruction, while the float pipe adds.
#define GAP_COSTS Opening{0x10001u * (0x8000 + FIRST_COST)}, Extending{0x10001u * (0x10000 - NEXT_COST)}
OPERATION(operator-, Extending, "add.s16x2 %0, %1, %2;")
OPERATION(vmax, Pair, "max.s16x2 %0, %1, %2;")
#else
#define GAP_COSTS Opening{0x10001u * (0x8000 + FIRST_COST)}, Extending{0x10001u * (0x8000 + NEXT_COST)}
OPERATION(operator-, Extending, ADD_HALVES)
OPERATION(vmax, Pair, "max.f16x2 %0, %1, %2;")
#endif

// Multiplying by (1, 0) and (0, 1) places the substitution scores without the integer pipe.
__device__ __forceinline__ Pair matched(Pair diagonal, unsigned short one, unsigned short other) {
    asm("{ .reg .b32 a, b; mov.b32 a, {%1, %1}; mov.b32 b, {%2, %2};"
        "fma.rn.f16x2 %0, a, %3, %0; fma.rn.relu.f16x2 %0, b, %4, %0; }"
        : "+r"(diagonal.bits) : "h"(one), "h"(other), "r"(0x00003c00), "r"(0x3c000000));
    return diagonal;
}
__device__ __forceinline__ Pair from_last_lane(Pair x) { return {__shfl_up_sync(~0u, x.bits, 1)}; }
__device__ __forceinline__ int result(Pair x, int subject) {
    const int score = x.bits >> 16 * subject & 0xffff;
    return score < 2048 ? score : UNFIT;
}

#else
struct Pair { int one, other; };
#define GAP_COSTS FIRST_COST, NEXT_COST
__device__ __forceinline__ Pair operator-(Pair x, int cost) { return {x.one - cost, x.other - cost}; }
__device__ __forceinline__ Pair vmax(Pair x, Pair y) { return {max(x.one, y.one), max(x.other, y.other)}; }
__device__ __forceinline__ Pair matched(Pair diagonal, short one, short other) {
    return {max(diagonal.one + one, 0), max(diagonal.other + other, 0)};
}
__device__ __forceinline__ Pair from_last_lane(Pair x) { return {__shfl_up_sync(~0u, x.one, 1), __shfl_up_sync(~0u, x.other, 1)}; }
__device__ __forceinline__ int result(Pair x, int subject) { return subject ? x.other : x.one; }
#endif

constexpr unsigned LAST_STEP = 1u << 31;
constexpr int CHUNKS = ROWS / 8;
struct __align__(16) Chunk { unsigned short scores[8]; };
// The last row of a strip in a step's two columns, and the gaps that go on downward.
struct __align__(16) Edge { Pair score[2], gap[2]; };

// A warp writes a pair's steps. A byte has a code, or `blank` past a subject's end.
extern "C" __global__ void lay_out(const unsigned char* codes, const long long* firsts, const long long* lengths,
        const long long* starts, int pairs, int blank, unsigned* steps) {
    const int pair = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
    if (pair >= pairs) return;
    const long long count = starts[pair + 1] - starts[pair];
    for (long long step = threadIdx.x % 32; step < count; step += 32) {
        unsigned word = step == count - 1 ? LAST_STEP : 0;
        for (int byte = 0; byte < 4; byte++) {
            const long long subject = 2 * pair + byte % 2, column = 2 * step + byte / 2;
            word |= (column < lengths[subject] ? codes[firsts[subject] + column] : blank) << 8 * byte;
        }
        steps[starts[pair] + step] = word;
    }
}

// A block takes the tape blockIdx.x, `width` strips in a pass, and each of its wavefronts takes one run of pairs.
// The gap costs are compiled in, as register reads bound the speed.
extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Pair) == 4 ? BLOCKS : 2) sweep(
        const signed char* __restrict__ matrix, int blank,
        const unsigned char* __restrict__ strips, const int* __restrict__ queries, const int* __restrict__ tapes, int width,
        const unsigned* __restrict__ steps, const long long* __restrict__ starts, const int* __restrict__ runs, int run_count,
        const int* __restrict__ places, unsigned char* edges, int* scores, long long stride) {
    extern __shared__ Chunk profile[];  // [code, chunk, lane], so that no two lanes share a bank
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, place = lane % width, fronts = 32 / width;
    const int run = (blockIdx.y * (THREADS / 32) + warp) * fronts + lane / width;
    const bool is_used = lane / width < fronts && run < run_count;
    const int first_pair = is_used ? runs[run] : 0;
    const unsigned count = is_used ? starts[runs[run + 1]] - starts[first_pair] : 0;
    int turns = count ? count + place : 0;
#if __CUDA_ARCH__ >= 800
    turns = __reduce_max_sync(~0u, turns);
#else
    for (int distance = 16; distance; distance /= 2) turns = max(turns, __shfl_xor_sync(~0u, turns, distance));
#endif
    const unsigned* own_steps = steps + starts[first_pair];
    Edge* own_edges = (Edge*)edges + blockIdx.x * starts[runs[run_count]] + starts[first_pair];
    asm("" : "+l"(own_edges));  // or it is worked out again in each step
    __builtin_assume(__isGlobal(own_edges));

    for (int strip = tapes[blockIdx.x] + place; strip < tapes[blockIdx.x + 1]; strip += width) {
        __syncthreads();
        for (int entry = warp; entry < (blank + 1) * CHUNKS; entry += THREADS / 32) {
            Chunk chunk;
            #pragma unroll
            for (int k = 0; k < 8; k++) {
                const int score = matrix[strips[strip * ROWS + entry % CHUNKS * 8 + k] * CODES + entry / CHUNKS];
                chunk.scores[k] = sizeof(Pair) == 4 && score < 0 ? 0x8000 - score : score;
            }
            profile[entry * 32 + lane] = chunk;
        }
        __syncthreads();
        // `queries` has an entry before the first strip's and after the last's.
        const int query = queries[strip + 1];
        const bool goes_on = queries[strip] == query && query >= 0, is_chained = goes_on && place;
        const unsigned fetched = goes_on && !place ? count : 0;
        const unsigned saved = place == width - 1 && queries[strip + 2] == query && query >= 0 ? count : 0;
        const int* own_places = places + 2 * first_pair;
        Pair left[ROWS] = {}, gaps[ROWS] = {}, corner = {}, best = {};
        Edge edge = {}, coming = {};
        if (fetched) coming = own_edges[0];
        unsigned next_word = !place && count ? own_steps[0] : 0x01010101u * blank;

        #pragma unroll 2
        for (int turn = 0; turn < turns; turn++) {
            const unsigned step = turn - place, word = next_word, codes = word & ~LAST_STEP;
            const unsigned size = CHUNKS * 32 * sizeof(Chunk), own = lane * sizeof(Chunk);
            const unsigned offsets[4] = {__dp2a_lo(size, codes, own), __dp2a_lo(size << 16, codes, own),
                                         __dp2a_hi(size, codes, own), __dp2a_hi(size << 16, codes, own)};
            Pair diagonal[2] = {corner};
            #pragma unroll
            for (int column = 0; column < 2; column++) {
                const Pair score = from_last_lane(edge.score[column]), gap = from_last_lane(edge.gap[column]);
                edge.score[column] = is_chained ? score : coming.score[column];
                edge.gap[column] = is_chained ? gap : coming.gap[column];
            }
            diagonal[1] = edge.score[0], corner = edge.score[1];
            next_word = step + 1 < count ? own_steps[step + 1] : 0x01010101u * blank;
            if (step + 1 < fetched) coming = own_edges[step + 1];
            #pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++) {
                Chunk found[4];
                #pragma unroll
                for (int byte = 0; byte < 4; byte++) found[byte] = ((const Chunk*)((const char*)profile + offsets[byte]))[chunk * 32];
                #pragma unroll
                for (int k = 0; k < 8; k++) {
                    const int row = 8 * chunk + k;
                    const Pair match[2] = {
                        matched(diagonal[0], found[0].scores[k], found[1].scores[k]),
                        matched(diagonal[1], found[2].scores[k], found[3].scores[k])};
                    diagonal[0] = left[row];
                    local_cell(match[0], gaps[row], edge.gap[0], GAP_COSTS, diagonal[1], gaps[row], edge.gap[0]);
                    local_cell(match[1], gaps[row], edge.gap[1], GAP_COSTS, left[row], gaps[row], edge.gap[1]);
                    best = vmax(vmax(best, diagonal[1]), left[row]);
                }
            }
            edge.score[0] = diagonal[1], edge.score[1] = left[ROWS - 1];
            if (step < saved) own_edges[step] = edge;
            if (word & LAST_STEP) {
                for (int subject = 0; subject < 2; subject++)
                    if (query >= 0) atomicMax(scores + query * stride + own_places[subject], result(best, subject));
                own_places += 2, corner = best = {};
                #pragma unroll
                for (int row = 0; row < ROWS; row++) left[row] = gaps[row] = {};
            }
        }
    }
}
