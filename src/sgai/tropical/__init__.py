"""Max-plus algebra, and ReLU networks as its rational functions and polytopes.

It follows Zhang, Naitzat and Lim, "Tropical Geometry of Deep Neural Networks" (2018).

# Tropical polynomials

f(x) = maxᵢ (cᵢ + αᵢᵀx), with real exponents. `+` is ⊕, the maximum; `*` is ⊗, the sum; `**` scales
and `/` subtracts, giving a `Rational` with a `numerator` and a `denominator`. A number is a
constant. `-inf` is the tropical zero, so start a `sum` at `-inf`. `==` compares objects, not
functions.

- `f.pruned()`: The same function without the monomials that are never the unique maximum. Its `len`
  is N(f), the number of linear regions.
- `f.newton_polytope()`, `f.lifted_polytope()`: The hulls of the αᵢ, and of the (αᵢ, cᵢ).
- `f.dual_subdivision()`: The lifted polytope's upper faces, each as rows of `f.exponents`.
- `f.curve()`: Where monomials tie, in the plane: `vertices`, `edges`, `rays`, and `lines` if the
  exponents are collinear. Vertex i is dual to cell i of the subdivision, and each edge, ray and
  line names its `dual` pair of monomials.
- `Polytope(points)`, `zonotope(generators)`: `vertices` and `upper_vertices`. `P + Q` is the
  Minkowski sum, `P | Q` the hull of the union, and `a * P` scales.
- `minkowski_bound(m, d)`: 2 Σ C(m − 1, j) over j ≤ d: the maximum number of vertices of a Minkowski
  sum in R^(d+1) with m edge directions (Gritzmann and Sturmfels).
- `zonotope_bound(m, d)`: Σ C(m, j) over j ≤ d: the maximum number of upper vertices of a zonotope
  with m generators.
- `region_bound(widths)`: The product of `zonotope_bound` over the hidden layers: an upper bound on
  a network's linear regions.

Hulls come from Qhull, or beyond four variables from non-negative least squares. Their tolerance is
10⁻¹² of the largest exponent and coefficient, and a monomial that exceeds the others by less may be
pruned. A curve is checked against its polynomial. If cells as thin as the tolerance make the check
fail, other tolerances are tried, up to 10⁻⁶.

# Networks as tropical functions

Every function of `sgai.tropical` takes a chain of these layers, also in a `forward` of your own.
Any other step, or a layer with a hook, raises an error that names it.

- `Linear`, `ReLU`, `Threshold(t, t)`: Taken as they are.
- `LeakyReLU`, `F.leaky_relu`: s·z + (1 − s)·max(z, 0), exact for any finite slope s. A part with a
  negative factor goes to G′. A unit stays one unit, which is on where z > 0. Slope 1 is the
  identity.
- `BatchNorm1d`: Folded into the Linear layer directly before it, or else the next one, so it
  changes no width or bound. It must be in eval mode and have running statistics.
- `Flatten`, `Identity`, `Dropout`: The identity.

- The number of terms grows fast with width, depth and dimension. `from_network` raises an error
  once it has formed `budget=3_000_000` of them. Against the budget, a term has weight 5 in three
  dimensions, 25 in four, and beyond that about the number of terms in its polynomial. 2-16-16-1
  fits; 2-64-64-1, 3-12-12-1 and 4-8-8-1 mostly do not. These figures are for ReLU: LeakyReLU forms
  more terms.
- `to_network` gives ⌈log₂ r⌉ + 1 Linear layers for r terms in the longer of numerator and
  denominator, one fewer than the paper's bound. It takes up to 5,000 terms, and its network is in
  float64.
- `with_integer_weights` rounds to multiples of 1 / `denominator` (10⁶ by default), then scales
  weights, biases and thresholds, in float64. Multiply a decision level by `scale` too. It rounds
  after BatchNorm is folded in, and leaves slopes as they are, so a fractional slope still gives
  fractional exponents.

# Regions and the decision boundary

These functions cut polygons layer by layer. They need no tropical form, and so handle far larger
networks.

- In an activation region, each unit stays on or stays off. A linear region merges activation
  regions that share an edge and an affine map, and need not be convex. ReLU(x) − ReLU(−x) has two
  activation regions and one linear region.
- `positive_set(level)` gives the polygons where the only output exceeds `level`, or where `output=`
  exceeds all others by more than `level`. `positive_components` counts that set's connected
  components in the window.
- For f − g, the whole plane has at most N(f) such components, and the boundary at level c lies in
  the curve of f ⊕ (c ⊗ g). The latter fails where the output equals c on a whole cell, so the
  boundary is not computed from the curve.
- Everything is computed in float64, and values count as tied at a relative tolerance of 10⁻¹².
  Weights are taken as exact: lines that meet in a point only up to float32's rounding give tiny
  regions there. Regions below about 10⁻⁹ of the window are lost, so for the whole plane use
  `count_regions`.
- `max_regions` is 2,000,000 in the plane, and 20,000 for `count_regions`, which also takes `bounds`
  for up to 32 inputs.

# Drawing a job

`model=` takes a job's folder, its `model.safetensors`, or an output folder that holds one job. The
job must have `model=mlp` and `model.activation=relu` or `leaky_relu`, with or without
`model.batch_norm`. Inputs are the unstandardised features, and outputs are named after their
classes.

Without `through=` or `data=`, the command reads the data that the job's `result.json` names, and
prints what it draws:

- Two features: A box around its data, with up to 2,000 training points.
- More features: The plane through the first test samples of its first three classes. With two
  classes, two samples are of the first. Samples that would span no plane are skipped. The printed
  positions in the test set count from 1.
- `data=custom`, or data that is gone or has changed: An error that asks for `through=`, or for
  `bounds=` with two features. Code that a stored file names is never imported.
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
