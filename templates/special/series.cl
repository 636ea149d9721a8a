// Terms 0 to `last` (which may be infinite) of the series 3F2(a, b, c; d, e; z). The result holds
// the sum, its derivative by the argument numbered `which`, and the log of their common scale.
double4 stan_series_parts(double a, double b, double c, double d, double e, double z, double last,
                          double which) {
  double2 term = (double2)(1.0, 0.0), sum = term;
  double shift = 0.0;
  long limit = last < 2147483648.0 ? (long)last : 2000000;
  for (long k = 0; k < limit; k++) {
    double2 numerator = stan_dual_times((double2)(a + k, which == 0.0),
                                        (double2)(b + k, which == 1.0));
    numerator = stan_dual_times(numerator, (double2)(c + k, which == 2.0));
    numerator = stan_dual_times(numerator, (double2)(z, which == 5.0));
    if (numerator.x == 0.0 && numerator.y == 0.0) return (double4)(sum, shift, 0.0);
    double2 denominator =
        stan_dual_times((double2)(d + k, which == 3.0), (double2)(e + k, which == 4.0));
    double2 ratio = stan_dual_times(numerator, stan_dual_inverse((k + 1.0) * denominator));
    term = stan_dual_times(term, ratio);
    sum += term;
    if (fabs(sum.x) > 0x1p500) {
      term *= 0x1p-500;
      sum *= 0x1p-500;
      shift += 500.0 * M_LN2;
    }
    // Terms can grow again until the lower parameters turn positive.
    int is_decreasing = isinf(last) && k + fmin(d, e) > 0.0 && fabs(ratio.x) < 1.0;
    if (isnan(sum.x) || (is_decreasing && stan_dual_negligible(term, sum))) {
      return (double4)(sum, shift, 0.0);
    }
  }
  return last < 2147483648.0 ? (double4)(sum, shift, 0.0) : (double4)(NAN);
}

double stan_sum_series(double a, double b, double c, double d, double e, double z, double last) {
  double4 series = stan_series_parts(a, b, c, d, e, z, last, -1.0);
  return series.x * exp(series.z);
}

double stan_sum_series_slope(double a, double b, double c, double d, double e, double z,
                             double last, double which) {
  double4 series = stan_series_parts(a, b, c, d, e, z, last, which);
  return series.y * exp(series.z);
}

double stan_sum_log_series(double a, double b, double c, double d, double e, double z,
                           double last) {
  double4 series = stan_series_parts(a, b, c, d, e, z, last, -1.0);
  return log(series.x) + series.z;
}

double stan_sum_log_series_slope(double a, double b, double c, double d, double e, double z,
                                 double last, double which) {
  double4 series = stan_series_parts(a, b, c, d, e, z, last, which);
  return series.y / series.x;
}
