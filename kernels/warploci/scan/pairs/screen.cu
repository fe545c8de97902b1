// Counts the two-marker genotype classes on 1-bit tensor cores, and screens each pair as its counts finish.
// Bit planes are laid out as [chunk of 512 samples][marker / 8][plane][128 samples][marker % 8][4 words], so that
// a block's markers are one run of bytes in each chunk. Both sets of markers are padded to whole blocks.
// GROUPS is 1 for a quantitative trait. With 2, the chunks before `split` are the cases. With NARROW, both groups'
// counts fit in 16 bits, and share a register.

// A warp has 16 markers b, as rows, and COLUMN_TILES of 8 markers a.
typedef int Sums[PLANES][COLUMN_TILES][PLANES][4];
#define WARP_COLUMNS (8 * COLUMN_TILES)
#define COLUMNS (WARP_COLUMNS * WARPS_ACROSS)
#define THREADS (2 * ROWS * WARPS_ACROSS)
typedef uint4 Octet[PLANES][32];
struct Stage {
    Octet b[ROWS / 8], a[COLUMNS / 8];
};

// A matrix from a warp's first row and column on.
template <class T> struct Corner {
    const T* first;
    int stride;
};

// `found` holds the number of pairs that passed, then the places of as many as fit.
__device__ __forceinline__ void screen_counts(const Sums& sums, const Sums& later, Corner<int> weighted, Corner<float> of_a,
                                              Corner<float> of_b, const float* scan_limits, int first_place, int columns,
                                              int* found, int capacity) {
    float limits[LIMITS];
    #pragma unroll
    for (int n = 0; n < LIMITS; n++) limits[n] = scan_limits[n];
    const int lane_row = threadIdx.x % 32 / 4, lane_column = threadIdx.x % 4 * 2;
    unsigned long long passed = 0;
    #pragma unroll
    for (int n = 0; n < COLUMN_TILES * 4; n++) {
        const int c = n / 4, k = n % 2 * 2 + n / 2 % 2, row = lane_row + k / 2 * 8, column = lane_column + 8 * c + k % 2;
        float counts[2][9] = {}, a[FIELDS], b[FIELDS];
        #pragma unroll
        for (int pair = 0; pair < PLANES * PLANES; pair++) {
            const int i = pair / PLANES, j = pair % PLANES;
            const unsigned sum = sums[j][c][i][k];
            counts[0][3 * i + j] = (int)(NARROW ? sum >> 16 : sum);
            counts[1][3 * i + j] = (int)(NARROW ? sum & 0xffff : later[j][c][i][k]);
        }
        #pragma unroll
        for (int f = 0; f < FIELDS; f++) a[f] = of_a.first[f * of_a.stride + column], b[f] = of_b.first[f * of_b.stride + row];
#if GROUPS == 2
        if (PLANES == 2) a[2] = b[2] = a[5] = b[5] = 0;  // no call is missing, for the compiler to fold
        const bool may = PRODUCT ? screen_product(counts[0], counts[1], a, b, limits)
                                 : screen_genotypic(counts[0], counts[1], a, b, limits);
#else
        if (PLANES == 2) limits[DROPS] = a[MISSING] = b[MISSING] = a[LOST] = b[LOST] = 0;  // for the compiler to fold
        const bool may = screen_calls((float)weighted.first[row * weighted.stride + column], counts[0], a, b, limits);
#endif
        if (may) passed |= 1ull << n;
    }
    for (; passed; passed &= passed - 1) {
        const int n = __popcll((passed & -passed) - 1), slot = atomicAdd(found, 1);
        if (slot < capacity) found[1 + slot] = first_place + (lane_row + n % 2 * 8) * columns + lane_column + n / 4 * 8 + n / 2 % 2;
    }
}

__device__ __forceinline__ void make_room_for_controls(Sums& sums) {
    #pragma unroll
    for (int n = 0; n < sizeof(Sums) / 4; n++) (&sums[0][0][0][0])[n] <<= 16;
}

