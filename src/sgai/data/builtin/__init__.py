"""The data sets that have a name of their own, such as `data=mnist`."""
