"""Seeded tables of thousands of messy rows, checked by a primal and a dual of their own.

`problems` makes them, `bounds` has the formulas, `verdicts` trains and judges, `peers` times
scikit-learn, and `trials` makes a record of each seed for `python -m tests.messy`.
"""
