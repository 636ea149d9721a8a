// Stan's one-dimensional integrals. The integrand and its derivatives by the callback's parameters
// are integrated as one vector, and each element must meet the tolerance, as in Stan.

real integrate_1d(function f, real a, real b) {
  return integrate_1d(f, a, b, sqrt(machine_precision()));
}

real integrate_1d(function f, real a, real b, real rtol) {
  return compute_integral(f, a, b, rtol, 0.0, 15, 0);
}

real integrate_1d_double_exponential(function f, real a, real b) {
  return integrate_1d(f, a, b);
}

real integrate_1d_double_exponential_tol(function f, real a, real b, real rtol, real atol,
                                         int max_refinements) {
  check_nonnegative("max_refinements", max_refinements);
  check_nonnegative("absolute_tolerance", atol);
  return compute_integral(f, a, b, rtol, atol, min(max_refinements, 18), 0);
}

real integrate_1d_gauss_kronrod(function f, real a, real b) {
  return integrate_1d_gauss_kronrod_tol(f, a, b, sqrt(machine_precision()), 0.0, 15);
}

real integrate_1d_gauss_kronrod_tol(function f, real a, real b, real rtol, real atol,
                                    int max_depth) {
  check_nonnegative("max_depth", max_depth);
  check_nonnegative("absolute_tolerance", atol);
  return compute_integral(f, a, b, rtol, atol, min(max_depth, 30), 1);
}

real compute_integral(function f, real a, real b, real rtol, real atol, int max_level,
                      int is_gauss_kronrod) {
  require(a <= b, "lower limit", a, ", but must be less than or equal to ", b);
  require(a < b || !is_inf(a), "Integration endpoints are both ", a);
  vector[size(get_parameters(f))] theta = get_parameters(f);
  int P = size(theta);
  vector[1 + P] integrals = without_derivative(
    is_gauss_kronrod ? integrate_by_bisection(f, P, a, b, rtol, atol, max_level)
                     : integrate_each_side(f, P, a, b, rtol, atol, max_level));
  real linear = 0;
  for (p in 1:P) {
    linear += integrals[1 + p] * theta[p];
  }
  if (has_derivative(a)) {
    linear -= without_derivative(a < b && !is_inf(a) ? evaluate_callback(f, a, 0.0) : 0) * a;
  }
  if (has_derivative(b)) {
    linear += without_derivative(a < b && !is_inf(b) ? evaluate_callback(f, b, 0.0) : 0) * b;
  }
  return with_derivative(integrals[1], linear);
}

// The integrand, then its derivatives by P parameters. Where it underflows, they count as 0.
vector evaluate_integrands(function f, int P, real x, real complement) {
  vector[1 + P] values;
  real value = evaluate_callback(f, x, complement);
  values[1] = value;
  for (p in 1:P) {
    real partial = differentiate_callback(f, x, complement, 0.0, p);
    values[1 + p] = value == 0 && is_nan(partial) ? 0 : partial;
  }
  return values;
}

// The index of the first error that exceeds its tolerance, or 0. A derivative that is not finite
// is ignored: it reaches the gradient, and leaves the value valid.
int find_excess_error(vector errors, vector norms, real rtol, real atol) {
  int first = 0;
  for (k in 1:size(errors)) {
    first = first == 0 && errors[k] > fmax(rtol * norms[k], atol) ? k : first;
  }
  return is_finite(errors[1]) ? first : 1;
}

void require_integral_accuracy(vector errors, vector norms, real rtol, real atol) {
  int first = find_excess_error(errors, norms, rtol, atol);
  require(first == 0, "error estimate of integral ", errors[max(first, 1)],
          " exceeds the given relative tolerance times norm of integral");
}

// Stan splits an interval at 0, unless both of its ends are infinite.
vector integrate_each_side(function f, int P, real a, real b, real rtol, real atol,
                           int max_level) {
  int is_split = a < 0 && b > 0 && !(is_inf(a) && is_inf(b));
  vector[1 + P] total = zeros_vector(1 + P);
  for (side in 1:((a < b) + is_split)) {
    total += integrate_double_exponential(f, P, side == 2 ? 0 : a, is_split && side == 1 ? 0 : b,
                                          !is_inf(a) && !is_inf(b), rtol, atol, max_level);
  }
  return total;
}

// The abscissa, its signed distance to the nearer end, and the weight at `t`, for the tanh-sinh,
// exp-sinh or sinh-sinh substitution. An infinite end of a half-line is at positive `t`.
tuple(real, real, real) substitute_double_exponential(real a, real b, real t) {
  real growth = exp(t);
  real u = 0.25 * pi() * (growth - inv(growth));
  real slope = 0.25 * pi() * (growth + inv(growth));
  if (is_inf(a) && is_inf(b)) {
    return (sinh(u), 0.0, slope * cosh(u));
  }
  if (is_inf(a) || is_inf(b)) {
    return (is_inf(b) ? a + exp(u) : b - exp(u), 0.0, slope * exp(u));
  }
  real decay = exp(-2 * fabs(u));
  real gap = (b - a) * decay / (1 + decay);
  return (t < 0 ? a + gap : b - gap, t < 0 ? -gap : gap, 2 * slope * gap / (1 + decay));
}

