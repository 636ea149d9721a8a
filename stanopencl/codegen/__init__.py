"""Prints the schedule IR as OpenCL C and a Python module. It makes no scheduling decision."""
