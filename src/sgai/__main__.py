"""The `sgai` command, and `python -m sgai`. It imports only the subcommand that it runs."""

import sys
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module, metadata
from pathlib import Path

# Each is a module of `sgai.cli` with a function `main`.
COMMANDS = {
    "train": "Build a network from data, train it and score it: one job, or a sweep",
    "predict": "Write each sample's class and probabilities",
    "report": "Write report.html, tables and figures for finished jobs",
    "update": "Add rows to a model, or change its classes",
    "export": "Write a model as an ONNX file",
    "regions": "Compile a shape into a network",
    "tropical": "Draw a ReLU network's regions, boundary and tropical curve",
}


def help_text() -> str:
    return "\n".join(
        [
            "usage: sgai COMMAND [KEY=VALUE ...]\n",
            *(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()),
            "\nsgai COMMAND --help lists a command's keys, and sgai --version shows the version.",
        ]
    )


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print(help_text())
    elif name == "--version":
        print(f"sgai {metadata.version('sgai')}")
    elif name in COMMANDS:
        add_current_folder_to_path()
        sys.argv = [f"sgai {name}", *arguments]  # Hydra reads its arguments from here
        import_module(f"sgai.cli.{name}").main()
    else:
        advice = get_close_matches(name, COMMANDS, 1) or COMMANDS
        sys.exit(f"error: {name!r} is not a command: try {', '.join(advice)}")


def add_current_folder_to_path() -> None:
    """Lets a config name the user's own modules. `python -m` does this, but a script does not."""
    with suppress(OSError):  # the folder may have been deleted
        folder = str(Path.cwd())
        if not getattr(sys.flags, "safe_path", False) and sys.path[:1] != [folder]:
            sys.path.insert(0, folder)


if __name__ == "__main__":
    main()
