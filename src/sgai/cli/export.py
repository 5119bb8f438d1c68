"""python -m sgai.export model=JOB: writes the network as an ONNX file."""

from pathlib import Path

from sgai._utils.checks import Option
from sgai.cli.arguments import FILE, REQUIRED, read_keys
from sgai.cli.usage_errors import exit_on_usage_error

KEYS = {
    "model": Option(REQUIRED, FILE, "A job's folder, or its model.safetensors"),
    "output": Option(Path("model.onnx"), FILE, "An .onnx file, which is replaced"),
}


def main() -> None:
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS)
        from sgai.models.onnx_file import write_onnx
        from sgai.models.storage import load  # torch takes seconds to import

        write_onnx(load(keys["model"]), keys["output"])
        print(f"wrote {keys['output']}")
