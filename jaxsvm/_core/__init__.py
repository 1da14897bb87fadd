"""The mathematics: losses, operators, problems and their certificates. All of it is pure JAX."""
