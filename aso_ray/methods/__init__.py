"""Which samples make each step: the papers' maths, free of torch, Ray and the workloads."""
