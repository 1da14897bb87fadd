"""The solvers. Each is pure JAX, is written for one problem, and follows `base.Solver`."""
