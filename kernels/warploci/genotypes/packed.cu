// A warp for each marker.
extern "C" __global__ void count_calls(const unsigned* packed, int markers, int words, int* counts) {
    const int marker = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (marker >= markers) return;
    unsigned total[3] = {}, mask[3];
    for (int at = lane; at < words; at += 32) {
        call_masks(packed[(long long)marker * words + at], 0x55555555u, mask[0], mask[1], mask[2]);
        for (int kind = 0; kind < 3; kind++) total[kind] += popcount(mask[kind]);
    }
    for (int kind = 0; kind < 3; kind++) {
        for (int step = 16; step; step /= 2) total[kind] += __shfl_xor_sync(~0u, total[kind], step);
        if (lane == 0) counts[3 * marker + kind] = total[kind];
    }
}

// A thread for each 16 samples.
extern "C" __global__ void decode(const unsigned* packed, long long words, unsigned if_missing, unsigned if_one,
                                  unsigned if_two, unsigned* out) {
    const long long at = blockIdx.x * 256ll + threadIdx.x;
    if (at >= words) return;
    const unsigned word = packed[at];
    unsigned four[4];
    for (int n = 0; n < 4; n++) four[n] = decode_byte(word >> 8 * n & 255, if_missing, if_one, if_two, 0x01010101u);
    reinterpret_cast<uint4*>(out)[at] = make_uint4(four[0], four[1], four[2], four[3]);
}
