"""The fallback to CmdStan."""
