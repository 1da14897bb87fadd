"""Training on the host: a plan, and the batches of cells that carry it out."""
