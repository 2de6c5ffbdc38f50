"""Running a CUDA bundle in this process."""
