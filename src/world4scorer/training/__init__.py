"""Training on Lightning, with every candidate labelled online by the exact scorer."""
