"""Compiles known regions into the weights of sigmoid networks.

The construction is Chu and Kuo's (arXiv 2510.15012); equation numbers are those of Chu's S-GAI.
"""

from sgai.regions.covers import compile_shape, cover
from sgai.regions.gates import compile_half_space, compile_polytope, compile_union
from sgai.regions.polytopes import Polytope

__all__ = [
    "Polytope",
    "compile_half_space",
    "compile_polytope",
    "compile_shape",
    "compile_union",
    "cover",
]
