"""A job's folder name: a slug for people, and a hash of all that affects the result."""

import re

from sgai.cli.config import Config
from sgai.results import config_hash, data_label


def job_name(config: Config) -> str:
    parts = [
        re.sub(r"[^\w.-]+", "_", data_label(config))[:40].lstrip(".-") or "data",
        config["init"],
        *([] if config["readout"] == "mean" else [config["readout"]]),
        config["protocol"],
        f"tau{config['tau']:g}" if config["rank"] is None else f"rank{config['rank']}",
        f"seed{config['seed']}",
        config_hash(config),
    ]
    return "-".join(parts)
