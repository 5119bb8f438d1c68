"""Data sets: readers as plain functions, and one DataModule over what they return."""
