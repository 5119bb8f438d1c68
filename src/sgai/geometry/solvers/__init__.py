"""Ways to decompose a class, one to a file. `selection` chooses among them."""
