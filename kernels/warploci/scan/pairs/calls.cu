// A warp for each pair.
extern "C" __global__ void count_cells(const unsigned* packed, const long long* index, int pairs, const unsigned* mask,
                                       int words, long long* tables) {
    const int pair = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (pair >= pairs) return;
    const unsigned *first = packed + index[pair] * words, *second = packed + index[pairs + pair] * words;
    unsigned total[9] = {}, a[3], b[3];
    for (int at = lane; at < words; at += 32) {
        call_masks(first[at], 0x55555555u, a[0], a[1], a[2]);
        call_masks(second[at], 0x55555555u, b[0], b[1], b[2]);
        a[0] = ~(a[0] | a[1] | a[2]), b[0] = ~(b[0] | b[1] | b[2]);
        #pragma unroll
        for (int n = 0; n < 9; n++) total[n] += popcount(mask[at] & a[n / 3] & b[n % 3]);
    }
    #pragma unroll
    for (int n = 0; n < 9; n++) {
        for (int step = 16; step; step /= 2) total[n] += __shfl_xor_sync(~0u, total[n], step);
        if (lane == 0) tables[9ll * pair + n] = total[n];
    }
}
