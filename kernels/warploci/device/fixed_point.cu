// A thread for each element of `out`.
extern "C" __global__ void join_digits(const int* sums, long long rows, int columns, int stride, int digits,
                                       double base, const double* step, const double* lowest, double* out) {
    const long long at = blockIdx.x * 256ll + threadIdx.x;
    if (at >= rows * columns) return;
    const int column = at % columns;
    const int* row = sums + at / columns * stride;
    double total = 0;
    for (int digit = 0; digit < digits; digit++) total = add_digit(total, base, (double)row[digit * columns + column]);
    out[at] = rescaled(total, step[column], lowest[column], (double)row[digits * columns]);
}
