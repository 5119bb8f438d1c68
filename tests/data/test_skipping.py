"""With `skip_unreadable`, a spoilt file gives what it gives without its spoilt rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import image_tree
from tables import content, measurements

from sgai._utils.errors import InputError
from sgai.data.image_folder import read_folder
from sgai.data.tables.reading import read_table

FRAME = measurements(np.random.default_rng(0), 90, gap=1.5)
LINES = FRAME.to_csv(index=False).splitlines(keepends=True)
SPOILT = {
    "short": "1,2\n",
    "long": "1,2,3,4,5,low\n",
    "quote": '1,2,3,"4,low\n',
    "text": "1,2,oops,4,another class\n",
    "infinite": "1,inf,3,4,low\n",
    "no label": "1,2,3,4,\n",
}


@pytest.mark.parametrize("name", ["train", "test"])
@pytest.mark.parametrize("faults", [[fault] for fault in SPOILT] + [list(SPOILT)], ids="+".join)
def test_rows_of_a_csv(tmp_path, caplog, faults, name):
    def read(lines, **keys):
        (tmp_path / "train").write_text("".join(LINES))
        (tmp_path / name).write_text("".join(lines))
        test_path = tmp_path / name if name == "test" else None
        return content(read_table(tmp_path / "train", test_path=test_path, **keys))

    lines = [*LINES[:20], *(SPOILT[fault] for fault in faults), *LINES[20:]]
    with pytest.raises(InputError, match=r"row 2\d.*skip_unreadable=true"):
        read(lines)
    assert read(lines, skip_unreadable=True) == read(LINES)
    assert f"skipped {len(faults)} of {90 + len(faults)} rows" in caplog.text


@pytest.mark.parametrize("kind", ["parquet", "xlsx"])
def test_rows_of_other_formats(tmp_path, caplog, kind):
    def read(frame, **keys):
        getattr(frame, f"to_{kind.replace('xlsx', 'excel')}")(tmp_path / f"t.{kind}", index=False)
        return content(read_table(tmp_path / f"t.{kind}", **keys))

    frame = pd.concat([FRAME[:1].assign(grade=None), FRAME[:2].assign(mass=1e35), FRAME])
    assert read(frame, skip_unreadable=True) == read(FRAME)
    assert "skipped 3 of 93 rows" in caplog.text


def test_a_file_without_a_readable_row_is_refused(tmp_path):
    FRAME.assign(grade="").to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="none of the 90 rows can be read"):
        read_table(tmp_path / "t.csv", label="grade", skip_unreadable=True)


def test_images(tmp_path, caplog):
    whole = min(image_tree(tmp_path)).read_bytes()
    expected = read_folder(tmp_path).fingerprint
    (tmp_path / "train/cat/empty.jpg").touch()
    (tmp_path / "train/dog/cut.png").write_bytes(whole[:-40])
    (tmp_path / "test/dog/page.jpg").write_text("<html>Not found</html>")
    (tmp_path / "test/dog/gone.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"empty.jpg is not a readable[^<]*skip_unreadable=true"):
        read_folder(tmp_path)
    assert read_folder(tmp_path, skip_unreadable=True).fingerprint == expected
    assert "skipped 4 of 26 images" in caplog.text
