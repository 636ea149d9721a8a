"""Devices, contexts, buffers and kernels, over pyopencl."""
