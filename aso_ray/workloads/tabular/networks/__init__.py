"""The networks of Valkanas et al., as Numba kernels."""
