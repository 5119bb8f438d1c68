"""A saved model and a user's file to predictions, a chunk of rows at a time."""
