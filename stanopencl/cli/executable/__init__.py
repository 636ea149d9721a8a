"""The executable with CmdStan's command line, which cmdstanpy and cmdstanr can run."""
