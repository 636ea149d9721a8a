// Leave-one-out cross-validation by Pareto smoothed importance sampling, in one pass over the
// draws. A work-item has one observation. Its log importance ratios are minus its log likelihoods.
//
// The state of an observation is three sums and a min-heap of the `heap_size` largest log ratios:
// the tail, and at the root the cutoff.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

enum {
    MAX_LOG_LIKELIHOOD,
    LIKELIHOOD_SUM,  // relative to that maximum; NaN after a value that is not finite
    BODY_SUM,        // of the ratios that are not in the heap, relative to its root
    HEAP
};

// Store `value` in the subtree at `index`, in place of that subtree's root.
void sift_down(global double *heap, int size, int index, double value) {
    for (int child = 2 * index + 1; child < size; child = 2 * index + 1) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (!(heap[child] < value)) break;
        heap[index] = heap[child];
        index = child;
    }
    heap[index] = value;
}

// Add exp(term) to the sum exp(*maximum) * *sum.
void add_exponential(double *maximum, double *sum, double term) {
    const double ratio = exp(-fabs(term - *maximum));
    *sum = term > *maximum ? *sum * ratio + 1 : *sum + ratio;
    *maximum = fmax(*maximum, term);
}

// `values` has `row_count` draws, `stride` apart, which follow `previous_count` earlier ones.
kernel void accumulate(global const double *values, long offset, long stride, int row_count,
                       int previous_count, int element_count, global double *states,
                       int heap_size) {
    const long element = get_global_id(0);
    if (element >= element_count) return;
    global double *state = states + element * (HEAP + heap_size), *heap = state + HEAP;
    double maximum = previous_count ? state[MAX_LOG_LIKELIHOOD] : -INFINITY;
    double sum = previous_count ? state[LIKELIHOOD_SUM] : 0;
    double body = previous_count ? state[BODY_SUM] : 0;
    for (int row = 0; row < row_count; row++) {
        const double log_ratio = -values[offset + row * stride + element];
        add_exponential(&maximum, &sum, -log_ratio);
        if (!isfinite(log_ratio)) sum = NAN;
        const int free_count = heap_size - previous_count - row;
        if (free_count > 0) {  // Filling from the last leaf builds the heap bottom-up.
            sift_down(heap, heap_size, free_count - 1, log_ratio);
            continue;
        }
        const double root = heap[0];
        const bool is_inserted = log_ratio > root;
        if (is_inserted) sift_down(heap, heap_size, 0, log_ratio);
        const double ratio = exp(fmin(log_ratio, root) - heap[0]);
        body = is_inserted ? (body + 1) * ratio : body + ratio;
    }
    state[MAX_LOG_LIKELIHOOD] = maximum;
    state[LIKELIHOOD_SUM] = sum;
    state[BODY_SUM] = body;
}

// Return the mean of log1p(-theta * x), for x in descending order.
double compute_shape(global const double *x, int count, double theta) {
    // The logarithm of a product is cheaper, unless it loses the digits of small terms or overflows.
    const double magnitude = fabs(theta * x[0]);
    double sum = 0;
    if (magnitude < 1e-3 || magnitude > 1e18) {
        for (int i = 0; i < count; i++) sum += log1p(-theta * x[i]);
        return sum / count;
    }
    for (int start = 0; start < count; start += 16) {
        double product = 1;
        for (int i = start; i < min(start + 16, count); i++) product *= 1 - theta * x[i];
        sum += log(product);
    }
    return sum / count;
}

double get_first_quartile(global const double *x, int count) { return x[count - (count + 2) / 4]; }

// Return the posterior mean of theta = -shape / scale of a generalized Pareto distribution, by the
// quadrature of Zhang and Stephens (2009).
double estimate_theta(global const double *x, int count) {
    const int node_count = 30 + (int)sqrt((double)count);
    const double quartile = get_first_quartile(x, count);
    double maximum = -INFINITY, total_weight = 0, mean = 0;
    for (int node = 0; node < node_count; node++) {
        const double theta = 1 / x[0] + (1 - sqrt(node_count / (node + 0.5))) / (3 * quartile);
        const double shape = compute_shape(x, count, theta);
        const double log_weight = count * (log(-theta / shape) - shape - 1);
        add_exponential(&maximum, &total_weight, log_weight);
        mean += (theta - mean) * exp(log_weight - maximum) / total_weight;
    }
    return mean;
}

// Write the elpd, the log predictive density and the Pareto k of `element_count` observations from
// `start`. With `excludes_ties`, ratios that equal the cutoff are not in the tail, as in ArviZ 0.x.
kernel void finish(global double *states, int start, int element_count, int heap_size,
                   int draw_count, int excludes_ties, global double *scratch,
                   global double *results) {
    const long index = get_global_id(0), element = start + index;
    if (index >= element_count) return;
    global double *state = states + element * (HEAP + heap_size), *tail = state + HEAP;
    global double *exceedances = scratch + index * heap_size;

    for (int size = heap_size - 1; size > 0; size--) {  // Heapsort gives descending order.
        const double last = tail[size];
        tail[size] = tail[0];
        sift_down(tail, size, 0, last);
    }
    const double max_log_ratio = tail[0];
    for (int i = 0; i < heap_size; i++) tail[i] -= max_log_ratio;
    int count = heap_size - 1;
    double cutoff = tail[count], weight_sum = (state[BODY_SUM] + 1) * exp(cutoff);
    if (excludes_ties) {
        cutoff = fmax(cutoff, log(DBL_MIN));
        while (count > 0 && tail[count - 1] <= cutoff) weight_sum += exp(tail[--count]);
    }
    for (int i = 0; i < count; i++) exceedances[i] = -exp(tail[i]) * expm1(cutoff - tail[i]);

    double pareto_k = excludes_ties ? INFINITY : NAN, scale = NAN;
    if (count >= 5 && (excludes_ties || (-tail[count - 1] >= DBL_EPSILON &&
                       get_first_quartile(exceedances, count) > exceedances[count - 1]))) {
        const double theta = estimate_theta(exceedances, count);
        const double shape = compute_shape(exceedances, count, theta);
        scale = -shape / theta;
        pareto_k = (count * shape + 5) / (count + 10);  // a prior of 10 observations at 0.5
        if (isnan(pareto_k)) pareto_k = INFINITY;
    }

    // A weight times its likelihood is exp(-max_log_ratio), times the factor of its smoothing.
    double max_log_factor = 0, factor_sum = draw_count - count;
    for (int i = 0; i < count; i++) {
        double log_weight = tail[i];
        if (isfinite(pareto_k)) {
            const double exponent = -log((i + 0.5) / count);
            const double quantile = pareto_k == 0 ? exponent : expm1(pareto_k * exponent) / pareto_k;
            log_weight = fmin(log(exp(cutoff) + scale * quantile), 0.0);
        }
        weight_sum += exp(log_weight);
        add_exponential(&max_log_factor, &factor_sum, log_weight - tail[i]);
    }
    results[3 * element] = max_log_factor + log(factor_sum) - log(weight_sum) - max_log_ratio;
    results[3 * element + 1] = state[MAX_LOG_LIKELIHOOD] + log(state[LIKELIHOOD_SUM] / draw_count);
    results[3 * element + 2] = pareto_k;
}