// The grid's x and z both run over the markers a. Blocks that run together then share more of the cache.
#define FIRST_COLUMN ((blockIdx.z * gridDim.x + blockIdx.x) * COLUMNS)
#define FIRST_ROW (blockIdx.y * ROWS)

// The planes of a block's markers in the first chunk, and the octets from one chunk to the next.
struct Source {
    const Octet *a, *b;
    long long a_step, b_step;
    int chunks;
    __device__ Source(const unsigned* planes_a, const unsigned* planes_b, int columns, int rows, int chunks)
        : a((const Octet*)planes_a + FIRST_COLUMN / 8), b((const Octet*)planes_b + FIRST_ROW / 8), a_step(columns / 8),
          b_step(rows / 8), chunks(chunks) {}
};

// Of 16 bytes, to shared memory.
__device__ __forceinline__ void start_copy(void* target, const void* source) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"((unsigned)__cvta_generic_to_shared(target)), "l"(source) : "memory");
#else
    *(uint4*)target = *(const uint4*)source;
#endif
}

#ifndef STAGES  // Any card: each warp multiplies from its registers.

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

// Starts to copy a warp's share of some octets, into the order of the lanes that will read them.
__device__ __forceinline__ void fetch(Octet* target, const Octet* source, int octets) {
    const int lane = threadIdx.x % 32, octet = threadIdx.x / 32;
    if (octet >= octets) return;
    #pragma unroll
    for (int p = 0; p < PLANES; p++) start_copy(&target[octet][p][lane], &source[octet][p][lane % 4 * 8 + lane / 4]);
}

__device__ __forceinline__ void fetch(Stage& stage, const Source& source, int chunk) {
    fetch(stage.b, source.b + chunk * source.b_step, ROWS / 8);
    fetch(stage.a, source.a + chunk * source.a_step, COLUMNS / 8);
}

__device__ __forceinline__ void count_chunks(Sums& sums, Stage* stages, const Source& source, int first, int last) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int chunk = first; chunk < last; chunk++) {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_all;" ::: "memory");
#endif
        __syncthreads();
        if (chunk + 1 < source.chunks) fetch(stages[~chunk & 1], source, chunk + 1);
        const Stage& stage = stages[chunk & 1];
        uint4 b[2][PLANES], a[COLUMN_TILES][PLANES];
        #pragma unroll
        for (int p = 0; p < PLANES; p++) {
            #pragma unroll
            for (int r = 0; r < 2; r++) b[r][p] = stage.b[warp / WARPS_ACROSS * 2 + r][p][lane];
            #pragma unroll
            for (int c = 0; c < COLUMN_TILES; c++) a[c][p] = stage.a[warp % WARPS_ACROSS * COLUMN_TILES + c][p][lane];
        }
        #pragma unroll
        for (int n = 0; n < PLANES * PLANES * COLUMN_TILES; n++) {
            const int c = n % COLUMN_TILES, i = n / COLUMN_TILES / PLANES, j = n / COLUMN_TILES % PLANES;
            const uint4 top = b[0][j], bottom = b[1][j], right = a[c][i];
            count_and(sums[j][c][i], top.x, bottom.x, top.y, bottom.y, right.x, right.y);
            count_and(sums[j][c][i], top.z, bottom.z, top.w, bottom.w, right.z, right.w);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) screen_pairs(
        const unsigned* __restrict__ planes_a, const unsigned* __restrict__ planes_b, int split, int chunks,
        const int* __restrict__ weighted, const float* __restrict__ fields_a, const float* __restrict__ fields_b,
        const float* __restrict__ limits, int columns, int rows, int* found, int capacity) {
    const int warp = threadIdx.x / 32, row = FIRST_ROW + warp / WARPS_ACROSS * 16;
    const int column = FIRST_COLUMN + warp % WARPS_ACROSS * WARP_COLUMNS, place = row * columns + column;
    const Source source(planes_a, planes_b, columns, rows, chunks);
    __shared__ Stage stages[2];
    Sums sums = {}, later = {};
    fetch(stages[0], source, 0);
    count_chunks(sums, stages, source, 0, split);
    if (NARROW) make_room_for_controls(sums);
    if (GROUPS == 2) count_chunks(NARROW ? sums : later, stages, source, split, chunks);
    screen_counts(sums, later, {weighted + place, columns}, {fields_a + column, columns}, {fields_b + row, rows}, limits, place,
                  columns, found, capacity);
}

#else  // Hopper: the copy engine fills a ring of STAGES, and four warps together multiply straight from it.

#define WEIGHTED_STRIDE (COLUMNS + 8)  // so that rows start in different banks

struct Shared {
    Stage stages[STAGES];
    int weighted[GROUPS == 1 ? ROWS * WEIGHTED_STRIDE : 4];
    float fields_a[FIELDS][COLUMNS], fields_b[FIELDS][ROWS];
    unsigned long long filled[STAGES], emptied[STAGES];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch must allow for all of it");

__device__ __forceinline__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ __forceinline__ void open_barrier(unsigned long long& barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(address(&barrier)), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void expect(unsigned long long& barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(address(&barrier)), "r"(bytes) : "memory");
}

__device__ __forceinline__ void arrive(unsigned long long& barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(address(&barrier)) : "memory");
}

__device__ __forceinline__ void wait_for(unsigned long long& barrier, int round) {
    asm volatile("{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over bra again; }"
                 :: "r"(address(&barrier)), "r"(round & 1) : "memory");
}

__device__ __forceinline__ void copy(void* target, const void* source, int bytes, unsigned long long& barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(address(target)), "l"(source), "r"(bytes), "r"(address(&barrier)) : "memory");
}

