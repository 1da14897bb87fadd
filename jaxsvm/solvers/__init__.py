"""The solvers. Each is pure JAX and follows the protocol in `base`."""
