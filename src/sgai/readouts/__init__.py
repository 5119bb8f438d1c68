"""From activations to an output layer, one readout to a file. See `initializers.protocol`."""
