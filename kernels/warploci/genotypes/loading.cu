// A thread packs the same 16 samples of several markers, whose stored rows begin at `starts`.
extern "C" __global__ void gather_calls(const unsigned char* stored, const long long* starts, int markers, int each,
                                        const int* columns, int samples, int words, unsigned* out) {
    const int word = blockIdx.y * 128 + threadIdx.x, first = blockIdx.x * each;
    if (word >= words) return;
    int own[16];
    unsigned padding = 0;
    #pragma unroll
    for (int n = 0; n < 16; n++) {
        own[n] = columns[min(16 * word + n, samples - 1)];
        if (16 * word + n >= samples) padding |= 3u << 2 * n;
    }
    for (long long marker = first; marker < min(first + each, markers); marker++) {
        const unsigned char* row = stored + starts[marker];
        unsigned codes = padding;
        #pragma unroll
        for (int n = 0; n < 16; n++) codes |= (row[own[n] >> 2] >> 2 * (own[n] & 3) & 3u) << 2 * n;
        out[marker * words + word] = codes;
    }
}
