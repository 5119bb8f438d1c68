"""Python runs this in each process that a test starts, as conftest.py puts it on PYTHONPATH."""

import gc

import shortcuts

gc.set_threshold(100_000)  # importing torch makes a million objects, and hardly any garbage
shortcuts.install()
