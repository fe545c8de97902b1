// Counts the two-marker genotype classes on 1-bit tensor cores, and screens each pair as its counts finish.
// Bit planes are laid out as [marker / 8][512 samples][plane][marker % 8][16 words]: one load a warp.
// Each warp has ROW_TILES of 16 markers b, and COLUMN_TILES of 8 markers a.

__device__ __forceinline__ void count_and(int* sums, unsigned top0, unsigned bottom0, unsigned top1, unsigned bottom1,
                                          unsigned right0, unsigned right1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(top0), "r"(bottom0), "r"(top1), "r"(bottom1), "r"(right0), "r"(right1));
#else
    // The same fragments, gathered by shuffles.
    const int lane = threadIdx.x % 32;
    #pragma unroll 1
    for (int part = 0; part < 4; part++) {
        const int row = lane / 4 * 4 + part;
        const unsigned t0 = __shfl_sync(~0u, top0, row), t1 = __shfl_sync(~0u, top1, row);
        const unsigned b0 = __shfl_sync(~0u, bottom0, row), b1 = __shfl_sync(~0u, bottom1, row);
        for (int n = 0; n < 2; n++) {
            const int column = (lane % 4 * 2 + n) * 4 + part;
            const unsigned r0 = __shfl_sync(~0u, right0, column), r1 = __shfl_sync(~0u, right1, column);
            sums[n] += __popc(t0 & r0) + __popc(t1 & r1), sums[2 + n] += __popc(b0 & r0) + __popc(b1 & r1);
        }
    }
#endif
}

typedef int Sums[ROW_TILES][COLUMN_TILES][PLANES][PLANES][4];
// One chunk of 512 samples for a block: its octets of markers b, then those of markers a.
#define B_OCTETS (8 * ROW_TILES)
#define OCTETS (B_OCTETS + 2 * COLUMN_TILES)
typedef uint4 Stage[OCTETS][PLANES][32];

// Starts to copy a chunk, which the block's warps then share. `of_a` and `of_b` are at the block's first markers.
__device__ __forceinline__ void fetch(Stage& stage, const uint4* of_a, const uint4* of_b, int chunks, int chunk) {
    const int lane = threadIdx.x % 32;
    #pragma unroll
    for (int first = 0; first < OCTETS; first += 8) {
        const int octet = first + threadIdx.x / 32;
        if (octet >= OCTETS) break;
        const uint4* source = (first < B_OCTETS ? of_b : of_a) + (((first < B_OCTETS ? octet : octet - B_OCTETS) * chunks + chunk) * PLANES * 32 + lane);
        #pragma unroll
        for (int p = 0; p < PLANES; p++) {
#if __CUDA_ARCH__ >= 800
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                         :: "r"((unsigned)__cvta_generic_to_shared(&stage[octet][p][lane])), "l"(source + 32 * p) : "memory");
#else
            stage[octet][p][lane] = source[32 * p];
#endif
        }
    }
}

__device__ __forceinline__ void count_chunks(Sums& sums, Stage* stages, const uint4* of_a, const uint4* of_b, int chunks,
                                             int first, int last) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int chunk = first; chunk < last; chunk++) {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_all;" ::: "memory");
#endif
        __syncthreads();
        if (chunk + 1 < chunks) fetch(stages[~chunk & 1], of_a, of_b, chunks, chunk + 1);
        const Stage& stage = stages[chunk & 1];
        uint4 b[2 * ROW_TILES][PLANES], a[COLUMN_TILES][PLANES];
        #pragma unroll
        for (int p = 0; p < PLANES; p++) {
            #pragma unroll
            for (int r = 0; r < 2 * ROW_TILES; r++) b[r][p] = stage[warp / 2 * 2 * ROW_TILES + r][p][lane];
            #pragma unroll
            for (int c = 0; c < COLUMN_TILES; c++) a[c][p] = stage[B_OCTETS + warp % 2 * COLUMN_TILES + c][p][lane];
        }
        #pragma unroll
        for (int n = 0; n < PLANES * PLANES * ROW_TILES * COLUMN_TILES; n++) {
            const int c = n % COLUMN_TILES, r = n / COLUMN_TILES % ROW_TILES, pair = n / COLUMN_TILES / ROW_TILES;
            const uint4 top = b[2 * r][pair % PLANES], bottom = b[2 * r + 1][pair % PLANES], right = a[c][pair / PLANES];
            int* sum = sums[r][c][pair / PLANES][pair % PLANES];
            count_and(sum, top.x, bottom.x, top.y, bottom.y, right.x, right.y);
            count_and(sum, top.z, bottom.z, top.w, bottom.w, right.z, right.w);
        }
    }
}

