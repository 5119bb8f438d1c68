"""Pretrained networks that turn photographs or texts into embeddings."""
