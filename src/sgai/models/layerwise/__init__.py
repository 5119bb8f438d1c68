"""Any network, set layer by layer from the rows that each layer sees. Start at `initialize`."""
