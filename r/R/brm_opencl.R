brm_opencl <- function(..., chains = 4, iter = getOption("brms.iter", 2000),
                       warmup = floor(iter / 2), thin = 1, seed = NA, init = NULL,
                       control = NULL, algorithm = "sampling", backend = NULL, opencl = NULL,
                       silent = 1, file = NULL, file_compress = TRUE,
                       file_refit = getOption("brms.file_refit", "never"),
                       empty = FALSE, rename = TRUE, fit = NA,
                       command = getOption("stanopencl.command", "stanopencl")) {
  match.arg(algorithm)
  if (!identical(fit, NA)) {
    stop("`fit` is not supported; pass the formula and the data", call. = FALSE)
  }
  file_refit <- match.arg(file_refit, c("never", "always", "on_change"))
  if (!is.null(file)) {
    file <- sub("(\\.rds)?$", ".rds", file)
  }
  saved <- if (!is.null(file) && file.exists(file)) readRDS(file)
  if (!is.null(saved) && file_refit == "never") {
    return(saved)
  }
  # brm() passes the arguments that it does not know to its backend, which never runs here.
  fit <- brms::brm(..., init = init, control = control, silent = silent, backend = "rstan",
                   opencl = NULL, empty = TRUE)
  if (empty) {
    return(fit)
  }
  code <- brms::stancode(fit)
  data <- brms::standata(fit)
  if (!is.null(saved) && file_refit == "on_change" &&
      !brms::brmsfit_needs_refit(saved, sdata = data, scode = code, data = fit$data)) {
    return(saved)
  }

  directory <- tempfile("stanopencl")
  dir.create(directory)
  on.exit(unlink(directory, recursive = TRUE))
  write_json <- function(values, name) {
    cmdstanr::write_stan_json(unclass(values), path <- file.path(directory, name))
    path
  }
  writeLines(code, model_file <- file.path(directory, "model.stan"))
  init <- fit$stan_args[["init"]]
  if (is.function(init)) {
    takes_id <- "chain_id" %in% names(formals(init))
    init <- lapply(seq_len(chains), function(id) if (takes_id) init(chain_id = id) else init())
  }
  if (is.list(init)) {
    init <- mapply(write_json, init, sprintf("init_%d.json", seq_along(init)))
  }
  extra <- fit$stan_args[setdiff(names(fit$stan_args), IGNORED_ARGUMENTS)]
  options <- c(
    list(
      data = write_json(data, "data.json"), output_dir = directory, chains = chains,
      iter_warmup = warmup, iter_sampling = iter - warmup, thin = thin,
      seed = if (is.na(seed)) sample.int(.Machine$integer.max, 1) else seed,
      inits = if (!identical(init, "random")) init,
      device = if (length(ids <- if (is.list(opencl)) opencl$ids else opencl)) {
        paste(ids, collapse = ":")
      },
      quiet = silent > 1 || isTRUE(fit$stan_args$refresh == 0)
    ),
    control, extra
  )
  arguments <- unlist(Map(format_option, names(options), options), use.names = FALSE)
  result <- processx::run(
    command, c("sample", model_file, arguments), error_on_status = FALSE,
    stdout_callback = function(text, process) cat(text),
    stderr_callback = function(text, process) message(text, appendLF = FALSE)
  )
  if (result$status != 0) {
    stop("stanopencl failed:\n", result$stderr, call. = FALSE)
  }

  files <- list.files(directory, "\\.csv$", full.names = TRUE)
  files <- files[order(nchar(files), files)]
  variables <- cmdstanr::read_cmdstan_csv(files[1], "", "")$metadata$stan_variables
  exclude <- utils::getFromNamespace("exclude_pars", "brms")(fit)
  fit$fit <- brms::read_csv_as_stanfit(files, variables = variables, exclude = exclude)
  if (rename) {
    fit <- brms::rename_pars(fit)
  }
  if (!is.null(file)) {
    fit$file <- file
    saveRDS(fit, file, compress = file_compress)
  }
  fit
}

IGNORED_ARGUMENTS <- c("init", "silent", "control", "stan_model_args", "refresh")

format_option <- function(name, value) {
  flag <- paste0("--", gsub("_", "-", sub("^stepsize$", "step_size", name)))
  if (is.null(value) || isFALSE(value)) {
    return(NULL)
  }
  if (is.numeric(value)) {
    value <- sprintf("%.17g", value)
  }
  c(flag, if (!isTRUE(value)) value)
}