// A block is 4 x 2 warps. Both sets of markers are padded to whole blocks.
// GROUPS is 1 for a quantitative trait. With 2, the chunks before `split` are the cases. With NARROW, both groups'
// counts fit in 16 bits, and share a register.
// `found` holds the number of pairs that passed, then the places of as many as fit.
extern "C" __global__ void __launch_bounds__(256, BLOCKS) screen_pairs(
        const unsigned* planes_a, const unsigned* planes_b, int split, int chunks, const int* weighted, const float* fields_a,
        const float* fields_b, const float* scan_limits, int columns, int rows, int* found, int capacity) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int first_row = (blockIdx.y * 4 + warp / 2) * 16 * ROW_TILES, first_column = (blockIdx.x * 2 + warp % 2) * 8 * COLUMN_TILES;
    const long long stride = (long long)chunks * PLANES * 32;
    const uint4* of_b = reinterpret_cast<const uint4*>(planes_b) + blockIdx.y * B_OCTETS * stride;
    const uint4* of_a = reinterpret_cast<const uint4*>(planes_a) + blockIdx.x * 2 * COLUMN_TILES * stride;
    __shared__ Stage stages[2];
    Sums sums = {}, later = {};
    fetch(stages[0], of_a, of_b, chunks, 0);
    count_chunks(sums, stages, of_a, of_b, chunks, 0, split);
    if (GROUPS == 2 && NARROW) {
        #pragma unroll
        for (int n = 0; n < sizeof(Sums) / 4; n++) (&sums[0][0][0][0][0])[n] <<= 16;
    }
    if (GROUPS == 2) count_chunks(NARROW ? sums : later, stages, of_a, of_b, chunks, split, chunks);
    float limits[LIMITS];
    #pragma unroll
    for (int n = 0; n < LIMITS; n++) limits[n] = scan_limits[n];
    unsigned passed = 0;
    const int lane_row = first_row + lane / 4, lane_column = first_column + lane % 4 * 2;
    #pragma unroll
    for (int n = 0; n < ROW_TILES * COLUMN_TILES * 4; n++) {
        const int k = n % 4, r = n / 4 % ROW_TILES, c = n / 4 / ROW_TILES;
        const int row = lane_row + 16 * r + k / 2 * 8, column = lane_column + 8 * c + k % 2;
        float counts[2][9] = {}, a[FIELDS], b[FIELDS];
        #pragma unroll
        for (int pair = 0; pair < PLANES * PLANES; pair++) {
            const int i = pair / PLANES, j = pair % PLANES;
            const unsigned sum = sums[r][c][i][j][k];
            counts[0][3 * i + j] = (int)(NARROW ? sum >> 16 : sum);
            counts[1][3 * i + j] = (int)(NARROW ? sum & 0xffff : later[r][c][i][j][k]);
        }
        #pragma unroll
        for (int f = 0; f < FIELDS; f++) a[f] = __ldg(fields_a + f * columns + column), b[f] = __ldg(fields_b + f * rows + row);
#if GROUPS == 2
        if (PLANES == 2) a[2] = b[2] = a[5] = b[5] = 0;  // no call is missing, for the compiler to fold
        const bool may = PRODUCT ? screen_product(counts[0], counts[1], a, b, limits)
                                 : screen_genotypic(counts[0], counts[1], a, b, limits);
#else
        if (PLANES == 2) limits[DROPS] = a[MISSING] = b[MISSING] = a[LOST] = b[LOST] = 0;  // for the compiler to fold
        const bool may = screen_calls((float)__ldg(weighted + row * columns + column), counts[0], a, b, limits);
#endif
        passed |= (unsigned)may << n;
    }
    for (; passed; passed &= passed - 1) {
        const int n = __popc((passed & -passed) - 1), k = n % 4, r = n / 4 % ROW_TILES, c = n / 4 / ROW_TILES;
        const int slot = atomicAdd(found, 1);
        if (slot < capacity) found[1 + slot] = (lane_row + 16 * r + k / 2 * 8) * columns + lane_column + 8 * c + k % 2;
    }
}
