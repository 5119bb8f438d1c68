"""The Hydra configs, installed as the package sgai.conf. Importing it adds the declared keys."""

from sgai.experiments.keys import register_defaults

register_defaults()
