"""The classifiers for scikit-learn. They take no gradient step, and do not import Lightning."""

from sgai.estimators.slab import SlabClassifier
from sgai.estimators.subspace import SubspaceClassifier

__all__ = ["SlabClassifier", "SubspaceClassifier"]
