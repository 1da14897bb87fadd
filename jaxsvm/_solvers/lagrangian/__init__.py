"""The augmented Lagrangian method, which solves every problem on every device."""