// The trapezoidal rule in `t`, whose spacing is halved at each level.
vector integrate_double_exponential(function f, int P, real a, real b, int has_complement,
                                    real rtol, real atol, int max_level) {
  vector[1 + P] sums = zeros_vector(1 + P);
  vector[1 + P] norms = zeros_vector(1 + P);
  vector[1 + P] errors = zeros_vector(1 + P);
  array[2] int extents = {6, 6};  // of `t`, in the negative and the positive direction
  real spacing = 2;
  for (level in 0:max(max_level, 4)) {
    spacing *= 0.5;
    vector[1 + P] previous = sums;
    sums *= 0.5;
    norms *= 0.5;
    for (side in 1:2) {
      int is_unbounded = side == 1 ? is_inf(a) && is_inf(b) : is_inf(a) || is_inf(b);
      int node_count = level == 0 ? 5 + side : raw_to_int(0.5 * extents[side] / spacing);
      int extent = extents[side];
      for (k in 1:node_count) {
        real distance = level == 0 ? k + 1 - side : (2 * k - 1) * spacing;
        if (distance <= extent) {
          tuple(real, real, real) node = substitute_double_exponential(a, b,
                                                                       (2 * side - 3) * distance);
          vector[1 + P] terms = spacing * node.3
            * evaluate_integrands(f, P, node.1, has_complement ? node.2 : not_a_number());
          int is_negligible = level == 0 && is_unbounded && distance >= 2 && norms[1] > 0;
          for (p in 1:(1 + P)) {
            // Far out, the abscissa rounds to a singular end, or the integrand overflows.
            real term = is_finite(terms[p]) || distance < 3 ? terms[p] : 0;
            sums[p] += term;
            norms[p] += fabs(term);
            is_negligible = is_negligible && fabs(term) <= 1e-17 * norms[p];
          }
          // Like Stan, stop before the far tail, where the integrand may reject its argument.
          extent = is_negligible ? raw_to_int(distance) : extent;
        }
      }
      extents[side] = extent;
    }
    errors = abs(sums - previous);
    if (!is_finite(sums[1]) || (level >= 4 && find_excess_error(errors, norms, rtol, atol) == 0)) {
      break;
    }
  }
  require_integral_accuracy(errors, norms, rtol, atol);
  return sums;
}

// The abscissa and its derivative at `t`, which runs from -1 to 1.
tuple(real, real) substitute_rational(real a, real b, real t) {
  if (is_inf(a) && is_inf(b)) {
    return (t / (1 - t * t), (1 + t * t) / square(1 - t * t));
  }
  if (is_inf(a) || is_inf(b)) {
    real gap = (1 - t) / (1 + t);
    return (is_inf(b) ? a + gap : b - gap, 2 / square(1 + t));
  }
  return (a + 0.5 * (b - a) * (1 + t), 0.5 * (b - a));
}

// The 21-point Kronrod rule, whose error is estimated by its 10-point Gauss rule. Intervals are
// bisected depth first; an interval is identified by its depth and its index at that depth.
vector integrate_by_bisection(function f, int P, real a, real b, real rtol, real atol,
                              int max_depth) {
  row_vector[11] nodes = [
    0.9956571630258081, 0.9739065285171717, 0.9301574913557082, 0.8650633666889845,
    0.7808177265864169, 0.6794095682990244, 0.5627571346686047, 0.4333953941292472,
    0.2943928627014602, 0.14887433898163122, 0];
  row_vector[11] kronrod_weights = [
    0.011694638867371874, 0.032558162307964725, 0.054755896574351995, 0.07503967481091996,
    0.0931254545836976, 0.10938715880229764, 0.12349197626206584, 0.13470921731147334,
    0.14277593857706009, 0.14773910490133849, 0.1494455540029169];
  row_vector[11] gauss_weights = [
    0, 0.06667134430868814, 0, 0.1494513491505806, 0, 0.21908636251598204,
    0, 0.26926671930999635, 0, 0.29552422471475287, 0];
  vector[1 + P] total = zeros_vector(1 + P);
  vector[1 + P] total_errors = zeros_vector(1 + P);
  vector[1 + P] total_norms = zeros_vector(1 + P);
  vector[1 + P] first_norms = zeros_vector(1 + P);
  int depth = a < b ? 0 : -1;
  int index = 0;
  for (visit in 1:200000) {
    if (depth < 0) {
      break;
    }
    real half_width = ldexp(1.0, -depth);
    vector[1 + P] sums = zeros_vector(1 + P);
    vector[1 + P] differences = zeros_vector(1 + P);
    vector[1 + P] norms = zeros_vector(1 + P);
    for (k in 1:21) {
      int j = min(k, 22 - k);
      real t = (2.0 * index + 1 + (k < 11 ? -nodes[j] : nodes[j])) * half_width - 1;
      tuple(real, real) node = substitute_rational(a, b, t);
      vector[1 + P] terms = half_width * node.2 * evaluate_integrands(f, P, node.1, not_a_number());
      sums += kronrod_weights[j] * terms;
      differences += (kronrod_weights[j] - gauss_weights[j]) * terms;
      norms += kronrod_weights[j] * abs(terms);
    }
    if (visit == 1) {
      first_norms = norms;
    }
    vector[1 + P] errors = abs(differences);
    if (depth < max_depth && is_finite(sums[1])
        && find_excess_error(errors, norms + half_width * first_norms, 0.25 * rtol,
                             half_width * atol)) {
      depth += 1;
      index *= 2;
    } else {
      total += sums;
      total_errors += errors;
      total_norms += norms;
      // The next interval follows the deepest ancestor that is a left half.
      index += 1;
      for (ancestor in 1:30) {
        if (index % 2 == 0 && depth > 0) {
          index = index %/% 2;
          depth -= 1;
        }
      }
      depth = depth == 0 ? -1 : depth;
    }
  }
  require(depth < 0, "the integral did not converge in 200000 intervals");
  require_integral_accuracy(total_errors, total_norms, rtol, atol);
  return total;
}
