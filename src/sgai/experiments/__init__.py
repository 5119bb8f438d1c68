"""A job from its config to its result, and sweeps of jobs. Start at `run`."""
