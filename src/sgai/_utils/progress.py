"""Progress bars that show only on a terminal or in a notebook, and vanish when done."""

import os
import sys

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str, *, show: bool = True) -> tqdm:
    show = show and not os.environ.get("TQDM_DISABLE")  # parallel jobs' bars would overlap
    # To tqdm, disable=None means "unless stderr is a terminal". A notebook's is none.
    hidden = False if "ipykernel" in sys.modules else None
    return tqdm(
        desc=description, total=total, unit=unit, leave=False, disable=hidden if show else True
    )
