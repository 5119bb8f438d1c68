"""Composes the configs of a sweep's jobs as Hydra does, in a fraction of its time."""

from copy import deepcopy

from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from sgai.experiments.job_name import RUN_LABEL
from sgai.experiments.keys import PLAIN_KEYS


class SweepLoader(ConfigLoaderImpl):
    """Jobs that differ only in plain keys share one composition, which reads every YAML file."""

    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self.composed: dict[tuple[str, ...], DictConfig] = {}

    def load_sweep_config(
        self, master_config: DictConfig, sweep_overrides: list[str]
    ) -> DictConfig:
        own_keys = {*PLAIN_KEYS, f"+hydra.job.env_set.{RUN_LABEL}"}
        shared = tuple(text for text in sweep_overrides if text.partition("=")[0] not in own_keys)
        if shared not in self.composed:
            self.composed[shared] = super().load_sweep_config(master_config, list(shared))
        config = deepcopy(self.composed[shared])
        parsed = OverridesParser.create().parse_overrides(sweep_overrides)
        self._apply_overrides_to_config([o for o in parsed if o.input_line not in shared], config)

        hydra, task = config.hydra, [o for o in parsed if not o.is_hydra_override()]
        hydra.overrides.task = [o.input_line for o in task]
        hydra.overrides.hydra = [
            *OmegaConf.to_container(master_config.hydra.overrides.hydra),  # type: ignore[misc]
            *(o.input_line for o in parsed if o.is_hydra_override()),
        ]
        hydra.job.override_dirname = get_overrides_dirname(
            task, **hydra.job.config.override_dirname
        )
        return config
