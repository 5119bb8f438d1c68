"""Max-plus algebra, and ReLU networks as its rational functions and polytopes.

It follows Zhang, Naitzat and Lim, "Tropical Geometry of Deep Neural Networks" (2018).
"""

from sgai.tropical.bounds import minkowski_bound, region_bound, zonotope_bound
from sgai.tropical.counting import count_regions
from sgai.tropical.plane_regions import activation_regions, linear_regions
from sgai.tropical.polynomials import Polynomial, Rational
from sgai.tropical.polytopes import Polytope, zonotope
from sgai.tropical.recursion import from_network
from sgai.tropical.rewriting import to_network, with_integer_weights

__all__ = [
    "Polynomial",
    "Polytope",
    "Rational",
    "activation_regions",
    "count_regions",
    "from_network",
    "linear_regions",
    "minkowski_bound",
    "region_bound",
    "to_network",
    "with_integer_weights",
    "zonotope",
    "zonotope_bound",
]