__device__ __forceinline__ void fetch(Shared& shared, const Source& source, unsigned chunk) {
    Stage& stage = shared.stages[chunk % STAGES];
    unsigned long long& filled = shared.filled[chunk % STAGES];
    expect(filled, sizeof(Stage));
    copy(stage.b, source.b + chunk * source.b_step, sizeof(stage.b), filled);
    copy(stage.a, source.a + chunk * source.a_step, sizeof(stage.a), filled);
}

// What only the bound needs arrives while the counting goes on.
template <int HEIGHT, int WIDTH, class T>
__device__ __forceinline__ void fetch_rows(T* target, int target_stride, const T* source, int source_stride) {
    #pragma unroll
    for (int first = 0; first < HEIGHT * WIDTH; first += 4 * THREADS) {
        const unsigned at = first + 4 * threadIdx.x, row = at / WIDTH, column = at % WIDTH;
        if (row < HEIGHT) start_copy(target + row * target_stride + column, source + row * source_stride + column);
    }
}

// An unswizzled operand: its start, the bytes to its next 128 samples, and those to its next 8 rows; all in 16s.
__device__ __forceinline__ unsigned long long operand(const uint4* start, unsigned long long stride) {
    return (address(start) & 0x3ffff) >> 4 | 128 / 16 << 16 | stride / 16 << 32;
}

#define SUMS_8(n) "+r"(s[n]), "+r"(s[n + 1]), "+r"(s[n + 2]), "+r"(s[n + 3]), "+r"(s[n + 4]), "+r"(s[n + 5]), "+r"(s[n + 6]), "+r"(s[n + 7])
#define SUMS_24(n) SUMS_8(n), SUMS_8(n + 8), SUMS_8(n + 16)
#define TEN(tens) "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9,"
#define COUNT_AND(width, names, ...) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k256.s32.b1.b1.and.popc " names ", 1;" : __VA_ARGS__ : "l"(left), "l"(right))

