// The running mean and sum of squared deviations of each element (Welford's algorithm).
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

// `values` has `row_count` draws, `stride` apart, which follow `previous_count` earlier ones.
kernel void accumulate(global const double *values, long offset, long stride, int row_count,
                       int previous_count, int element_count, global double *state) {
    const long element = get_global_id(0);
    if (element >= element_count) return;
    double mean = previous_count ? state[2 * element] : 0;
    double squares = previous_count ? state[2 * element + 1] : 0;
    for (int row = 0; row < row_count; row++) {
        const double value = values[offset + row * stride + element], deviation = value - mean;
        mean += deviation / (previous_count + row + 1);
        squares += deviation * (value - mean);
    }
    state[2 * element] = mean;
    state[2 * element + 1] = squares;
}
