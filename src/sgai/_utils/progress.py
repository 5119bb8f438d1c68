"""Progress bars that show on a terminal only, and vanish when done."""

import os

from tqdm import tqdm


def progress_bar(description: str, total: int, unit: str, *, show: bool = True) -> tqdm:
    show = show and not os.environ.get("TQDM_DISABLE")  # parallel jobs' bars would overlap
    # To tqdm, disable=None means "unless stderr is a terminal".
    return tqdm(
        desc=description, total=total, unit=unit, leave=False, disable=None if show else True
    )
