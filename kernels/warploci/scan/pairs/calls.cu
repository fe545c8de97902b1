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

// A block for each row. `values` has 16 bytes for each, and `out` a byte for each sample.
extern "C" __global__ void decode_pairs(const unsigned* packed, int words, const long long* index, const unsigned char* values,
                                        unsigned* out) {
    const long long row = blockIdx.x;
    const unsigned *first = packed + index[row] * words, *second = packed + index[gridDim.x + row] * words;
    unsigned own[16], four[4];
    #pragma unroll
    for (int n = 0; n < 16; n++) own[n] = values[16 * row + n];
    for (int at = threadIdx.x; at < words; at += blockDim.x) {
        const unsigned a = first[at], b = second[at];
        #pragma unroll
        for (int n = 0; n < 4; n++) four[n] = decode_two(a >> 8 * n & 255, b >> 8 * n & 255, own, 0x01010101u);
        reinterpret_cast<uint4*>(out)[row * words + at] = make_uint4(four[0], four[1], four[2], four[3]);
    }
}
