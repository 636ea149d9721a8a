// Stan's ODE functions. Each system is integrated with its forward sensitivities, as one matrix:
// the first row is the state, and each other row is its derivative by an element of the initial
// state or by a parameter of the callback. All rows take part in the step size control.

array[] vector ode_rk45(function f, vector y0, real t0, array[] real ts) {
  return ode_rk45_tol(f, y0, t0, ts, 1e-6, 1e-6, 1000000);
}

array[] vector ode_rk45_tol(function f, vector y0, real t0, array[] real ts, real rtol, real atol,
                            int max_steps) {
  return solve_ode(f, y0, t0, ts, rtol, atol, max_steps, 0, "");
}

array[] vector ode_ckrk(function f, vector y0, real t0, array[] real ts) {
  return ode_rk45(f, y0, t0, ts);
}

array[] vector ode_ckrk_tol(function f, vector y0, real t0, array[] real ts, real rtol, real atol,
                            int max_steps) {
  return ode_rk45_tol(f, y0, t0, ts, rtol, atol, max_steps);
}

array[] vector ode_adams(function f, vector y0, real t0, array[] real ts) {
  return ode_adams_tol(f, y0, t0, ts, 1e-10, 1e-10, 100000000);
}

array[] vector ode_adams_tol(function f, vector y0, real t0, array[] real ts, real rtol, real atol,
                             int max_steps) {
  return solve_as_cvodes(f, y0, t0, ts, rtol, atol, max_steps, 0);
}

array[] vector ode_bdf(function f, vector y0, real t0, array[] real ts) {
  return ode_bdf_tol(f, y0, t0, ts, 1e-10, 1e-10, 100000000);
}

array[] vector ode_bdf_tol(function f, vector y0, real t0, array[] real ts, real rtol, real atol,
                           int max_steps) {
  return solve_as_cvodes(f, y0, t0, ts, rtol, atol, max_steps, 1);
}

// The sensitivities are forward ones here too, so the tightest tolerances apply to all rows.
array[] vector ode_adjoint_tol_ctl(function f, vector y0, real t0, array[] real ts,
                                   real forward_rtol, vector forward_atol, real backward_rtol,
                                   vector backward_atol, real quadrature_rtol, real quadrature_atol,
                                   int max_steps, int checkpoint_steps, int polynomial,
                                   int forward_solver, int backward_solver) {
  check_positive_finite("relative_tolerance_forward", forward_rtol);
  check_positive_finite("absolute_tolerance_forward", forward_atol);
  require_equal_sizes("absolute_tolerance_forward", size(forward_atol), "states", size(y0));
  check_positive_finite("relative_tolerance_backward", backward_rtol);
  check_positive_finite("absolute_tolerance_backward", backward_atol);
  require_equal_sizes("absolute_tolerance_backward", size(backward_atol), "states", size(y0));
  check_positive_finite("relative_tolerance_quadrature", quadrature_rtol);
  check_positive_finite("absolute_tolerance_quadrature", quadrature_atol);
  check_positive("num_steps_between_checkpoints", checkpoint_steps);
  require_1_or_2("interpolation_polynomial", polynomial);
  require_1_or_2("solver_forward", forward_solver);
  require_1_or_2("solver_backward", backward_solver);
  real rtol = fmin(forward_rtol, fmin(backward_rtol, quadrature_rtol));
  real atol = fmin(min(forward_atol), fmin(min(backward_atol), quadrature_atol));
  return solve_as_cvodes(f, y0, t0, ts, rtol, atol, max_steps, 1);
}

void require_1_or_2(string label, int option) {
  if (option != 1 && option != 2) {
    fatal_error(label, " is ", option, ", but must be 1 or 2");
  }
}

array[] vector integrate_ode(function f, vector y0, real t0, array[] real ts) {
  return ode_rk45(f, y0, t0, ts);
}

array[] vector integrate_ode_rk45(function f, vector y0, real t0, array[] real ts) {
  return ode_rk45(f, y0, t0, ts);
}

array[] vector integrate_ode_rk45(function f, vector y0, real t0, array[] real ts, real rtol,
                                  real atol, real max_steps) {
  return ode_rk45_tol(f, y0, t0, ts, rtol, atol, convert_step_limit(max_steps));
}

array[] vector integrate_ode_adams(function f, vector y0, real t0, array[] real ts) {
  return ode_adams(f, y0, t0, ts);
}

array[] vector integrate_ode_adams(function f, vector y0, real t0, array[] real ts, real rtol,
                                   real atol, real max_steps) {
  return ode_adams_tol(f, y0, t0, ts, rtol, atol, convert_step_limit(max_steps));
}

array[] vector integrate_ode_bdf(function f, vector y0, real t0, array[] real ts) {
  return ode_bdf(f, y0, t0, ts);
}

array[] vector integrate_ode_bdf(function f, vector y0, real t0, array[] real ts, real rtol,
                                 real atol, real max_steps) {
  return ode_bdf_tol(f, y0, t0, ts, rtol, atol, convert_step_limit(max_steps));
}

