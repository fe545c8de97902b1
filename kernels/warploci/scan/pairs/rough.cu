// A warp for each pair. `index` names its three rows of `rotated`, whose last used column sums the row.
extern "C" __global__ void rough_grams(const int* rotated, int stride, const long long* index, int pairs, const float* means,
                                       const float* weights, int width, float* grams) {
    const int pair = blockIdx.x * 8 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (pair >= pairs) return;
    const int *a = rotated + index[pair] * stride, *b = rotated + index[pairs + pair] * stride;
    const int* x = rotated + index[2 * pairs + pair] * stride;
    const float totals[3] = {(float)a[width], (float)b[width], (float)x[width]};
    float sums[6] = {}, terms[6];
    #pragma unroll 4
    for (int at = lane; at < width; at += 32) {
        gram_terms((float)a[at], (float)b[at], (float)x[at], totals, means[at], weights[at], terms[0], terms[1], terms[2], terms[3],
                   terms[4], terms[5]);
        for (int n = 0; n < 6; n++) sums[n] += terms[n];
    }
    #pragma unroll
    for (int n = 0; n < 6; n++) {
        for (int step = 16; step; step /= 2) sums[n] += __shfl_xor_sync(~0u, sums[n], step);
        if (lane == 0) grams[n * pairs + pair] = sums[n];
    }
}
