"""What a generated module imports. Nothing here imports the compiler."""
