"""A finished network at work: raw rows to features, predictions and their explanations."""
