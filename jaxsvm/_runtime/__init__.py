"""Devices, compiled programs, threads, and every workaround for XLA."""
