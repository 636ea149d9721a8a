// Stan's algebraic solvers. They iterate to full precision, and then apply the caller's tolerances
// to the result. The derivative of a root comes from the implicit function theorem.

vector solve_newton(function f, vector guess) {
  return solve_newton_tol(f, guess, 1e-3, 1e-6, 200);
}

vector solve_newton_tol(function f, vector guess, real step_tolerance, real function_tolerance,
                        int max_steps) {
  check_nonnegative("scaling_step_size", step_tolerance);
  return solve_algebraic(f, guess, step_tolerance, function_tolerance, max_steps, 0);
}

vector solve_powell(function f, vector guess) {
  return solve_powell_tol(f, guess, 1e-10, 1e-6, 1000);
}

vector solve_powell_tol(function f, vector guess, real step_tolerance, real function_tolerance,
                        int max_steps) {
  check_nonnegative("relative_tolerance", step_tolerance);
  return solve_algebraic(f, guess, step_tolerance, function_tolerance, max_steps, 1);
}

vector algebra_solver(function f, vector guess) {
  return solve_powell(f, guess);
}

vector algebra_solver(function f, vector guess, real step_tolerance, real function_tolerance,
                      real max_steps) {
  return solve_powell_tol(f, guess, step_tolerance, function_tolerance,
                          convert_step_limit(max_steps));
}

vector algebra_solver_newton(function f, vector guess) {
  return solve_newton(f, guess);
}

vector algebra_solver_newton(function f, vector guess, real step_tolerance,
                             real function_tolerance, real max_steps) {
  return solve_newton_tol(f, guess, step_tolerance, function_tolerance,
                          convert_step_limit(max_steps));
}

vector solve_algebraic(function f, vector guess, real step_tolerance, real function_tolerance,
                       int max_steps, int is_powell) {
  int N = size(guess);
  require_elements("initial guess", N);
  check_finite("initial guess", guess);
  check_nonnegative("function_tolerance", function_tolerance);
  check_positive("max_num_steps", max_steps);
  tuple(vector[N], matrix[N, N]) root = without_derivative(
    find_root(f, guess, step_tolerance, function_tolerance, min(max_steps, 100000), is_powell));
  vector[N] residual = has_derivative(f) ? evaluate_callback(f, root.1) : zeros_vector(N);
  vector[N] x;
  for (i in 1:N) {
    real linear = 0;
    for (j in 1:N) {
      linear -= root.2[i, j] * residual[j];
    }
    x[i] = with_derivative(root.1[i], linear);
  }
  return x;
}

// Newton's method with a backtracking line search, or Powell's with a dogleg in a trust region.
// Returns the root and the inverse of the Jacobian there.
tuple(vector, matrix) find_root(function f, vector guess, real step_tolerance,
                                real function_tolerance, int max_steps, int is_powell) {
  int N = size(guess);
  vector[N] x = guess;
  vector[N] residual = evaluate_callback(f, guess);
  vector[N] scales = rep_vector(1 - is_powell, N);
  vector[N] newton_step;
  matrix[N, N] inverse_J;
  real radius = 0;
  int is_finished = 0;
  for (iteration in 0:max_steps) {
    matrix[N, N] J;
    for (j in 1:N) {
      J[:, j] = differentiate_callback(f, x, col(identity_matrix(N), j), 0);
    }
    inverse_J = solve_by_elimination(J, identity_matrix(N));
    newton_step = -(inverse_J * residual);
    is_finished = is_finished || dot_self(residual) == 0;
    if (is_finished || iteration == max_steps) {
      break;
    }
    // The scaling and the bounds on a step are those of MINPACK and KINSOL, which Stan calls.
    if (is_powell) {
      for (j in 1:N) {
        real length = norm2(col(J, j));
        scales[j] = iteration == 0 && length == 0 ? 1 : fmax(scales[j], length);
      }
      if (iteration == 0) {
        radius = norm2(scales .* x) > 0 ? 100 * norm2(scales .* x) : 100;
      }
    } else {
      radius = norm2(guess) > 0 ? fmax(1, 1000 * norm2(guess)) : N;
    }
    is_finished = 1;
    for (trial in 1:100) {
      vector[N] move = is_powell ? compute_dogleg_step(J, residual, newton_step, scales, radius)
                                 : fmin(1, radius / norm2(newton_step)) * newton_step;
      real length = norm2(scales .* move);
      if (!is_positive_finite(length)) {
        break;
      }
      vector[N] next_residual = evaluate_callback(f, x + move);
      real reduction = dot_self(residual) - dot_self(next_residual);
      real ratio = reduction / (dot_self(residual) - dot_self(residual + J * move));
      radius = ratio >= 0.5 ? fmax(radius, 2 * length) : ratio >= 0.1 ? radius : 0.5 * length;
      if (reduction > 0 && ratio >= 1e-4) {
        x += move;
        residual = next_residual;
        is_finished = max(abs(move) - 1e-11 * abs(x)) <= 0;
        break;
      }
      if (length <= 1e-14 * norm2(scales .* x)) {
        break;
      }
    }
  }
  int is_root = is_powell ? norm2(residual) <= function_tolerance
                : is_finite(sum(residual)) && (max(abs(residual)) <= function_tolerance
                  || (is_finished && norm2(newton_step ./ (1 + abs(x))) <= step_tolerance));
  require(is_root || is_finished, "maximum number of iterations (", max_steps,
          ") was exceeded in the solve.");
  require(is_root, "the norm of the algebraic function is ", norm2(residual),
          " but should be lower than the function tolerance: ", function_tolerance,
          ". Consider decreasing the relative tolerance and increasing max_num_steps.");
  return (x, inverse_J);
}

// The point at scaled distance `radius` on the path that descends steepest to the minimum of the
// linear model, and from there leads to `newton_step`; or the end of that path if it is nearer.
vector compute_dogleg_step(matrix J, vector residual, vector newton_step, vector scales,
                           real radius) {
  int N = size(residual);
  real newton_length = norm2(scales .* newton_step);
  if (newton_length <= radius) {
    return newton_step;
  }
  vector[N] gradient = (J' * residual) ./ scales;
  vector[N] cauchy = -dot_self(gradient) / dot_self(J * (gradient ./ scales)) * gradient;
  if (norm2(cauchy) >= radius || !is_finite(newton_length)) {
    return fmin(1, radius / norm2(cauchy)) * cauchy ./ scales;
  }
  vector[N] leg = scales .* newton_step - cauchy;
  real along = dot_product(cauchy, leg);
  real slack = square(radius) - dot_self(cauchy);
  return (cauchy + slack / (along + sqrt(square(along) + dot_self(leg) * slack)) * leg) ./ scales;
}
