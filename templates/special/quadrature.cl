// The k-th of the 20 positive nodes of the 40-point Gauss-Legendre rule, and its weight.
double2 stan_gauss_rule(int k) {
  const double nodes[20] = {
      0.03877241750605082, 0.11608407067525521, 0.1926975807013711, 0.2681521850072537,
      0.3419940908257585, 0.413779204371605, 0.4830758016861787, 0.5494671250951282,
      0.6125538896679802, 0.6719566846141796, 0.7273182551899271, 0.7783056514265194,
      0.8246122308333117, 0.8659595032122595, 0.9020988069688743, 0.9328128082786765,
      0.9579168192137917, 0.9772599499837743, 0.990726238699457, 0.9982377097105593,
  };
  const double weights[20] = {
      0.0775059479784248, 0.07703981816424797, 0.07611036190062624, 0.07472316905796826,
      0.07288658239580406, 0.07061164739128678, 0.0679120458152339, 0.06480401345660104,
      0.06130624249292894, 0.05743976909939155, 0.05322784698393682, 0.04869580763507223,
      0.04387090818567327, 0.038782167974472016, 0.033460195282547844, 0.0279370069800234,
      0.02224584919416696, 0.01642105838190789, 0.010498284531152813, 0.004521277098533191,
  };
  return (double2)(nodes[k], weights[k]);
}

// Owen's T for nonnegative h and a of at most 1. The integrand is even, and negligible past 9 / h.
double stan_owens_t_narrow(double h, double a) {
  double limit = fmin(a, 9.0 / h), sum = 0.0;
  for (int k = 0; k < 20; k++) {
    double2 rule = stan_gauss_rule(k);
    double x = limit * rule.x;
    sum += rule.y * exp(-0.5 * (h * x) * (h * x)) / (1.0 + x * x);
  }
  return h > 40.0 ? 0.0 : limit * sum * exp(-0.5 * h * h) / (2.0 * M_PI);
}

double stan_owens_t(double h, double a) {
  if (isnan(h) || isnan(a)) return NAN;
  if (h == 0.0) return atan(a) / (2.0 * M_PI);
  double height = fabs(h), slope = fabs(a);
  if (slope <= 1.0) return copysign(stan_owens_t_narrow(height, slope), a);
  double p = 0.5 * erfc(M_SQRT1_2 * height), q = 0.5 * erfc(M_SQRT1_2 * height * slope);
  return copysign(0.5 * (p + q) - p * q - stan_owens_t_narrow(height * slope, 1.0 / slope), a);
}

// log(2 T(h, inf) - 2 T(h, a)) for nonnegative h and a, by integrating from a so that nothing
// cancels. The trapezoid rule runs over t, with x = a + scale exp(t - exp(-t)).
double stan_log_owens_t_beyond(double h, double a) {
  double base = hypot(1.0, a), scale = 1.0 / (1.0 / base + h * (1.0 + h * a)), sum = 0.0;
  for (int k = -32; k < 330; k++) {
    double t = 0.125 * k, decay = exp(-t), growth = exp(t - decay), u = scale * growth;
    double increment = u / base * ((2.0 * a + u) / base);
    double term = exp(-(h * u) * h * (a + 0.5 * u)) / (1.0 + increment) * growth * (1.0 + decay);
    sum += term;
    if (k > 0 && !(term > 1e-17 * sum)) break;
  }
  return log(0.125 / M_PI * sum * scale) - 2.0 * log(base) - 0.5 * (h * base) * (h * base);
}

// The log cdf of the standard skew normal distribution.
double stan_log_skew_Phi(double z, double alpha) {
  if (isinf(z)) return fmin(z, 0.0);
  double h = fabs(z), tail = stan_log_owens_t_beyond(h, fabs(alpha));
  if ((z > 0.0) == (alpha > 0.0)) {
    double log_two_tails = M_LN2 + stan_log_Phi(-h);
    tail = log_two_tails + log1p(-exp(fmin(tail - log_two_tails, -M_LN2)));
  }
  return z > 0.0 ? stan_log1m_exp(tail) : tail;
}

// The log of the integral of exp(kappa (cos t - 1)) from `low` to `high`, which are at most one
// period apart, and its derivative by kappa. Each monotone segment is integrated from its peak.
double2 stan_dual_von_mises_arc(double low, double high, double kappa) {
  double first = floor(low / M_PI), log_scale = -INFINITY;
  double2 sum = (double2)(0.0, 0.0);
  for (int segment = 0; segment < 4; segment++) {
    double half_period = first + segment, peak = 2.0 * M_PI * ceil(0.5 * half_period);
    double from = fmax(low, half_period * M_PI), to = fmin(high, (half_period + 1.0) * M_PI);
    if (!(from < to)) continue;
    double start = fmin(fabs(from - peak), fabs(to - peak)), start_sine = sin(0.5 * start);
    double end = 2.0 * asin(sqrt(fmin(start_sine * start_sine + 20.0 / kappa, 1.0)));
    double radius = 0.5 * (end < M_PI ? fmin(to - from, end - start) : to - from);
    double next_log_scale = fmax(log_scale, -2.0 * kappa * start_sine * start_sine);
    sum *= exp(log_scale - next_log_scale);
    log_scale = next_log_scale;
    for (int k = 0; k < 40; k++) {
      double2 rule = stan_gauss_rule(k / 2);
      double sine = sin(0.5 * (start + radius * (k % 2 ? 1.0 + rule.x : 1.0 - rule.x)));
      double exponent = -2.0 * sine * sine;
      sum += radius * rule.y * exp(kappa * exponent - log_scale) * (double2)(1.0, exponent);
    }
  }
  return (double2)(log_scale + log(sum.x), sum.y / sum.x);
}

double stan_log_von_mises_arc(double low, double high, double kappa) {
  return stan_dual_von_mises_arc(low, high, kappa).x;
}

double stan_log_von_mises_arc_slope(double low, double high, double kappa) {
  return stan_dual_von_mises_arc(low, high, kappa).y;
}
