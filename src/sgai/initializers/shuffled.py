"""`init=shuffled`: S-GAI on shuffled labels. It keeps all of the method but what the classes add.

The output layer is made as for S-GAI: the mean readout's is the same, and a fitted one gets the
true labels.
"""

from dataclasses import replace

import torch
from torch import nn

from sgai.geometry.fit import decompose_classes
from sgai.initializers import class_directions, slabs
from sgai.initializers.protocol import LayerContext, SlabContext


def initialize(layer: nn.Linear, context: SlabContext | LayerContext) -> None:
    order = torch.randperm(len(context.labels), generator=context.generator)
    labels = context.labels[order]
    if isinstance(context, LayerContext):
        class_directions.initialize(layer, replace(context, labels=labels))
        return
    # At the same τ, mixed classes would keep more directions, and the network would be wider.
    classes = context.geometry.classes
    options = replace(context.options.geometry_options(len(classes)), n_gates=layer.out_features)
    inputs = replace(context.inputs, cache=context.inputs.cache.at("shuffled", labels))
    geometry = decompose_classes(inputs, labels, classes, options)
    slabs.initialize(layer, replace(context, labels=labels, geometry=geometry))
