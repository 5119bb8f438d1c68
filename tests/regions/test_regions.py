"""Gates satisfy the paper's bounds, and covers leave no gap."""

import json

import numpy as np
import pytest
import shapely
import torch
from helpers import command
from PIL import Image

from sgai.regions import (
    Polytope,
    compile_half_space,
    compile_polytope,
    compile_shape,
    compile_union,
    cover,
)
from sgai.regions.comparison import diameter
from sgai.regions.covers import convex_parts
from sgai.regions.examples import EXAMPLES, read_shape


def scores(network, points):
    rows = torch.tensor(points, dtype=network[0].weight.dtype)
    return torch.cat([network(some)[:, 0].detach() for some in rows.split(2048)]).numpy()


def random_polytope(random, d, n_faces):
    """A, c and a centre at depth 0.2 or more. The rows of A differ widely in length."""
    A, centre = random.normal(size=(n_faces, d)), random.normal(size=d)
    A *= 10 ** random.uniform(-3, 3, (n_faces, 1))
    room = random.uniform(0.2, 0.5, n_faces) * np.linalg.norm(A, axis=1)
    return A, A @ centre + room, centre


def depths(A, c, points):
    return ((c - points @ A.T) / np.linalg.norm(A, axis=1)).min(1)


@pytest.mark.parametrize("d", [1, 2, 7, 100])
def test_lemma_1(d):
    random = np.random.default_rng(d)
    for margin, error in 10 ** random.uniform(-3, -0.5, (10, 2)):
        a, c = 7 * random.normal(size=d), random.normal()
        gate = compile_half_space(a, c, margin, error=error, dtype=torch.float64)
        points = random.normal(size=(100, d))
        on_plane = points - np.outer(points @ a - c, a) / (a @ a)
        step = margin * a / np.linalg.norm(a)
        # At the margin itself the error is sigmoid(−κδ), just below the lemma's exp(−κδ).
        np.testing.assert_allclose(scores(gate, on_plane + step), error / (1 + error), rtol=1e-6)
        np.testing.assert_allclose(scores(gate, on_plane - step), 1 / (1 + error), rtol=1e-6)


@pytest.mark.parametrize(("d", "n_faces"), [(1, 2), (2, 3), (2, 200), (5, 30), (40, 9)])
def test_proposition_1(d, n_faces):
    random = np.random.default_rng(n_faces)
    A, c, centre = random_polytope(random, d, n_faces)
    points = centre + random.normal(size=(5000, d)) * random.uniform(0, 0.5, (5000, 1))
    G, depth = scores(compile_polytope(Polytope(A, c), 0.05), points), depths(A, c, points)
    np.testing.assert_allclose(Polytope(A, c).depth(points), depth, atol=1e-12)
    assert G[depth >= 0.05].min() > 0 > G[depth < 0].max()


def test_a_point_at_the_margin_of_every_face_at_once():
    network = compile_polytope(Polytope(np.eye(300), np.full(300, 0.01)), 0.01)
    assert scores(network, np.zeros((1, 300)))[0] == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize(("d", "n_pieces"), [(1, 1), (2, 2), (2, 200), (3, 30), (8, 200)])
def test_a_union_keeps_its_margin(d, n_pieces):
    random = np.random.default_rng(n_pieces)
    pieces = [random_polytope(random, d, random.integers(6 * d, 8 * d)) for _ in range(n_pieces)]
    centres = np.array([centre for _, _, centre in pieces])[random.integers(n_pieces, size=4000)]
    points = centres + random.normal(size=(4000, d)) * random.uniform(0, 1, (4000, 1))
    F = scores(compile_union([Polytope(A, c) for A, c, _ in pieces], margin=0.05), points)
    depth = np.max([depths(A, c, points) for A, c, _ in pieces], axis=0)
    assert F[depth >= 0.05].min() > 0 > F[depth <= -0.05].max()


def test_200_pieces_all_at_the_margin_of_one_point():
    angles = np.linspace(0, 2 * np.pi, 200)
    pieces = [Polytope([[np.cos(angle), np.sin(angle)]], [-0.1]) for angle in angles]
    assert scores(compile_union(pieces, 0.1), np.zeros((1, 2)))[0] == pytest.approx(-0.25, abs=1e-4)


def test_the_sharpness_exceeds_its_lower_bound():
    for m in (2, 10, 100):
        network = compile_polytope(Polytope(np.eye(m), np.ones(m)), 1, dtype=torch.float64)
        kappa = network[0].bias[0].item()
        depth = np.log(2 * m - 1) / kappa  # where κ · depth is just enough
        assert depth < 1
        assert scores(network, np.full((1, m), 1 - depth))[0] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("n_pieces", "least"), [(2, 2.20), (10, 5.89), (100, 10.59)])
