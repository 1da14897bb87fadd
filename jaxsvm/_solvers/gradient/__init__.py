"""The solvers that follow `jax.grad` with an Optax optimiser."""
