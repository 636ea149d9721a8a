"""NUTS, on a device or on CmdStan."""