def test_lambda_exceeds_its_lower_bound(n_pieces, least):
    network = compile_union([Polytope([[1]], [0])] * n_pieces, 0.1)
    ours, far_outside = network[2].weight[0, 0].item(), np.array([[99.0]])

    def score_at(lam):
        layer = network[2]
        layer.weight.data, layer.bias.data = (
            lam * torch.eye(n_pieces),
            torch.full([n_pieces], -lam / 2),
        )
        return scores(network, far_outside)[0]

    assert score_at(least - 0.01) > 0 > score_at(least + 0.01)
    assert ours > least


def test_pieces_that_only_touch_leave_a_hole():
    quadrants = [Polytope([[x, 0], [0, y]], [0, 0]) for x in (-1, 1) for y in (-1, 1)]
    assert scores(compile_union(quadrants, 0.1), np.zeros((1, 2)))[0] < 0


def test_the_margin_holds_beyond_a_very_acute_corner():
    network = compile_union([Polytope([[0.001, 1], [0.001, -1]], [0, 0])] * 200, 0.1)
    angles = np.linspace(-1.57, 1.57, 999)
    assert scores(network, 0.1 * np.c_[np.cos(angles), np.sin(angles)]).max() < 0


def test_the_layers_are_ordinary_and_draw_no_random_numbers():
    state = torch.get_rng_state()
    network = compile_shape(shapely.box(0, 0, 1, 1), 0.2)
    assert torch.equal(state, torch.get_rng_state())
    assert [type(layer).__name__ for layer in network] == [*["Linear", "Sigmoid"] * 2, "Linear"]
    network(torch.tensor([[0.0, 0.05]])).sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())


def star(seed):
    random = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 30, endpoint=False)
    spikes = shapely.Polygon(
        np.c_[np.cos(angles), np.sin(angles)] * random.uniform(0.1, 1, (30, 1))
    )
    return spikes - shapely.MultiPoint(random.normal(0, 0.3, (6, 2))).buffer(0.06)


SHAPES = {name: make() for name, make in EXAMPLES.items()} | {
    **{f"star {seed}": star(seed) for seed in range(4)},
    "a chessboard": shapely.union_all(
        [shapely.box(i, j, i + 1, j + 1) for i in range(5) for j in range(5) if (i + j) % 2]
    ),
    "a slit and a pinhole": shapely.box(0, 0, 1, 1)
    - shapely.box(0.5, 0.3, 0.5001, 2)
    - shapely.box(0.2, 0.2, 0.201, 0.201),
    "an island in a lake": EXAMPLES["ring"]() | shapely.box(-0.1, -0.1, 0.1, 0.1),
}


@pytest.mark.parametrize("name", SHAPES)
def test_no_point_beyond_the_margin_is_wrong(name):
    shape, random = SHAPES[name], np.random.default_rng(0)
    margin = 0.005 * diameter(shape)
    uniform = random.uniform(*np.reshape(shape.buffer(0.1).bounds, (2, 2)), (30_000, 2))
    # Gaps would show along the seams, and spikes just beyond the margin.
    seams = [
        shapely.Polygon(part).exterior
        for part in convex_parts(shape.buffer(-margin / 2).simplify(margin / 8))
    ]
    lines = [*seams, shape.buffer(1.005 * margin).boundary, shape.buffer(-1.005 * margin).boundary]
    points = np.r_[uniform, shapely.get_coordinates(shapely.segmentize(lines, margin / 2))]
    is_predicted, is_inside = (
        scores(compile_shape(shape, margin), points) > 0,
        shapely.contains_xy(shape, *points.T),
    )
    assert (
        shapely.distance(shape.boundary, shapely.points(points[is_predicted != is_inside]))
        <= margin
    ).all()
    if name in EXAMPLES:
        assert (is_predicted & is_inside)[:30_000].sum() >= 0.98 * (is_predicted | is_inside)[
            :30_000
        ].sum()


@pytest.mark.parametrize("name", SHAPES)
def test_convex_parts_tile_the_shape(name):
    parts = [shapely.Polygon(corners) for corners in convex_parts(SHAPES[name])]
    assert sum(part.convex_hull.area for part in parts) == pytest.approx(SHAPES[name].area)
    assert (shapely.union_all(parts) ^ SHAPES[name]).area < 1e-9


