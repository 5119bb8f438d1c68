"""Methods and settings as a paper would name them."""

from collections.abc import Iterable

from sgai.reporting.study import ANY, Keys, spell

METHODS = {
    "sgai": "S-GAI",
    "shuffled": "S-GAI, shuffled labels",
    "xavier": "Xavier",
    "kaiming": "Kaiming",
    "pca": "PCA",
    "lsuv": "LSUV",
    "swim": "SWIM",
    "orthogonal": "Orthogonal",
    "default": "PyTorch default",
    "auto": "Auto",
}
PROTOCOLS = {"zero_epoch": "untrained", "frozen": "frozen", "full": "fully trained"}
PHRASES = {
    "tau": "τ = {}",
    "rho": "ρ = {}",
    "beta": "β = {}",
    "lam": "λ = {}",
    "readout": "{} readout",
    "shots": "{} rows a class",
    "epochs": "{} epochs",
    "optimizer.lr": "rate {}",
    **dict.fromkeys(("model", "optimizer", "backbone", "parametrization"), "{}"),
}


def method_name(init: str) -> str:
    """A user's own is named by its import path."""
    return METHODS.get(init, init)


def in_words(keys: Keys, names: Iterable[str]) -> str:
    return ", ".join(phrase(name, keys[name]) for name in names if keys.get(name, ANY) is not ANY)


def phrase(name: str, value: object) -> str:
    if name == "protocol":
        return PROTOCOLS.get(str(value), str(value))
    if (name, value) == ("shots", None):
        return "all rows"
    if value is None:
        return f"default {PHRASES.get(name, name).replace(' = {}', '').replace('{}', '').strip()}"
    return PHRASES.get(name, f"{name.replace('_', ' ')} {{}}").replace("{}", spell(value))
