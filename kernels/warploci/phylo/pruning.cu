// The GPU schedule of the pruning likelihood. The macros name the layout that layout.py describes.

constexpr int TILE = 32, TABLE_SIZE = STATES * CODES, SPECTRUM_SIZE = (VECTORS + 2 * STATES) * CODES;
constexpr int TABLE_LOADS = (TABLE_SIZE / 4 + TILE - 1) / TILE;

// A block fills one category of a stale table at a time, a thread one entry.
// Grid: jobs, partitions times categories, the chains from `first_chain` on.
extern "C" __global__ void fill_tables(const int* __restrict__ plans, const int* __restrict__ flips,
                                       const double* __restrict__ spectra, float* __restrict__ tables, int plan_rows,
                                       int taxa, int partitions, const double* __restrict__ lengths, int first_chain) {
    __shared__ double decays[STATES];
    const long long held = blockIdx.z, chain = first_chain + held;
    const int categories = gridDim.y / partitions, partition = blockIdx.y / categories, branches = 2 * taxa - 3;
    const int category = blockIdx.y % categories, state = threadIdx.x / CODES, code = threadIdx.x % CODES;
    const int* plan = plans + chain * plan_rows * PLAN_COLUMNS;
    const double* spectrum = spectra + (chain * partitions + partition) * SPECTRUM_SIZE;
    tables += (held * partitions + partition) * 2 * branches * categories * TABLE_SIZE;
    for (int job = blockIdx.x; job < plan[TABLE_COUNT]; job += gridDim.x) {
        const int table = plan[job * PLAN_COLUMNS + STALE_TABLE] ^ flips[chain * partitions + partition];
        if (threadIdx.x < STATES)
            decays[threadIdx.x] = decay(spectrum[EIGENVALUES * CODES + threadIdx.x],
                                        spectrum[CATEGORY_RATES * CODES + category],
                                        lengths[chain * branches + table / 2]);
        __syncthreads();
        double total = 0;
#pragma unroll
        for (int k = 0; k < STATES; k++)
            total = add_term(spectrum[(VECTORS + state) * CODES + k],
                             spectrum[(VECTORS + STATES + k) * CODES + code] * decays[k], total);
        tables[(table * categories + category) * TABLE_SIZE + threadIdx.x] = as_probability(total);
        __syncthreads();
    }
}

// What one thread reads: its own pattern and category of every tip and message of its chain.
struct Sources {
    const unsigned char* codes;
    const float* tables;
    float* messages;
    long long patterns, table_stride, message_stride;

    // Tips and messages differ only in address and stride, so all the loads of a step are issued together.
    __device__ __forceinline__ float read(int source, float (&values)[STATES]) const {
        const bool is_tip = source < 0;
        const float* first = is_tip ? tables + ~source * table_stride + codes[(~source >> 1) * patterns]
                                    : messages + source * message_stride;
        const int stride = is_tip ? CODES : TILE;
#pragma unroll
        for (int j = 0; j < STATES; j++) values[j] = first[j * stride];
        return is_tip ? 0.0f : first[STATES * TILE];
    }
};

