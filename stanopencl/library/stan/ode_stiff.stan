// The implicit Runge-Kutta method Radau IIA, of order 5 (Hairer and Wanner, Solving Ordinary
// Differential Equations II, section IV.8). It needs only first derivatives of the callback.
//
// The unknowns of a step are Z, whose rows are the changes of the state at the three nodes. They
// solve D * Z / h = F(Z), where D is the inverse of the method's coefficient matrix.

vector get_radau_nodes() {
  return [0.15505102572168219, 0.64494897427831781, 1]';
}

matrix get_radau_differentiation_matrix() {
  return [[3.2247448713915890, 1.1678400846904055, -0.25319726474218083],
          [-3.5678400846904055, 0.77525512860841095, 1.0531972647421808],
          [5.5319726474218083, -7.5319726474218083, 5]];
}

// `start` has M rows of sensitivities by the initial state; see ode.stan.
array[] matrix integrate_stiff(function f, matrix start, int M, real t0, array[] real ts,
                               real rtol, real atol, int step_limit, string detail) {
  int R = rows(start);
  int N = cols(start);
  vector[3] nodes = get_radau_nodes();
  matrix[3, 3] D = get_radau_differentiation_matrix();
  // The error estimate has order 3, so it overstates the error more as the tolerance tightens.
  real relaxation = fmax(1, 0.3 * pow(fmax(rtol, atol), -0.2));
  array[size(ts)] matrix[R, N] solution;
  matrix[R, N] Y = start;
  matrix[R, N] rates = evaluate_rates(f, t0, start, M);
  matrix[N, N] J = compute_ode_partials(f, t0, start[1]');
  matrix[3, N] previous_Z = rep_matrix(0, 3, N);
  real previous_h = 0;
  real t = t0;
  real proposed = 1e-3 * (ts[1] - t0);
  real max_growth = 8;
  for (n in 1:size(ts)) {
    real end = ts[n];
    int step_count = 0;
    for (attempt in 1:(2 * step_limit + 1000)) {
      real h = clip_step(proposed, t, end);
      if (!(t + h > t) || step_count >= step_limit) {
        break;
      }
      matrix[N, N] real_inverse = invert_shifted(J, 3.6378342527444957 / h);
      tuple(matrix[3, N], int) state = solve_radau_stages(
        f, t, h, Y[1], extrapolate_stages(previous_Z, h < 10 * previous_h ? h / previous_h : 0),
        J, real_inverse, rtol, atol);
      real adjusted = 0.3 * h;
      real error = positive_infinity();
      if (state.2) {
        // Column r of `changes` holds the three stages of row r of Y.
        matrix[3 * N, R] changes;
        array[3] matrix[N, N] jacobians;
        for (s in (R > 1 ? 1 : 3):3) {
          vector[N] stage = (Y[1] + state.1[s])';
          jacobians[s] = compute_ode_partials(f, t + nodes[s] * h, stage);
          for (r in 2:R) {
            vector[N] rate = differentiate_callback(f, t + nodes[s] * h, stage, Y[r]', r - 1 - M);
            for (i in 1:N) {
              changes[(s - 1) * N + i, r] = rate[i];
            }
          }
        }
        if (R > 1) {
          changes[:, 2:R] = solve_stage_sensitivities(jacobians, changes[:, 2:R], h);
        }
        changes[:, 1] = to_vector(state.1');
        matrix[R, N] next;
        matrix[R, N] next_rates;
        matrix[R, N] defect;
        for (r in 1:R) {
          for (i in 1:N) {
            real z1 = changes[i, r];
            real z2 = changes[N + i, r];
            real z3 = changes[2 * N + i, r];
            next[r, i] = Y[r, i] + z3;
            next_rates[r, i] = (D[3, 1] * z1 + D[3, 2] * z2 + D[3, 3] * z3) * inv(h);
            defect[r, i] = rates[r, i]
                           + (-10.048809399827416 * z1 + 1.3821427331607489 * z2 - 1. / 3 * z3)
                             * inv(h);
          }
        }
        error = measure_step_error(defect * real_inverse', Y, next, rtol, atol) / relaxation;
        adjusted = h * fmin(max_growth, fmax(0.2, 0.85 / sqrt(sqrt(error))));
        if (error <= 1) {
          t = h == end - t ? end : t + h;
          Y = next;
          rates = next_rates;
          J = jacobians[3];
          previous_Z = state.1;
          previous_h = h;
          step_count += 1;
        }
      } else {
        previous_h = 0;
      }
      // A step that an output time shortened is no reason to shorten the next one.
      proposed = adjusted >= h ? fmax(proposed, adjusted) : adjusted;
      max_growth = error <= 1 ? 8 : 1;
    }
    require_output_time(t, end, detail);
    if (!(t >= end)) {
      proposed = 0;
    }
    solution[n] = Y;
  }
  return solution;
}

matrix compute_ode_partials(function f, real t, vector y) {
  int N = size(y);
  matrix[N, N] J;
  for (j in 1:N) {
    J[:, j] = differentiate_callback(f, t, y, col(identity_matrix(N), j), 0);
  }
  return J;
}

// An entry of a Newton matrix. Leaving out a singular partial only slows the convergence.
real shift_partial(matrix J, int i, int j, real shift) {
  return (i == j ? shift : 0) - (is_finite(J[i, j]) ? J[i, j] : 0);
}

// The inverse of shift * I - J.
matrix invert_shifted(matrix J, real shift) {
  int N = rows(J);
  matrix[N, N] A;
  for (i in 1:N) {
    for (j in 1:N) {
      A[i, j] = shift_partial(J, i, j, shift);
    }
  }
  return solve_by_elimination(A, identity_matrix(N));
}

// The same for a complex shift. The result is the real part above the imaginary part.
matrix invert_shifted(matrix J, real shift, real imaginary_shift) {
  int N = rows(J);
  matrix[2 * N, 2 * N] A;
  matrix[2 * N, N] B;
  for (i in 1:N) {
    for (j in 1:N) {
      A[i, j] = shift_partial(J, i, j, shift);
      A[N + i, N + j] = shift_partial(J, i, j, shift);
      A[i, N + j] = i == j ? -imaginary_shift : 0;
      A[N + i, j] = i == j ? imaginary_shift : 0;
      B[i, j] = i == j;
      B[N + i, j] = 0;
    }
  }
  return solve_by_elimination(A, B);
}

// Continues the previous step's collocation polynomial over a step `ratio` times as long.
matrix extrapolate_stages(matrix Z, real ratio) {
  vector[3] nodes = get_radau_nodes();
  real a = 0.15505102572168219;
  real b = 0.64494897427831781;
  matrix[3, cols(Z)] guess;
  for (s in 1:3) {
    real x = 1 + ratio * nodes[s];
    guess[s] = x * (x - b) * (x - 1) * inv(a * (a - b) * (a - 1)) * Z[1]
               + x * (x - a) * (x - 1) * inv(b * (b - a) * (b - 1)) * Z[2]
               + (x * (x - a) * (x - b) * inv((1 - a) * (1 - b)) - 1) * Z[3];
  }
  return guess;
}

// Simplified Newton iterations, in the eigenvector basis of D. Returns Z, and 1 if they converged.
tuple(matrix, int) solve_radau_stages(function f, real t, real h, row_vector y, matrix guess,
                                      matrix J, matrix real_inverse, real rtol, real atol) {
  int N = size(y);
  vector[3] nodes = get_radau_nodes();
  matrix[3, 3] D = get_radau_differentiation_matrix();
  matrix[3, 3] basis = [[0.09443876248897524, -0.14125529502095421, -0.030029194105147424],
                        [0.25021312296533331, 0.20412935229379993, 0.38294211275726194],
                        [1, 1, 0]];
  matrix[3, 3] inverse_basis = [[4.1787185915519047, 0.32768282076106239, 0.52337644549944955],
                                [-4.1787185915519047, -0.32768282076106239, 0.47662355450055045],
                                [-0.50287263494578688, 2.5719269498556054, -0.59603920482822492]];
  matrix[2 * N, N] complex_inverse = invert_shifted(J, 2.6810828736277521 / h,
                                                    3.0504301992474106 / h);
  matrix[3, N] Z = guess;
  int has_converged = 0;
  real previous_norm = 0;
  for (iteration in 1:8) {
    matrix[3, N] residual;
    for (s in 1:3) {
      residual[s] = evaluate_callback(f, t + nodes[s] * h, (y + Z[s])')' - inv(h) * (D[s] * Z);
    }
    matrix[3, N] b = inverse_basis * residual;
    real norm = 0;
    for (i in 1:N) {
      real u = 0;
      real v = 0;
      real w = 0;
      for (j in 1:N) {
        u += real_inverse[i, j] * b[1, j];
        v += complex_inverse[i, j] * b[2, j] - complex_inverse[N + i, j] * b[3, j];
        w += complex_inverse[N + i, j] * b[2, j] + complex_inverse[i, j] * b[3, j];
      }
      real largest = 0;
      for (s in 1:3) {
        real correction = basis[s, 1] * u + basis[s, 2] * v + basis[s, 3] * w;
        Z[s, i] += correction;
        largest = fabs(correction) <= largest ? largest : fabs(correction);
      }
      // The least relative tolerance keeps the stopping test above the rounding error.
      norm += square(largest / (atol + fmax(rtol, 1e-12) * fmax(fabs(y[i]), fabs(Z[3, i]))));
    }
    real rate = iteration == 1 ? 0.9 : sqrt(norm / previous_norm);
    has_converged = norm < 1e-6 || (rate < 1 && rate * sqrt(norm) < 0.02 * (1 - rate));
    if (has_converged || !(rate < 1)) {
      break;
    }
    previous_norm = norm;
  }
  return (Z, has_converged);
}

// The stage equations are linear in the sensitivities, so one elimination serves them all.
matrix solve_stage_sensitivities(array[] matrix jacobians, matrix rates, real h) {
  int N = cols(jacobians[1]);
  matrix[3, 3] D = get_radau_differentiation_matrix();
  matrix[3 * N, 3 * N] A;
  for (s in 1:3) {
    for (q in 1:3) {
      for (i in 1:N) {
        for (j in 1:N) {
          A[(s - 1) * N + i, (q - 1) * N + j] = (i == j ? D[s, q] * inv(h) : 0)
                                                - (s == q ? jacobians[s, i, j] : 0);
        }
      }
    }
  }
  return solve_by_elimination(A, rates);
}
