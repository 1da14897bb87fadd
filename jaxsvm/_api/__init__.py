"""The public functions, and the work on the host that only they need."""