int convert_step_limit(real max_steps) {
  return raw_to_int(fmin(max_steps, 1e9));
}

array[] vector solve_as_cvodes(function f, vector y0, real t0, array[] real ts, real rtol,
                               real atol, int max_steps, int is_stiff) {
  return solve_ode(f, y0, t0, ts, rtol, atol, max_steps, is_stiff,
                   ": The solver took mxstep internal steps but could not reach tout");
}

// `detail` ends the message of a failed integration.
array[] vector solve_ode(function f, vector y0, real t0, array[] real ts, real rtol, real atol,
                         int max_steps, int is_stiff, string detail) {
  int N = size(y0);
  int T = size(ts);
  check_finite("initial state", y0);
  check_finite("initial time", t0);
  check_finite("times", ts);
  require_finite_arguments("ode parameters and data", f);
  require_elements("initial state", N);
  require_elements("times", T);
  for (n in 2:T) {
    require(ts[n] >= ts[n - 1], "times is not a valid sorted vector. The element at ", n, " is ",
            ts[n], ", but should be greater than or equal to the previous element, ", ts[n - 1]);
  }
  require(t0 < ts[1], "initial time", t0, ", but must be less than ", ts[1]);
  check_positive_finite("relative_tolerance", rtol);
  check_positive_finite("absolute_tolerance", atol);
  check_positive("max_num_steps", max_steps);

  vector[size(get_parameters(f))] theta = get_parameters(f);
  int P = size(theta);
  int M = has_derivative(y0, t0) ? N : 0;
  // A kernel cannot be interrupted, so the limit between two output times has a maximum.
  int step_limit = min(max_steps, 1000000);
  array[T] matrix[1 + M + P, N] Y = without_derivative(
    is_stiff ? integrate_stiff(f, make_initial_rows(y0, M, P), M, t0, ts, rtol, atol, step_limit,
                               detail)
             : integrate_nonstiff(f, make_initial_rows(y0, M, P), M, t0, ts, rtol, atol,
                                  step_limit, detail));

  // A later initial time is equivalent to an initial state that is moved back along the flow.
  vector[N] start = has_derivative(t0) ? y0 - without_derivative(evaluate_callback(f, t0, y0)) * t0
                                       : y0;
  array[T] vector[N] y;
  for (n in 1:T) {
    vector[N] velocity = has_derivative(ts)
                         ? without_derivative(evaluate_callback(f, ts[n], Y[n, 1]'))
                         : zeros_vector(N);
    for (i in 1:N) {
      real linear = has_derivative(ts) ? velocity[i] * ts[n] : 0;
      for (m in 1:M) {
        linear += Y[n, 1 + m, i] * start[m];
      }
      for (p in 1:P) {
        linear += Y[n, 1 + M + p, i] * theta[p];
      }
      y[n, i] = with_derivative(Y[n, 1, i], linear);
    }
  }
  return y;
}

// The state, its derivatives by its first M elements, and those by P parameters.
matrix make_initial_rows(vector y0, int M, int P) {
  matrix[1 + M + P, size(y0)] Y;
  for (r in 1:(1 + M + P)) {
    for (i in 1:size(y0)) {
      Y[r, i] = r == 1 ? y0[i] : r == i + 1 && i <= M;
    }
  }
  return Y;
}

// The time derivative of the state and the sensitivities.
matrix evaluate_rates(function f, real t, matrix Y, int M) {
  matrix[rows(Y), cols(Y)] rates;
  rates[1] = evaluate_callback(f, t, Y[1]')';
  for (r in 2:rows(Y)) {
    rates[r] = differentiate_callback(f, t, Y[1]', Y[r]', r - 1 - M)';
  }
  return rates;
}

// The largest error relative to its tolerance, or infinity if the new state is not finite. A
// sensitivity that is not finite is ignored: it reaches the gradient, and leaves the value valid.
real measure_step_error(matrix error, matrix before, matrix after, real rtol, real atol) {
  real largest = 0;
  for (r in 1:rows(error)) {
    for (i in 1:cols(error)) {
      real magnitude = fabs(before[r, i]) > fabs(after[r, i]) ? fabs(before[r, i])
                                                              : fabs(after[r, i]);
      real ratio = fabs(error[r, i]) / (atol + rtol * magnitude);
      largest = ratio > largest ? ratio : largest;
    }
  }
  for (i in 1:cols(error)) {
    largest = is_finite(after[1, i] + error[1, i]) ? largest : positive_infinity();
  }
  return largest;
}

// The step from `t`, which ends at the output time `end` if `proposed` nearly reaches it.
real clip_step(real proposed, real t, real end) {
  return 1.05 * proposed >= end - t ? end - t : proposed;
}

void require_output_time(real t, real end, string detail) {
  require(t >= end, " Failed to integrate to next output time (", end,
          ") in less than max_num_steps steps", detail);
}
