// The explicit Runge-Kutta pair of Tsitouras (2011), of orders 5 and 4.

// `start` has M rows of sensitivities by the initial state; see ode.stan.
array[] matrix integrate_nonstiff(function f, matrix start, int M, real t0, array[] real ts,
                                  real rtol, real atol, int step_limit, string detail) {
  int R = rows(start);
  int N = cols(start);
  // Row s gives stage s + 1. The last stage is at the new solution, and is the next step's first.
  matrix[6, 6] weights = [
    [0.161, 0, 0, 0, 0, 0],
    [-0.008480655492356989, 0.335480655492357, 0, 0, 0, 0],
    [2.8971530571054935, -6.359448489975075, 4.3622954328695815, 0, 0, 0],
    [5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525, 0, 0],
    [5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
     -0.028269050394068383, 0],
    [0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774]];
  row_vector[6] nodes = [0.161, 0.327, 0.9, 0.9800255409045097, 1, 1];
  array[size(ts)] matrix[R, N] solution;
  array[7] matrix[R, N] rates;
  matrix[R, N] Y = start;
  matrix[R, N] stage;
  real t = t0;
  real proposed = 0.1;
  real max_growth = 5;
  rates[1] = evaluate_rates(f, t, Y, M);
  for (n in 1:size(ts)) {
    real end = ts[n];
    int step_count = 0;
    for (attempt in 1:(2 * step_limit + 1000)) {
      real h = clip_step(proposed, t, end);
      if (!(t + h > t) || step_count >= step_limit) {
        break;
      }
      for (s in 1:6) {
        stage = Y;
        for (j in 1:s) {
          real weight = h * weights[s, j];
          for (r in 1:R) {
            for (i in 1:N) {
              stage[r, i] += rates[j, r, i] * weight;
            }
          }
        }
        rates[s + 1] = evaluate_rates(f, t + nodes[s] * h, stage, M);
      }
      // The errors of the steps accumulate, so each gets a quarter of the tolerance.
      real error = 4 * measure_step_error(
        h * (0.001780011052225777 * rates[1] + 0.0008164344596567469 * rates[2]
             - 0.007880878010261995 * rates[3] + 0.1447110071732629 * rates[4]
             - 0.5823571654525552 * rates[5] + 0.45808210592918697 * rates[6] - 1. / 66 * rates[7]),
        Y, stage, rtol, atol);
      real adjusted = h * fmin(max_growth, fmax(0.2, 0.9 * exp(-0.2 * log(error))));
      // A step that an output time shortened is no reason to shorten the next one.
      proposed = adjusted >= h ? fmax(proposed, adjusted) : adjusted;
      max_growth = error <= 1 ? 5 : 1;
      if (error <= 1) {
        t = h == end - t ? end : t + h;
        Y = stage;
        for (r in 1:R) {
          for (i in 1:N) {
            rates[1, r, i] = rates[7, r, i];
          }
        }
        step_count += 1;
      }
    }
    require_output_time(t, end, detail);
    if (!(t >= end)) {
      proposed = 0;
    }
    solution[n] = Y;
  }
  return solution;
}