// A thread takes one pattern and category through its chain's whole plan, so blocks never wait for each other.
// Block: a tile of patterns, categories. Grid: tiles, the chains from `first_chain` on.
extern "C" __global__ void __launch_bounds__(512) follow_plans(
    const int* __restrict__ plans, const int* __restrict__ flips, const double* __restrict__ spectra,
    const float* __restrict__ tables, int plan_rows, int taxa, int partitions, const unsigned char* __restrict__ codes,
    const float* __restrict__ weights, const int* __restrict__ tile_partitions, float* messages,
    double* __restrict__ sums, int copies, int first_chain) {
    extern __shared__ float4 staged[];
    const long long held = blockIdx.y, chain = first_chain + held, patterns = (long long)gridDim.x * TILE;
    const int partition = tile_partitions[blockIdx.x], flip = flips[chain * partitions + partition];
    const int message_count = copies * (taxa - 2);
    // Without spare copies, a node's two messages are one.
    const auto stored = [&](int source) { return (source ^ flip) >> (copies == 1 && source >= 0); };
    const int lane = threadIdx.x, category = threadIdx.y, categories = blockDim.y;
    const int pattern = blockIdx.x * TILE + lane;
    const int* plan = plans + chain * plan_rows * PLAN_COLUMNS;
    const long long table_stride = categories * TABLE_SIZE, message_stride = patterns * categories * (STATES + 1);
    const Sources sources = {
        codes + pattern,
        tables + (held * partitions + partition) * 2 * (2 * taxa - 3) * table_stride + category * TABLE_SIZE,
        messages + held * message_count * message_stride +
            ((long long)blockIdx.x * categories + category) * (STATES + 1) * TILE + lane,
        patterns, table_stride, message_stride};
    float4* own = staged + category * TABLE_SIZE / 4;
    float left[STATES], right[STATES], sent[STATES] = {}, sent_exponent = 0;

    // Steps wait on memory, not arithmetic. So each reads the next one's row ahead, and takes the message that
    // the last one sent from registers. A plan has spare rows after its last step.
    const int steps = plan[STEP_COUNT];
    const int* row = plan + FIRST_STEP * PLAN_COLUMNS;
    int4 next = {row[TARGET], row[TABLE], row[LEFT], row[RIGHT]};
    for (int number = 0, last_target = message_count; number < steps; number++) {
        const int4 step = {stored(next.x), next.y ^ flip, stored(next.z), stored(next.w)};
        row += PLAN_COLUMNS;
        next = {row[TARGET], row[TABLE], row[LEFT], row[RIGHT]};
        const float4* table = (const float4*)(sources.tables + step.y * table_stride);
        float* out = sources.messages + step.x * message_stride;
        float4 fetched[TABLE_LOADS];
#pragma unroll
        for (int n = 0; n < TABLE_LOADS; n++) fetched[n] = table[min(n * TILE + lane, TABLE_SIZE / 4 - 1)];
        const bool continues = step.z == last_target || step.w == last_target;
        float exponent = sources.read(step.z == last_target ? step.w : step.z, right);
        if (!continues) sent_exponent = sources.read(step.w, sent);
        exponent += sent_exponent;
        last_target = step.x;
        __syncwarp();
#pragma unroll
        for (int n = 0; n < TABLE_LOADS; n++)
            if (n * TILE + lane < TABLE_SIZE / 4) own[n * TILE + lane] = fetched[n];
        __syncwarp();
        float peak = 0, factor;
#pragma unroll
        for (int j = 0; j < STATES; j++) join(sent[j], right[j], peak, left[j], peak);
        rescale(peak, exponent, factor, exponent);
        out[STATES * TILE] = sent_exponent = exponent;
#pragma unroll
        for (int i = 0; i < STATES; i++) {
            float total = 0;
#pragma unroll
            for (int j = 0; j < STATES; j += 4) {
                const float4 p = own[(i * CODES + j) / 4];
                total = add_term(p.y, left[j + 1], add_term(p.x, left[j], total));
                total = add_term(p.w, left[j + 3], add_term(p.z, left[j + 2], total));
            }
            out[i * TILE] = sent[i] = total * factor;
        }
    }
    if (!plan[WANTS_ROOT]) return;

    const int* root = plan + ROOT_ROW * PLAN_COLUMNS;
    const double* spectrum = spectra + (chain * partitions + partition) * SPECTRUM_SIZE;
    float third[STATES], value = 0;
    float exponent = sources.read(stored(root[0]), left) + sources.read(stored(root[1]), right) +
                     sources.read(stored(root[2]), third);
#pragma unroll
    for (int j = 0; j < STATES; j++)
        value = add_term(float(spectrum[ROOT_WEIGHTS * CODES + j]), left[j] * right[j] * third[j], value);
    __syncwarp();
    ((float*)own)[lane] = value;
    ((float*)own)[TILE + lane] = exponent;
    __syncthreads();
    if (category) return;

    float total = spectrum[INVARIANT_WEIGHTS * CODES + sources.codes[taxa * patterns]], factor;
    exponent = invariant_exponent(total);
    for (int other = 0; other < categories; other++) {
        const float* theirs = (const float*)staged + other * TABLE_SIZE;
        add_category(total, exponent, theirs[lane], theirs[TILE + lane], total, exponent);
    }
    rescale(total, exponent, factor, exponent);
    double logs = weights[pattern] * scaled_log(double(total * factor), double(exponent));
    double left_out = weights[patterns + pattern] * unscaled(total * factor, exponent);
    for (int distance = TILE / 2; distance; distance /= 2) {
        logs += __shfl_down_sync(~0u, logs, distance);
        left_out += __shfl_down_sync(~0u, left_out, distance);
    }
    if (lane == 0) {
        double* out = sums + (held * gridDim.x + blockIdx.x) * 2;
        out[0] = logs;
        out[1] = left_out;
    }
}
