"""The network: how it is built, trained, run, saved and exported. Start at `build`."""
