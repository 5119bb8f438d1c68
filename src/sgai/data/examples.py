"""Single samples as a report shows them: a text, or a thumbnail of a photograph."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from sgai.data import images
from sgai.data.archives import unpacked
from sgai.data.dataset import Examples
from sgai.data.images import Levels

MAX_CHARACTERS, THUMBNAIL_SIDE = 400, 128


def text_examples(file: Path, row_numbers: Sequence[int], texts: Sequence[str]) -> Examples:
    return lambda rows: [
        {"place": f"{file.name}, row {row_numbers[i]}", "text": shortened(texts[i])} for i in rows
    ]


def shortened(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}…"


def image_examples(source: Path, root: Path, files: Sequence[Path], levels: Levels) -> Examples:
    """The files lay under `root` while `source`, which may be an archive, was unpacked."""

    def examples(rows: Sequence[int]) -> list[dict[str, str]]:
        names = [files[i].relative_to(root) for i in rows]
        with unpacked(source) as again:
            return [
                {"place": str(name), "thumbnail": thumbnail(again / name, levels)} for name in names
            ]

    return examples


def thumbnail(path: Path, levels: Levels) -> str:
    """A JPEG in base64, of the pixels alone: Pillow would copy the file's comment."""
    image, content = images.read_photograph(path, THUMBNAIL_SIDE, levels), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    Image.frombytes(image.mode, image.size, image.tobytes()).save(content, "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()
