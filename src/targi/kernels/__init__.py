"""Tuned operators: Numba kernels for the CPU, Triton kernels for CUDA, and a plain torch reference for each."""
