"""Every key of `sgai.train`. Hydra's defaults, the checks, `--help` and the docs come from here."""

from hydra.core.config_store import ConfigStore

from sgai._utils import checks
from sgai._utils.checks import COUNT, POSITIVE_COUNT, Option, one_of, or_null
from sgai.core.options import BALANCED
from sgai.experiments.add_ons import ADD_ONS, PRESETS
from sgai.experiments.data_keys import DATA, DATA_KEYS, PATH, backbone_name
from sgai.methods.layerwise import LAYERWISE_OPTIONS
from sgai.methods.options import NETWORK_OPTIONS
from sgai.methods.table import MODEL, MODEL_KEYS, method_type
from sgai.training.options import OPTIMIZER_DEFAULTS, TRAINING_OPTIONS

MAX_ROWS = LAYERWISE_OPTIONS["max_rows"]
ARGUMENTS = or_null(checks.dict_of("keys and values", checks.ANYTHING))
TRAINER_KEYS = {
    "accelerator": Option(
        "auto", one_of("auto", "cpu", "gpu", "cuda", "mps"), "auto takes a GPU if one works"
    ),
    "devices": Option(
        1,
        checks.any_of(
            "a count of 1 or more, or a list of device numbers such as [0,2]",
            POSITIVE_COUNT,
            checks.list_of("", COUNT, min_length=1),
        ),
        "Several devices give DDP. With several machines, the number on each",
    ),
    "num_nodes": Option(
        1, POSITIVE_COUNT, "Machines for one job, under hydra/launcher=slurm or torchrun"
    ),
    "precision": Option(
        "32-true",
        one_of("32-true", "64-true", "bf16-mixed", "16-mixed", 32, 64),
        "The precision of training",
    ),
    "enable_progress_bar": Option(True, checks.BOOLEAN, "Whether a terminal shows a bar"),
}
SECTIONS: dict[str, dict[str, Option]] = {
    "Data": {
        "data": DATA,
        "data_dir": Option(
            "${oc.env:SGAI_DATA_DIR,null}",
            or_null(PATH),
            "Where downloads are kept. By default $SGAI_DATA_DIR, else your cache folder",
        ),
        "cifar10_folder": Option(
            None,
            or_null(PATH),
            "CIFAR-10 as image folders, which data=cifar10 then reads",
        ),
        "backbone": Option(
            None,
            or_null(checks.text("a hub name or a folder").then(backbone_name)),
            "A pretrained model whose embeddings are the features: timm's for data=folder, or "
            "sentence-transformers' for data.text",
        ),
        "task": Option(
            "auto",
            one_of("auto", "classification", "regression"),
            "regression needs experiment=auto. There, auto takes a target that is plainly a "
            "quantity as one",
        ),
        "val_fraction": Option(
            0.1,
            checks.BELOW_ONE,
            "Share of each class's training rows held out for validation, unseen by the geometry",
        ),
        "shots": Option(
            None, or_null(POSITIVE_COUNT), "Keeps only this many training rows of each class"
        ),
        "label_noise": Option(
            0.0, checks.BELOW_ONE, "Share of the training rows that get a wrong label, at random"
        ),
    },
    "Method": {
        "model": MODEL,
        **NETWORK_OPTIONS,
        "class_weight": NETWORK_OPTIONS["class_weight"]._replace(rule=or_null(BALANCED)),
        "init_args": Option(
            None,
            ARGUMENTS,
            "Keyword arguments for your own init, as +init_args.KEY=. In the paper's network, "
            "+init_args.scale= multiplies the hidden layer of any init that has no such argument",
        ),
        "readout_args": Option(
            None, ARGUMENTS, "Keyword arguments for your own readout, as +readout_args.KEY="
        ),
        "max_rows": MAX_ROWS._replace(help=f"Not for model=slab. {MAX_ROWS.help}"),
        "experiment": Option(
            "none",
            checks.text("a name in conf/experiment"),
            "auto: for tables or a backbone, with no settings to choose. no_gradient, "
            "no_gradient_wide or no_gradient_conv: our best settings for pixels without training. "
            "paper, starts or ablation: whole sweeps",
        ),
    },
    "Training": {
        **TRAINING_OPTIONS,
        "epochs": Option(10, COUNT, "Passes over the training rows"),
        "scheduler": Option(
            "auto",
            one_of("auto", "none", "cosine", "one_cycle"),
            "The learning rate's course. auto is none under parametrization=plain, and else a "
            "warm-up and a cosine",
        ),
        "early_stopping": Option(
            None,
            or_null(POSITIVE_COUNT),
            "Stops after this many epochs with no lower validation loss, and keeps the best epoch",
        ),
        "batch_size": Option(128, POSITIVE_COUNT, "Rows in one step, over all devices"),
        "augment": Option(
            "none",
            one_of("none", "flip", "crop", "flip_crop"),
            "For images in training: mirrors half of them, or shifts each by up to an eighth",
        ),
        **{f"trainer.{key}": option for key, option in TRAINER_KEYS.items()},
    },
    "Watching": {
        "val_every": Option(
            None, or_null(POSITIVE_COUNT), "Also validates within epochs, after this many steps"
        ),
        "diagnostics": Option(
            False, checks.BOOLEAN, "Whether TensorBoard gets each layer's statistics and regions"
        ),
        **ADD_ONS,
    },
    "Cache": {
        "cache_dir": Option(
            "${oc.env:SGAI_CACHE_DIR,null}",
            or_null(PATH),
            "Where spectra, decoded images and embeddings are kept. By default $SGAI_CACHE_DIR, "
            "else your cache folder",
        ),
        "cache_gb": Option(2, checks.NOT_NEGATIVE, "The cache's size limit. 0 switches it off"),
    },
}
KEYS = {key: option for section in SECTIONS.values() for key, option in section.items()}
GROUPS = ("data", "model", "optimizer", "trainer", "experiment", *ADD_ONS)  # Hydra's config groups
PLAIN_KEYS = {key: KEYS[key] for key in KEYS if key.partition(".")[0] not in GROUPS}


def register_defaults() -> None:
    """Gives Hydra the configs that conf/train.yaml names in its defaults list."""
    store = ConfigStore.instance()
    store.store("keys", {key: option.default for key, option in PLAIN_KEYS.items()})
    store.store("default", {key: o.default for key, o in TRAINER_KEYS.items()}, group="trainer")
    for group, presets in PRESETS.items():
        store.store("none", {}, group=group)
        for name, target in presets.items():
            store.store(name, {name: {"_target_": target}}, group=group)
    for name, settings in OPTIMIZER_DEFAULTS.items():
        store.store(name, {"name": name, **settings}, group="optimizer")
    for name, keys in DATA_KEYS.items():
        # A custom DataModule may have an argument called `name`.
        named = {} if name == "custom" else {"name": name}
        store.store(name, named | dict.fromkeys(keys), group="data")
    for name, keys in MODEL_KEYS.items():
        named = {} if name == "custom" else {"name": name}
        model = {"model": named | {key: option.default for key, option in keys.items()}}
        defaults = method_type({"model": {"name": name}}).job_defaults
        store.store(name, model | defaults, group="model", package="_global_")
