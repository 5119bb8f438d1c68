"""From rows or geometry to a hidden layer, one initialiser to a file. See `protocol`."""
