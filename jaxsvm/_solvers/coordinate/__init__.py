"""Dual coordinate descent on explicit rows."""
