"""Running a model over samples: to profile its ranges, and to measure what int8 costs."""
