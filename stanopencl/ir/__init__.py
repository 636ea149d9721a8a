"""The loop IR: scalar expressions over arrays, in structured statements."""
