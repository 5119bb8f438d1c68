"""The four ways from rows to weights. `base` has their interface, and `table` chooses one."""
