"""The networks that the key `model` names, one to a file. `network.make_network` builds each."""
