"""From labelled rows to each class's mean, directions and scales; and the subspace score."""
