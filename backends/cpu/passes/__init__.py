"""This backend's rewrites, and its choice of kernels."""
