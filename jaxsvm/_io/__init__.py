"""Model files and data files."""
