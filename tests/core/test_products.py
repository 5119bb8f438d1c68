"""Products are exact, and `full_precision` leaves a caller's TF32 settings as they were."""

import subprocess

import pytest
import torch
from fork_server import warm_python

from sgai.core.products import add_lower_gram, row_products

# Not all of torch's first state can be set again, so this runs in a process of its own.
SCRIPT = """
import itertools, torch
from sgai.core.products import full_precision

b = torch.backends
PARENTS, PRODUCTS = [b, b.cudnn], [b.cuda.matmul, b.mkldnn.matmul]

def attempt(read):
    try:
        return read()
    except RuntimeError:
        return "mixed"

def state():
    levels = [*PARENTS, b.mkldnn, *PRODUCTS, b.cudnn.conv, b.cudnn.rnn]
    older = torch.get_float32_matmul_precision, lambda: b.cuda.matmul.allow_tf32
    older += (lambda: b.cudnn.allow_tf32,)
    return [level.fp32_precision for level in levels] + [attempt(read) for read in older]

def states_after(older, values, kind):
    torch.set_float32_matmul_precision(older)
    for level, value in zip(PARENTS + PRODUCTS, values):
        level.fp32_precision = value
    if kind:
        with full_precision(torch.device(kind)):
            levels = PRODUCTS + [b.cudnn.conv, b.cudnn.rnn] * (kind == "cuda")
            assert {level.fp32_precision for level in levels} <= {"ieee", "none"}
    seen = [state()]
    for level, value in itertools.product(PARENTS, ["tf32", "ieee", "none"]):
        level.fp32_precision = value  # a level that is unset follows, and one that is set does not
        seen.append(state())
    return seen

for older in ("highest", "high", "medium"):
    for values in itertools.product(["none", "ieee", "tf32"], repeat=4):
        expected = states_after(older, values, None)
        for kind in ("cpu", "cuda"):
            assert states_after(older, values, kind) == expected, (kind, values)
"""


def test_every_tf32_setting_is_restored_exactly():
    done = subprocess.run([warm_python(), "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("shape", [(30, 7), (2048, 580), (300, 1030)])
@pytest.mark.parametrize("by_column", [False, True])
def test_both_libraries_give_the_products_of_float64(shape, by_column):
    rows = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    rows = rows.T.contiguous().T if by_column else rows
    exact, total = rows.double(), torch.zeros(shape[1], shape[1], dtype=torch.float64)
    add_lower_gram(total, rows)
    torch.testing.assert_close(total.tril(), (exact.T @ exact).tril(), rtol=1e-5, atol=0)
    torch.testing.assert_close(
        row_products(rows, rows).double(), exact @ exact.T, rtol=1e-5, atol=0
    )
