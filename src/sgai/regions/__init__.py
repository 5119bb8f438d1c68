"""Compiles known regions into the weights of sigmoid networks.

The construction is Chu and Kuo's (arXiv 2510.15012); equation numbers are those of Chu's S-GAI.

# Compiling polytopes

Each function returns an `nn.Sequential` of trainable `Linear` and `Sigmoid` layers, from (n, d)
points to (n, 1) scores. A `Polytope` scales its rows to length 1, so that the margin δ is a
distance; `depth(points)` gives each point's distance to the boundary inside, and a negative number
outside.

- **A union's margin applies to each piece separately.** G > 0 only strictly inside a polytope, so
  pieces that merely touch leave holes where they meet. Let them overlap, as a cover does.
- G and F are scores, not logits. For probabilities, multiply by a gain: the command uses 16.
- Weights grow as 1/δ. Where float32 cannot place a face to within the margin, as with map
  coordinates, the function refuses: move the region to the origin, or pass `dtype=torch.float64`.
- The second layer is dense, with faces × pieces weights. More than 200 million raise an error.

# Compiling shapes

A shape is a shapely geometry or a list of them, with holes and several parts if you like, or (n, 2)
points with one `radius` for all or one for each. Lines and invalid polygons are refused.

The shape is shrunk by δ/2, simplified, triangulated and merged into convex parts (Hertel and
Mehlhorn). Each part then grows by δ/2, with its sharp corners cut off. This restores the outline,
and puts every cut between parts δ/2 inside a piece. Parts and gaps thinner than the margin may be
lost.

# What sgai regions compares

It trains the compiled network, and a Xavier one of the same layers, on 50,000 uniform points: Adam
with cosine decay, batches of 256, and each layer's learning rate divided by its fan-in. For each
network it picks the best of four learning rates on 10,000 validation points. The scores come from a
500 × 500 grid.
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