@pytest.mark.parametrize("radius", [0.12, np.linspace(0.05, 0.2, 150)])
def test_a_point_cloud(radius):
    random = np.random.default_rng(0)
    centres, points = random.uniform(-1, 1, (150, 2)), random.uniform(-1.3, 1.3, (20_000, 2))
    F = scores(compile_shape(centres, 0.02, radius=radius), points)
    depth = (radius - np.linalg.norm(points[:, None] - centres, axis=2)).max(1)
    assert F[depth > 0.02].min() > 0 > F[depth < -0.02].max()


def test_disks_and_tiles_that_only_just_meet_leave_no_hole():
    angles = np.arange(3) * 2 * np.pi / 3 + 0.1
    disks = compile_shape(np.c_[np.cos(angles), np.sin(angles)], 0.02, radius=1 + 1e-6)
    tiles = [shapely.box(x, y, x + 1, y + 1) for x in (-1, 0) for y in (-1, 0)]
    for network in (
        disks,
        compile_shape(shapely.MultiPolygon(tiles), 0.02),
        compile_shape(np.array(tiles), 0.02),
    ):
        assert scores(network, np.zeros((1, 2)))[0] > 0


def test_map_coordinates_need_float64():
    field = shapely.box(5e6, 5e6, 5e6 + 100, 5e6 + 100)
    with pytest.raises(ValueError, match="float64"):
        compile_shape(field, 0.5)
    network = compile_shape(field, 0.5, dtype=torch.float64)
    assert (scores(network, 5e6 + np.array([[0.5, 0.5], [-0.5, 50]])) > 0).tolist() == [True, False]


BAD_INPUTS = {
    "row 1 of A is 0": lambda: Polytope([[1, 0], [0, 0]], [1, 1]),
    r"c must have shape \(1\)": lambda: Polytope([[1, 0]], [1, 1]),
    "NaN": lambda: Polytope([[1, np.nan]], [1]),
    "one or more": lambda: compile_union([], 0.1),
    "differ in dimension": lambda: compile_union(
        [Polytope([[1]], [1]), Polytope([[1, 1]], [1])], 1
    ),
    "margin must be a number above 0": lambda: compile_union([Polytope([[1]], [1])], 0),
    "Self-intersection": lambda: cover(shapely.Polygon([(0, 0), (1, 1), (1, 0), (0, 1)]), 0.1),
    "LineString has no area": lambda: cover(shapely.LineString([(0, 0), (1, 1)]), 0.1),
    "give a radius": lambda: cover([[0, 0], [1, 0], [0, 1]], 0.1),
    "nowhere thicker": lambda: cover(shapely.box(0, 0, 1, 0.05), 0.1),
    "is empty": lambda: cover(shapely.Polygon(), 0.1),
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_bad_input_gets_a_clear_error(message):
    with pytest.raises(ValueError, match=message):
        BAD_INPUTS[message]()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_of_shapes(tmp_path, encoding):
    shape = SHAPES["star 0"]
    features = [
        {"type": "Feature", "properties": {"name": "é"}, "geometry": geometry}
        for geometry in (shapely.geometry.mapping(shape), None)
    ]
    geojson = json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False)
    for text in (geojson, shapely.to_wkt(shape, rounding_precision=-1)):
        (tmp_path / "a").write_text(f"\r\n{text}\r\n", encoding)
        assert (shapely.union_all([read_shape(str(tmp_path / "a"))]) ^ shape).area < 1e-12
        (tmp_path / "a").write_text(text[:-9], encoding)
        with pytest.raises(ValueError, match="not a readable GeoJSON or WKT"):
            read_shape(str(tmp_path / "a"))


def test_a_wkt_file_with_several_geometries(tmp_path):
    text = f"SRID=4326;{shapely.box(0, 0, 1, 1)}\nPOLYGON (\n(2 0, 4 0, 4 2, 2 0)\n)"
    (tmp_path / "a.wkt").write_text(text)
    assert read_shape(str(tmp_path / "a.wkt")).area == 3


@pytest.mark.figures
def test_the_command_on_a_shape_far_from_the_origin(tmp_path):
    (tmp_path / "é (1).wkt").write_text(shapely.box(5e6, 0, 5e6 + 9, 5).wkt)
    done = command(tmp_path, "shape=é (1).wkt", "steps=20", module="sgai.regions")
    rows = [line.split() for line in done.stdout.splitlines()[3:7]]
    assert [row[0] for row in rows] == ["compiled", "compiled", "Xavier", "Xavier"], done.stderr
    assert float(rows[0][-3]) > 0.98 > float(rows[2][-3])
    assert rows[0][-1] == "0"
    assert Image.open(tmp_path / "outputs/regions.png").width > 1000
