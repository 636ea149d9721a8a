\name{brm_opencl}
\alias{brm_opencl}
\title{Fit a brms model with stanopencl}
\description{
  Writes the model with \code{\link[brms]{brm}}, samples all chains in one call of
  \command{stanopencl sample}, and reads the draws.
}
\usage{
brm_opencl(..., chains = 4, iter = getOption("brms.iter", 2000),
  warmup = floor(iter / 2), thin = 1, seed = NA, init = NULL, control = NULL,
  algorithm = "sampling", backend = NULL, opencl = NULL, silent = 1, file = NULL,
  file_compress = TRUE, file_refit = getOption("brms.file_refit", "never"),
  empty = FALSE, rename = TRUE, fit = NA,
  command = getOption("stanopencl.command", "stanopencl"))
}
\arguments{
  \item{...}{Passed to \code{brm}. An argument that \code{brm} does not know becomes an option of
    \command{stanopencl sample}: \code{target_ess = 400} is \code{--target-ess 400}.}
  \item{chains, iter, warmup, thin, seed, init, silent, file, file_compress, file_refit, empty,
    rename}{As in \code{brm}. \code{warmup} is exact.}
  \item{control}{Options of \command{stanopencl sample}, such as \code{adapt_delta} and
    \code{max_treedepth}.}
  \item{algorithm}{Only \code{"sampling"}.}
  \item{fit}{Not supported.}
  \item{backend}{Ignored.}
  \item{opencl}{The platform and the device, as in \code{opencl(c(0, 1))}.}
  \item{command}{The path of the \command{stanopencl} command.}
}
\value{A \code{brmsfit}.}
\examples{
\dontrun{
fit <- brm_opencl(count ~ zAge + Trt + (1 | patient), brms::epilepsy, poisson())
summary(fit)
}
}
