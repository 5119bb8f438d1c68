"""Files, locks, caches, memory, progress and errors. Nothing here is about the method."""
