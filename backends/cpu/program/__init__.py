"""The code around the kernels: entry points, the table of steps, and the CPU check."""
