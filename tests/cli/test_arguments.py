import sys

import pytest

from sgai.cli import predict
from sgai.cli.arguments import read_keys


@pytest.mark.parametrize("separator", [*"|#,;: ", "tab"])
def test_a_separator_arrives_as_it_was_typed(monkeypatch, separator):
    monkeypatch.setattr(
        sys, "argv", ["predict", "model=m", "input=i", f"sep={separator}", "header=2"]
    )
    keys = read_keys("", predict.KEYS)
    assert (keys["sep"], keys["header"]) == (separator, 2)
