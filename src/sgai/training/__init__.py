"""SlabMLP, and what Lightning needs to train it."""
