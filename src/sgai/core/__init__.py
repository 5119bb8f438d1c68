"""What all methods share: rows, targets, splits, scaling, networks and ranks."""
