// Counts the two-marker genotype classes on 1-bit tensor cores, and screens each pair as its counts finish.
// Bit planes are laid out as [marker / 8][512 samples][plane][marker % 8][16 words]: one load a warp.
#define ROW_TILES (PLANES == 2 ? 2 : 1)  // of 16 markers b, for each warp
#define COLUMN_TILES 4                   // of 8 markers a

__device__ __forceinline__ void count_and(int* sums, unsigned top0, unsigned bottom0, unsigned top1, unsigned bottom1,
                                          unsigned right0, unsigned right1) {
#if __CUDA_ARCH__ >= 800 && !PORTABLE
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

// A block is 4 x 2 warps. Both sets of markers are padded to whole blocks.
extern "C" __global__ void __launch_bounds__(256, 1) screen_pairs(
        const unsigned* planes_a, const unsigned* planes_b, int chunks, const int* weighted, const float* fields_a,
        const float* fields_b, const float* scan_limits, int columns, int rows, bool* passed) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int first_row = (blockIdx.y * 4 + warp / 2) * 16 * ROW_TILES, first_column = (blockIdx.x * 2 + warp % 2) * 8 * COLUMN_TILES;
    const long long stride = (long long)chunks * PLANES * 32;
    const uint4* of_b = reinterpret_cast<const uint4*>(planes_b) + first_row / 8 * stride + lane;
    const uint4* of_a = reinterpret_cast<const uint4*>(planes_a) + first_column / 8 * stride + lane;
    int sums[ROW_TILES][COLUMN_TILES][PLANES][PLANES][4] = {};
    for (int at = 0; at < chunks * PLANES * 32; at += PLANES * 32) {
        uint4 b[2 * ROW_TILES][PLANES], a[COLUMN_TILES][PLANES];
        #pragma unroll
        for (int p = 0; p < PLANES; p++) {
            #pragma unroll
            for (int r = 0; r < 2 * ROW_TILES; r++) b[r][p] = __ldg(of_b + r * stride + at + 32 * p);
            #pragma unroll
            for (int c = 0; c < COLUMN_TILES; c++) a[c][p] = __ldg(of_a + c * stride + at + 32 * p);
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
    float limits[LIMITS];
    #pragma unroll
    for (int n = 0; n < LIMITS; n++) limits[n] = scan_limits[n];
    #pragma unroll
    for (int n = 0; n < ROW_TILES * COLUMN_TILES * 4; n++) {
        const int k = n % 4, r = n / 4 % ROW_TILES, c = n / 4 / ROW_TILES;
        const int row = first_row + 16 * r + lane / 4 + k / 2 * 8, column = first_column + 8 * c + lane % 4 * 2 + k % 2;
        float counts[9] = {}, a[FIELDS], b[FIELDS];
        #pragma unroll
        for (int pair = 0; pair < PLANES * PLANES; pair++)
            counts[pair / PLANES * 3 + pair % PLANES] = sums[r][c][pair / PLANES][pair % PLANES][k];
        #pragma unroll
        for (int f = 0; f < FIELDS; f++) a[f] = __ldg(fields_a + f * columns + column), b[f] = __ldg(fields_b + f * rows + row);
        const long long at = (long long)row * columns + column;
        passed[at] = screen_calls((float)__ldg(weighted + at), counts, a, b, limits);
    }
}
