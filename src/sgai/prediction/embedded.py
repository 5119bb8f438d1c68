"""Finds the backbone that a model file names."""

from typing import NamedTuple

from sgai._utils.cache import NO_CACHE, Cache
from sgai._utils.errors import InputError
from sgai.data.backbones.embedder import Embedder
from sgai.models.storage import SavedNetwork


class BackboneSource(NamedTuple):
    name: str | None = None  # in place of the name in the file
    cache: Cache = NO_CACHE

    def embedder(self, model: SavedNetwork) -> Embedder | None:
        if not (record := model.preprocessing.get("backbone")):
            if self.name:
                raise InputError("backbone has no effect: this model was built without one")
            return None
        name = self.name or record["name"]
        return Embedder(model.preprocessing["kind"], name, self.cache, expected=record)
