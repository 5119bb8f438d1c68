"""The paper's method: an SVD of each class gives directions, and each direction two gates.

`fit` builds the network from `gates` and `readouts`. This file has its options, and imports no
torch.

# A fixed width

`width=N` gives exactly N hidden units under every `init`, so that methods compare at equal size.

The next direction always goes to the class that has kept the least share of its variance. This is
equation 8 with τ raised until the units run out. Under the ridge readout, offsets take their gates
first, so the ranks can differ from those of a τ that gives the same width.

- N counts every unit: the gates of classes, offsets and patches, and the Gaussian readout's linear
  units. An odd remainder is a single gate on the next direction, which `ranks` does not count.
- `tau` then affects only `init=pca`. A `rank` becomes an upper limit for each component.
- `init=sgai` needs a pair of gates for each class, and has no more directions than the classes
  span. Outside that range, the error gives the limit. The other initialisers take any width.

# Class and sample weights

- Equations 6 to 8: The weighted mean and covariance, with each class's weights scaled to mean 1. A
  class's factor therefore does not change its spectrum.
- `readout=ridge`: Weighted least squares, and a weighted loss for its penalty and calibration.
- `readout=gaussian`: A class's prior is its total weight. The calibration is weighted.
- `readout=mean`, equation 10: They have no prior, and so are balanced already. A dict's factor f
  adds log f to the logit, or takes 2 log f from d(x).
- Training: Each row's loss is weighted. Logged losses and all scores are not.
- Standardisation, k-means, patches, your own parts, the hidden layers of other models: Unweighted.

A row's weight is its `sample_weight` times its class's factor. `"balanced"` gives every class the
same total, and a dict leaves other classes at 1. A row of weight 0 is left out. A weight of 2 is
not quite a repeated row: n in equation 7 and the ridge readout's folds count rows.

# Awkward rows

These rules apply to the estimators and to jobs. Where none is triggered, the equations are the
paper's.

- A class of one row, or of identical rows: It takes the directions and scales of the largest class
  that has a spread.
- The same, or a class of two rows: Its mean gets noise of half that class's standard deviations, or
  a saved model would give back its rows. The noise is seeded by those rows, so a fit repeats.
  `fit_geometry` adds none.
- A class with at most half the rows of the largest, and at most two for each direction that the
  largest keeps: Its σₘ holds the variance of all the directions that it missed, so equation 9 would
  find every row near to it. There, and in the Gaussian readout's δ, σₘ is capped at the largest
  class's.
- A gross outlier, such as 9999 for "missing": The network is built without that row, with a note;
  training still sees it. A value is gross if a gap of ten times the range of its feature's ordinary
  values parts it from them. Values that over 5% of the rows or over half of a class reach are
  ordinary. A feature that is constant in 90% of the rows is not judged.
- A few features in much smaller units: Under `standardize=auto`, a feature with under a tenth of
  the largest range is enlarged to the others' spread within classes, unless it is constant in 90%
  of the rows, like a border pixel.
- Copied rows, as from oversampling or a join: The ridge readout merges them into one row with their
  total weight, so that no fold is scored on a copy of a fitted row. Equal rows stay apart if their
  labels differ, or if the features take so few values that new rows will repeat them too.
- A class with under a third of the largest one's rows or weight: Least squares shrinks its scores
  until it never wins. So the ridge readout stratifies its folds, and calibrates a gain and an
  offset for each class.

# Step sizes

`parametrization=scaled` applies to every `init` alike. The step sizes come from 2,048 training
rows, for H hidden units:

- After `readout=mean` or `none`, the logits are multiplied by the one gain of least log loss. A
  hidden weight's step is 1,900 / the mean 1-norm of the centred rows. An output weight's step is
  120 / √H / its activation's standard deviation. Above 500 units, both are multiplied by 500 / H.
  SGD peaks at a hundredth of `optimizer.lr`.
- After a fitted readout, the logits are calibrated already. A hidden weight's step moves a logit by
  at most 1,000 / H. An output weight's step is 100 / H / that deviation. SGD peaks at a tenth of
  `optimizer.lr`.

A random output layer predicts nothing, so its gain is close to 0, and in effect it starts at zero.
To study a random output layer itself, use `plain`.

# The ridge readout in detail

One-hot labels are regressed on the hidden activations, with ρ = β = 1 by default. The normal
equations are summed a chunk of rows at a time and solved in float64, in 16 H² bytes; with fewer
rows than units, the smaller system on the rows gives the same fit. Training rows that are held out
in turn choose the penalty, and the factor that turns the outputs into calibrated logits; the final
solve uses all rows.

If no class varies along the direction in which the classes differ, τ cuts that direction. So if
over a third of a class's *offset* from the overall mean lies outside all kept directions, that part
gets one more pair of gates. At τ = 0.9, none of our three image sets needs it.

Ridge works under any `init`: with `init=lsuv` it is an extreme learning machine (ELM). These keys
need it, though the first two also work with your own readout. Under a baseline `init`, those two
only set the width:

- `components`: k-means splits each class, and each cluster gets its own mean, directions and gates.
  A cluster with under 10 rows, or only identical ones, joins its neighbours. Clusters combine by
  OR, which the other readouts cannot express.
- `patches`: A patch is a random feature with those most correlated to it: in an image, its
  neighbours. On each, every class gets gates on the two directions where it varies most against a
  random rival class. These are generalised eigenvectors of the two covariances.
- `refits`: Least squares punishes a score above its target of 1, or below its 0. A refit moves such
  targets out of the way and solves the same, already factorised equations again. Repeated, this
  minimises the squared hinge loss. It computes no gradient and has no learning rate, but it is
  iterative, so the benchmark also shows `refits=0`.

`rank` fixes the directions per component in place of τ, under any readout. A class then has up to 2
× `components` × `rank` + 4 × `patches` gates, besides that pair. A job's subspace classifier uses
the same components and rank, which may not suit it.

# Sparse input

`fit` and the predicting methods take any SciPy sparse matrix or array, and give the dense result up
to rounding. Rows are made dense 16 MB at a time. So memory follows the non-zeros and the network,
while time grows with rows × features.

The network is dense, and on text τ keeps nearly a direction for each row. So set a `rank` for more
than a few thousand rows. `patches` makes a sample of up to 25,000 rows dense.
"""

