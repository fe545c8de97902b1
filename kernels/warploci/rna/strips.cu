// Filling the matrices. A block takes a strip of WIDTH columns from its last row to its first, a thread each.
// A row needs only later rows and the strips to its left, so the strips of a long sequence form a wavefront.

constexpr int HALO = 32, LINE = HALO + WIDTH, WARPS = WIDTH / 32, KINDS = 3;
// As on the CPU, the first lines have the recent rows in turn. Each begins with the last strip's end.
constexpr int HELIX = KINDS * LOOP_STRIDE, SEVERAL = HELIX + 1, LINES = SEVERAL + 1, HANDED = KINDS + 2;
constexpr int ROWS_A_SIGNAL = 4, READS_AT_ONCE = 16;
struct Candidate { long long rest; int column, energy; };

// A strip has 6 numbers: its sequence's first place, length, span and first cell, its first column, and where
// it hands on its last columns. `done` has a ticket counter, then how many rows each strip has finished.
extern "C" __global__ void __launch_bounds__(WIDTH, 3) fill(
        const int* __restrict__ tables, const int* __restrict__ all_sizes, const int* __restrict__ hairpins, bool allows_lonely,
        const int* __restrict__ places, long long place_count, const long long* __restrict__ strips,
        int* done, int* handed, int* counts, int* candidates, int* exterior, int* branches) {
    extern __shared__ int lines[];
    __shared__ __align__(16) int sizes[LOOP_STRIDE * LOOP_STRIDE];
    __shared__ Candidate staged[WIDTH];
    __shared__ int ticket, found_by[WARPS], found_before;
    const int t = threadIdx.x, lane = t % 32, warp = t / 32;
    if (t == 0) ticket = atomicAdd(done, 1);  // so that a strip waits only for one that has started
    for (int k = t; k < LINES * LINE; k += WIDTH) lines[k] = NONE;
    for (int k = t; k < LOOP_STRIDE * LOOP_STRIDE; k += WIDTH) sizes[k] = all_sizes[k];
    __syncthreads();
    const long long* strip = strips + 6 * ticket;
    const int length = strip[1], span = strip[2], first_column = strip[4], j = first_column + t, column = HALO + t;
    const int top = min(first_column + WIDTH, length) - 1, bottom = max(first_column - span + 1, 0);
    const bool hands_on = top < length - 1;
    const int *bases = places + BASE * place_count + strip[0], *rooms = places + ROOM * place_count + strip[0];
    const int* opens = places + OPENS * place_count + strip[0];
    const int place = min(j, length - 1), closes = places[CLOSES * place_count + strip[0] + place];
    const int room = rooms[place], room_after = rooms[place + 1];
    int right[RIGHT_BASES], one = NONE, several = NONE, seen = 0;
    #pragma unroll
    for (int k = 0; k < RIGHT_BASES; k++) right[k] = bases[place + 1 - k];
    counts += strip[0], exterior += strip[3], branches += strip[3];
    int2* listed = (int2*)candidates + strip[3];

    for (int i = top; i >= bottom; i--) {
        const long long start = row_start((long long)(length - i), (long long)span);
        const int distance = j - i, rows_of_last = first_column - i;
        const bool is_inside = distance >= 0 && distance < span && j < length, must_pair = !rooms[i + 1];
        int own[HANDED] = {NONE, NONE, NONE, NONE}, as_branch = NONE, outside = NONE;
        if (is_inside) {
            int left[LEFT_BASES], rows[KINDS * LOOP_STRIDE];
            #pragma unroll
            for (int k = 0; k < LEFT_BASES; k++) left[k] = bases[i - 1 + k];
            #pragma unroll
            for (int k = 0; k < KINDS * LOOP_STRIDE; k++) rows[k] = (k - k % LOOP_STRIDE + (i + 1 + k % LOOP_STRIDE & LOOP_STRIDE - 1)) * LINE;
            pair_cell(tables, sizes, lines + column, rows, 0, left, right, distance, hairpins[distance], room, closes == opens[i],
                allows_lonely, lines[HELIX * LINE + column - 1], lines[SEVERAL * LINE + column - 1], distance,
                own[0], own[1], own[2], own[3], as_branch, outside);
            exterior[start + distance + 1] = outside;
        }
        if (must_pair) one = several = NONE;
        const bool is_listed = is_candidate(as_branch, vmin(one, several));
        const unsigned in_warp = __ballot_sync(~0u, is_listed);
        if (lane == 0) found_by[warp] = __popc(in_warp);
        if (t == 0) {
            while (seen < rows_of_last) seen = ((volatile int*)done)[ticket];
            if (rows_of_last > 0) __threadfence();
            found_before = rows_of_last > 0 ? __ldcg(counts + i) : 0;
        }
        __syncthreads();

        if (must_pair) {  // no loop may pass over i
            for (int k = t; k < HELIX * LINE; k += WIDTH) lines[k] = NONE;
            __syncthreads();
        }
        const auto line_of = [&](int kind) { return lines + (kind < KINDS ? kind * LOOP_STRIDE + i % LOOP_STRIDE : HELIX + kind - KINDS) * LINE; };
        int from_last[HANDED], count = found_before, slot = count + __popc(in_warp & (1u << lane) - 1);
        #pragma unroll
        for (int kind = 0; kind < HANDED; kind++)
            from_last[kind] = t < HALO && rows_of_last > 0 ? __ldcg(handed + ((strip[-1] + rows_of_last - 1) * HANDED + kind) * HALO + t) : NONE;
        for (int other = 0; other < WARPS; other++) count += found_by[other], slot += other < warp ? found_by[other] : 0;
        if (is_listed) __stcg(listed + start + slot, make_int2(j, as_branch));
        for (int first = 0; first < count; first += WIDTH) {
            __syncthreads();
            const int2 entry = first + t < count ? __ldcg(listed + start + first + t) : make_int2(length, NONE);
            staged[t] = {row_start((long long)(length - entry.x - 1), (long long)span) - entry.x, entry.x, entry.y};
            __syncthreads();
            // Whole groups, so that their reads are under way together.
            for (int group = 0; group < min(count - first, WIDTH) && is_inside; group += READS_AT_ONCE)
            #pragma unroll
            for (int k = 0; k < READS_AT_ONCE; k++) {
                const Candidate each = staged[group + k];
                const int rest = j > each.column ? branches[each.rest + j] : NONE;
                add_branch(one, several, each.energy, rest, unsigned(j - each.column) <= room_after, one, several);
            }
        }
        if (is_inside) branches[start + distance + 1] = vmin(one, several);
        own[HANDED - 1] = several;
        #pragma unroll
        for (int kind = 0; kind < HANDED; kind++) {
            line_of(kind)[column] = own[kind];
            if (t < HALO) line_of(kind)[t] = from_last[kind];
            if (hands_on && t >= WIDTH - HALO) handed[((strip[5] + top - i) * HANDED + kind) * HALO + lane] = own[kind];
        }
        if (t == 0) counts[i] = count;
        const bool signals = hands_on && (i % ROWS_A_SIGNAL == 0 || i == bottom);
        if (signals) __threadfence();
        __syncthreads();
        if (signals && t == 0) ((volatile int*)done)[ticket + 1] = top - i + 1;
    }
}
