"""`python -m sgai.train --help`, made from the keys' declarations."""

from sgai.cli.arguments import help_text
from sgai.experiments.data_keys import DATA_KEYS
from sgai.experiments.keys import SECTIONS
from sgai.options.architectures import MODEL_KEYS

OPENING = """\
Builds a network from the geometry of each class (S-GAI), trains it and scores it.

  python -m sgai.train data=mnist protocol=frozen      one job
  python -m sgai.train experiment=no_gradient          an accurate network with no training
  python -m sgai.train data=mnist model=convnet        a deep network, set layer by layer
  python -m sgai.train -m tau=0.8,0.9,0.95             a sweep over every combination
  python -m sgai.train experiment=paper                the paper's comparison, as a sweep"""
CLOSING = """\
Lightning and Hydra
  +trainer.KEY=VALUE           Another option of Lightning's Trainer
  hydra.sweep.dir=             Gets one folder for each job, with its result.json, model,
                               checkpoint and TensorBoard events. By default outputs/DATE_TIME.
                               Give an earlier one to resume its jobs
  hydra/launcher=parallel      With -m: jobs side by side, hydra.launcher.n_jobs at a time
  hydra/launcher=slurm         With -m: a job array, with hydra.launcher.partition,
                               .gpus_per_node, .cpus_per_task, .mem_gb and .timeout_min

Then python -m sgai.predict applies a model, and python -m sgai.report sums up a sweep.
--cfg job shows the config without running it, and --hydra-help shows Hydra's own flags."""


def train_help() -> str:
    sections = SECTIONS | {
        f"With {group}={name}": {f"{group}.{key}": option for key, option in keys.items()}
        for group, kinds in (("data", DATA_KEYS), ("model", MODEL_KEYS))
        for name, keys in kinds.items()
        if keys
    }
    body = [f"{title}\n{help_text(keys)}" for title, keys in sections.items()]
    return "\n\n".join([OPENING, *body, CLOSING])
