# Checks cmdstanr against the executable, and brms against the package in r/.
# scripts/r_conformance runs it.

setwd(tempdir())
grDevices::pdf(NULL)
set.seed(1)
row_count <- 200
rows <- data.frame(x = rnorm(row_count), group = factor(rep(1:10, length.out = row_count)))
rows$y <- rnorm(row_count, 1 + 0.5 * rows$x)
rows$count <- rpois(row_count, exp(1 + 0.5 * rows$x + rnorm(10, 0, 0.5)[rows$group]))
rows$success <- rbinom(row_count, 1, plogis(0.5 * rows$x))

expect_near <- function(actual, expected, tolerance) {
  if (!isTRUE(all(abs(actual - expected) < tolerance))) {
    stop("expected ", toString(expected), " within ", toString(tolerance), "; got ", toString(actual))
  }
}

check_cmdstanr <- function() {
  writeLines("
    data { int N; vector[N] x; vector[N] y; }
    parameters { vector[2] b; real<lower=0> sigma; }
    model { y ~ normal(b[1] + b[2] * x, sigma); }
    generated quantities {
      vector[N] log_lik;
      for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | b[1] + b[2] * x[n], sigma);
    }", "regression.stan")
  processx::run("stanopencl", c("compile", "regression.stan", "--executable", "regression"))
  model <- cmdstanr::cmdstan_model(exe_file = "regression")
  data <- list(N = row_count, x = rows$x, y = rows$y)
  reference <- lm(y ~ x, rows)
  check_estimates <- function(fit) expect_near(fit$summary("b")[[2]], coef(reference), 0.02)

  progress <- capture.output(fit <- model$sample(data, seed = 1, chains = 2, parallel_chains = 2))
  stopifnot(any(grepl("Chain 2 Iteration: 2000 / 2000", progress)), fit$return_codes() == 0)
  check_estimates(fit)
  stopifnot(fit$summary()$rhat < 1.02, fit$diagnostic_summary()$num_divergent == 0)
  stopifnot(fit$time()$chains$total > 0, dim(fit$inv_metric()[[2]]) == 3)
  expect_near(fit$loo()$estimates["looic", "Estimate"], AIC(reference), 2)

  quantities <- model$generate_quantities(fit, data, parallel_chains = 2)
  expect_near(quantities$draws("log_lik"), fit$draws("log_lik"), 1e-5)
  check_estimates(mode <- model$optimize(data, seed = 1, jacobian = TRUE))
  check_estimates(model$laplace(data, seed = 1, mode = mode))
  check_estimates(paths <- model$pathfinder(data, seed = 1))
  model <- cmdstanr::cmdstan_model("regression.stan", exe_file = "regression", compile = FALSE)
  check_estimates(model$sample(data, seed = 1, chains = 1, init = paths, refresh = 0))
  cat("ok: cmdstanr", format(packageVersion("cmdstanr")), "\n")
}

check_brms <- function(formula, family, reference_formula = formula, ...) {
  fit <- stanopencl::brm_opencl(formula, rows, family, seed = 1, ...)
  reference <- glm(reference_formula, family, rows)
  print(estimates <- summary(fit))
  slope <- estimates$fixed["x", ]
  expect_near(slope$Estimate, coef(reference)[["x"]], 0.5 * slope$Est.Error)
  stopifnot(brms::is.brmsfit(fit), brms::ndraws(fit) == 4000, estimates$fixed$Rhat < 1.02)
  print(plot <- brms::pp_check(fit, ndraws = 10))
  stopifnot(inherits(plot, "ggplot"))
  expect_near(brms::loo(fit)$estimates["looic", "Estimate"], AIC(reference), 5)
  cat("ok: brms", format(packageVersion("brms")), family$family, "\n")
  invisible(fit)
}

check_cmdstanr()
fit <- check_brms(y ~ x, gaussian(), file = "saved", init = function() list(sigma = 1))
for (file_refit in c("never", "on_change")) {
  saved <- stanopencl::brm_opencl(y ~ x, rows, file = "saved", file_refit = file_refit)
  stopifnot(identical(as.matrix(saved), as.matrix(fit)))
}
failure <- try(stanopencl::brm_opencl(y ~ x, rows, control = list(adapt_delta = 2)), silent = TRUE)
stopifnot(grepl("adapt_delta is 2", failure))
check_brms(count ~ x + (1 | group), poisson(), count ~ x + group, control = list(adapt_delta = 0.9))
check_brms(success | trials(1) ~ x, binomial(), success ~ x, init = 0, cores = 4)