from dataclasses import dataclass

from sgai._utils.checks import POSITIVE, Rule, checked
from sgai._utils.errors import InputError, warn
from sgai._utils.user_code import name_of, takes
from sgai.core.options import GeometryOptions, checked_options
from sgai.methods.base import Fitted, Keys, SigmoidMethod, TrainingSet, check_own_parts, is_own
from sgai.methods.options import (
    AUTO_INIT,
    AUTO_READOUT,
    NETWORK_OPTIONS,
    QUADRATIC_POINT,
    Readout,
    readout_traits,
)


@dataclass(kw_only=True)
class Slab(SigmoidMethod):
    init_scale: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(checked_options(vars(self), NETWORK_OPTIONS))
        if self.init == AUTO_INIT or self.readout == AUTO_READOUT:
            raise InputError("for init=auto and readout=blend, use sgai.AutoClassifier")
        any_unit = self.readout_traits.takes_any_unit
        allowed = {"components": any_unit, "patches": any_unit, "refits": self.readout == "ridge"}
        for name, is_allowed in allowed.items():
            if (value := getattr(self, name)) != NETWORK_OPTIONS[name].default and not is_allowed:
                raise InputError(
                    f"{name}={value} needs readout=ridge; got readout={name_of(self.readout)}"
                )
        if self.readout == "gaussian":
            if self.init != "sgai":
                raise InputError(f"readout=gaussian needs init=sgai; got init={name_of(self.init)}")
            rho, beta = self.rho_and_beta
            if not 0.01 <= rho * beta <= 10:
                raise InputError(
                    f"readout=gaussian needs beta * rho from 0.01 to 10, best at 2.29; "
                    f"got {rho * beta:.3g}, where the gates have no curvature"
                )

    @classmethod
    def from_keys(cls, keys: Keys) -> "Slab":
        """`init_args.scale` multiplies the hidden layer, unless a user's function takes it."""
        arguments, scale = dict(keys.get("init_args") or {}), 1.0
        if "scale" in arguments and not (
            is_own(keys["init"]) and takes("init", keys["init"], "scale")
        ):
            scale = checked("init_args.scale", arguments.pop("scale"), POSITIVE)
        method = super().from_keys({**keys, "init_args": arguments})
        method.init_scale = scale
        return method

    @classmethod
    def built_in_arguments(cls, config: Keys) -> dict[str, Rule]:
        return {} if config["readout"] == "gaussian" else {"scale": POSITIVE}

    def fit(self, data: TrainingSet) -> Fitted:
        from sgai.methods.slab.fit import fit

        return fit(data, self)

    @classmethod
    def name_parts(cls, config: Keys) -> list[str]:
        size = next(key for key in ("width", "rank", "tau") if config[key] is not None)
        cut = f"tau{config['tau']:g}" if size == "tau" else f"{size}{config[size]}"
        return [*super().name_parts(config), cut]

    def check_import_paths(self) -> None:
        check_own_parts(self.init, self.readout)

    def warn_about_options(self) -> None:
        rho, beta = self.rho_and_beta
        if self.readout == "gaussian" and (abs(rho * beta - QUADRATIC_POINT) > 0.5 or beta > 1):
            warn(
                f"readout=gaussian is accurate only with beta * rho near 2.29 and beta below 1; "
                f"got rho={rho:.3g} and beta={beta:.3g}"
            )

    @property
    def readout_traits(self) -> Readout:
        return readout_traits(self.readout)

    @property
    def rho_and_beta(self) -> tuple[float, float]:
        """The values in effect: the given ones, else the readout's defaults."""
        rho, beta = self.readout_traits.rho, self.readout_traits.beta
        if self.readout == "gaussian" and self.beta:  # for this readout, one follows from the other
            rho = QUADRATIC_POINT / self.beta
        if self.readout == "gaussian" and self.rho:
            beta = QUADRATIC_POINT / self.rho
        return self.rho or rho, self.beta or beta

    def n_linear_units(self, n_classes: int) -> int:
        return n_classes if self.readout_traits.needs_linear_units else 0

    def geometry_options(self, n_classes: int) -> GeometryOptions:
        return GeometryOptions(
            self.tau,
            self.rank,
            self.solver,
            self.components,
            self.patches,
            self.seed,
            with_offsets=self.readout_traits.takes_any_unit,
            n_gates=self.width and self.width - self.n_linear_units(n_classes),
        )