// 256 samples of one plane of 64 markers b, with every plane of the markers a.
__device__ __forceinline__ void count_and(int* s, unsigned long long left, unsigned long long right) {
#if COLUMNS * PLANES == 48
    COUNT_AND(48, "{" TEN() TEN(1) "%20,%21,%22,%23}, %24, %25", SUMS_24(0));
#elif COLUMNS * PLANES == 96
    COUNT_AND(96, "{" TEN() TEN(1) TEN(2) TEN(3) "%40,%41,%42,%43,%44,%45,%46,%47}, %48, %49", SUMS_24(0), SUMS_24(24));
#else
    COUNT_AND(128, "{" TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) "%60,%61,%62,%63}, %64, %65", SUMS_24(0), SUMS_24(24), SUMS_8(48), SUMS_8(56));
#endif
}

// The tensor cores write the sums behind the compiler's back, so nothing that uses them may be moved past here.
__device__ __forceinline__ void pin(Sums& sums) {
    #pragma unroll
    for (int n = 0; n < sizeof(Sums) / 4; n++) asm volatile("" : "+r"((&sums[0][0][0][0])[n]) :: "memory");
}

__device__ __forceinline__ void count_chunks(Sums& sums, Shared& shared, const Source& source, int first, int last) {
    const int lane = threadIdx.x % 32, octet = __shfl_sync(~0u, threadIdx.x / 128 * 8, 0);
    pin(sums);
    #pragma unroll 1
    for (unsigned chunk = first; chunk < last; chunk++) {
        const Stage& stage = shared.stages[chunk % STAGES];
        wait_for(shared.filled[chunk % STAGES], chunk / STAGES);
        __syncwarp();
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        #pragma unroll
        for (int n = 0; n < 2 * PLANES; n++) {
            const int half = n / PLANES * 16, p = n % PLANES;
            count_and(&sums[p][0][0][0], operand(stage.b[octet][p] + half, sizeof(Octet)), operand(stage.a[0][0] + half, sizeof(Octet) / PLANES));
        }
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (chunk == 0 || chunk - 1 + STAGES >= source.chunks) continue;
        if (lane == 0) arrive(shared.emptied[(chunk - 1) % STAGES]);  // the chunk before is done with
        if (threadIdx.x == 0) {
            wait_for(shared.emptied[(chunk - 1) % STAGES], (chunk - 1) / STAGES);
            fetch(shared, source, chunk - 1 + STAGES);
        }
    }
    __syncwarp();
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) screen_pairs_on_hopper(
        const unsigned* planes_a, const unsigned* planes_b, int split, int chunks, const int* weighted, const float* fields_a,
        const float* fields_b, const float* __restrict__ limits, int columns, int rows, int* found, int capacity) {
    extern __shared__ __align__(128) char memory[];
    Shared& shared = *(Shared*)memory;
    const int own = threadIdx.x, row = own / 32 * 16, place = FIRST_ROW * columns + FIRST_COLUMN;
    const Source source(planes_a, planes_b, columns, rows, chunks);
    if (own == 0) {
        for (int n = 0; n < STAGES; n++) open_barrier(shared.filled[n], 1), open_barrier(shared.emptied[n], THREADS / 32);
        asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    if (own == 0) {
        for (int chunk = 0; chunk < min(chunks, STAGES); chunk++) fetch(shared, source, chunk);
    }
    fetch_rows<FIELDS, COLUMNS>(shared.fields_a[0], COLUMNS, fields_a + FIRST_COLUMN, columns);
    fetch_rows<FIELDS, ROWS>(shared.fields_b[0], ROWS, fields_b + FIRST_ROW, rows);
    if (GROUPS == 1) fetch_rows<ROWS, COLUMNS>(shared.weighted, WEIGHTED_STRIDE, weighted + place, columns);
    Sums sums = {}, later = {};
    count_chunks(sums, shared, source, 0, split);
    if (NARROW) make_room_for_controls(sums);
    if (GROUPS == 2) count_chunks(NARROW ? sums : later, shared, source, split, chunks);
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    screen_counts(sums, later, {shared.weighted + (GROUPS == 1) * row * WEIGHTED_STRIDE, WEIGHTED_STRIDE}, {shared.fields_a[0], COLUMNS},
                  {shared.fields_b[0] + row, ROWS}, limits, place + row * columns, columns, found, capacity);
}

#endif
