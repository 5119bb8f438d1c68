"""python -m sgai.export model=JOB: writes the network as an ONNX file."""

from pathlib import Path

from sgai.cli.keys import FILE, REQUIRED, Key, read_keys
from sgai.cli.mistakes import exit_on_mistake

KEYS = {
    "model": Key(REQUIRED, FILE, "a job's folder, or its model.safetensors"),
    "output": Key(Path("model.onnx"), FILE, "an .onnx file, which is replaced"),
}


def main() -> None:
    with exit_on_mistake():
        keys = read_keys(__doc__, KEYS)
        from sgai.networks.storage import load  # torch takes seconds to import
        from sgai.prediction.onnx_file import write_onnx

        write_onnx(load(keys["model"]), keys["output"])
        print(f"wrote {keys['output']}")


if __name__ == "__main__":
    main()
