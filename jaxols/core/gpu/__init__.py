"""Kernels for NVIDIA cards from Hopper on. Each is a JAX function that one thread runs."""
