"""`full_precision` leaves a caller's TF32 settings as they were, including which are unset."""

import subprocess

from fork_server import warm_python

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
    levels = [*PARENTS, b.mkldnn, *PRODUCTS, b.cudnn.conv]
    older = torch.get_float32_matmul_precision, lambda: b.cuda.matmul.allow_tf32
    return [level.fp32_precision for level in levels] + [attempt(read) for read in older]

def states_after(older, values, is_used):
    torch.set_float32_matmul_precision(older)
    for level, value in zip(PARENTS + PRODUCTS, values):
        level.fp32_precision = value
    if is_used:
        with full_precision(torch.device("cpu")):
            assert {level.fp32_precision for level in PRODUCTS} <= {"ieee", "none"}
    seen = [state()]
    for level, value in itertools.product(PARENTS, ["tf32", "ieee", "none"]):
        level.fp32_precision = value  # a level that is unset follows, and one that is set does not
        seen.append(state())
    return seen

for older in ("highest", "high", "medium"):
    for values in itertools.product(["none", "ieee", "tf32"], repeat=4):
        assert states_after(older, values, True) == states_after(older, values, False), values
"""


def test_every_tf32_setting_is_restored_exactly():
    done = subprocess.run([warm_python(), "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
