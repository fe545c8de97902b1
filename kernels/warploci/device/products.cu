// Transposes bytes in tiles of 128 x 128, as words of four. A block is 32 x 8 threads.
extern "C" __global__ void transpose_bytes(const unsigned* matrix, long long row_words, long long column_words,
                                           unsigned* out) {
    __shared__ unsigned tile[128][33];
    const int x = threadIdx.x;
    for (int y = threadIdx.y; y < 32; y += 8) {
        unsigned rows[4];
        for (int n = 0; n < 4; n++) rows[n] = matrix[(blockIdx.y * 128 + 4 * y + n) * row_words + blockIdx.x * 32 + x];
        for (int n = 0; n < 4; n++) {
            const unsigned pick = 0x40 + 0x11 * n;  // byte n of each of two words
            tile[32 * n + x][y] = __byte_perm(__byte_perm(rows[0], rows[1], pick), __byte_perm(rows[2], rows[3], pick), 0x5410);
        }
    }
    __syncthreads();
    for (int y = threadIdx.y; y < 128; y += 8)
        out[(blockIdx.x * 128ll + y) * column_words + blockIdx.y * 32 + x] = tile[y % 4 * 32 + y / 4][x];
}
