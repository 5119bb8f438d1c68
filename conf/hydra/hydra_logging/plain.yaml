defaults:
  - default

formatters:
  simple:
    format: "%(message)s"

loggers:
  # It would list each job's keys. A job prints its own line, with its score.
  hydra._internal.core_plugins.basic_launcher:
    level: WARNING
