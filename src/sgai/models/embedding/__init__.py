"""The head for embeddings: equation 9 after pooled whitening, from running statistics."""
