"""sgai export model=JOB: writes the network as an ONNX file."""

from pathlib import Path

from sgai._utils.checks import Option, one_of
from sgai.cli.arguments import FILE, REQUIRED, exit_on_usage_error, read_keys

KEYS = {
    "model": Option(REQUIRED, FILE, "A job's folder, or its model.safetensors"),
    "output": Option(Path("model.onnx"), FILE, "An .onnx file, which is replaced"),
    "inputs": Option(
        "features",
        one_of("features", "columns"),
        "What the graph takes: one matrix of encoded features, or each of a table's columns",
    ),
}


def main() -> None:
    with exit_on_usage_error():
        keys = read_keys(__doc__, KEYS)
        from sgai.storage.model_file import load  # torch takes seconds to import
        from sgai.storage.onnx_file import write_onnx

        write_onnx(load(keys["model"]), keys["output"], keys["inputs"])
        print(f"wrote {keys['output']}")
