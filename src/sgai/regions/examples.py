"""The command's shapes: built in, or from a GeoJSON or WKT file."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely

from sgai._utils.errors import InputError, unreadable


def disk(x: float, y: float, radius: float) -> shapely.Polygon:
    return shapely.Point(x, y).buffer(radius, quad_segs=128)


def spiral() -> shapely.Polygon:
    angles = np.linspace(np.pi / 2, 5.5 * np.pi, 600)
    line = shapely.LineString(np.c_[np.cos(angles), np.sin(angles)] * angles[:, None] / angles[-1])
    return line.buffer(0.09, quad_segs=32)


EXAMPLES: dict[str, Callable[[], shapely.Geometry]] = {
    "disk": lambda: disk(0, 0, 1),
    "two_disks": lambda: disk(-0.55, -0.3, 0.45) | disk(0.6, 0.35, 0.4),
    "ring": lambda: disk(0, 0, 1) - disk(0, 0, 0.6),
    "spiral": spiral,
}


def read_shape(name: str) -> shapely.Geometry:
    if name in EXAMPLES:
        return EXAMPLES[name]()
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"shape must be {', '.join(EXAMPLES)}, or a file; {name} does not exist")
    with unreadable(path, "GeoJSON or WKT file"):
        content = path.read_bytes()
        # Non-ASCII characters occur only in names, which are ignored, so replacing them is safe.
        text = content.decode(json.detect_encoding(content), errors="replace").strip()
        if not text.startswith("{"):
            # PostGIS puts SRID=…; first. Each geometry starts a line, and may take several.
            parts = re.split(r"(?<=\))\s*[\r\n]\s*(?=[A-Za-z])", re.sub(r"SRID=\d+;", "", text))
            return shapely.GeometryCollection(list(shapely.from_wkt(parts)))
        return geometry_of(json.loads(text))


def geometry_of(item: dict | None) -> shapely.Geometry:
    """Parses GeoJSON. Unlike shapely.from_geojson, it accepts a feature with no geometry."""
    if item is None:
        return shapely.GeometryCollection()
    if item["type"] == "FeatureCollection":
        return shapely.GeometryCollection([geometry_of(feature) for feature in item["features"]])
    if item["type"] == "Feature":
        return geometry_of(item.get("geometry"))
    return shapely.geometry.shape(item)
