"""Run benchmark suites, print their tables and save them as Markdown."""

import argparse
import platform
import warnings
from importlib import import_module, metadata
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from .tools import Options

# A suite is a module of this folder that defines `run`. Its text is searched, so that
# listing the suites does not import the peers of all of them.
SUITES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[a-z]*.py")
    if "\ndef run(" in path.read_text(encoding="utf-8")
)


def describe_machine(options: Options) -> str:
    versions = ", ".join(
        f"{name} {metadata.version(name)}"
        for name in ("numpy", "scipy", "scikit-learn", "torch", "skorch")
    )
    device = (
        "CPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    )
    python = f"Python {platform.python_version()}"
    return f"{platform.machine()}, one thread, {device}, {python}, {versions}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"default: all of {', '.join(SUITES)}"
    )
    parser.add_argument(
        "--quick", action="store_true", help="small sizes, no outside data"
    )
    parser.add_argument("--device", default="cpu", help="cpu or cuda, for the networks")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suites {sorted(unknown)}; choose from {SUITES}")
    if arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error("torch sees no GPU; use --device cpu")

    options = Options(arguments.quick, arguments.device)
    folder = Path(__file__).parent / "results"
    folder.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name in arguments.suites or SUITES:
        suite = import_module(f".{name}", __package__)
        parts = [f"## {name}\n\n{describe_machine(options)}\n"]
        print(parts[0])
        with threadpool_limits(1):
            for table in suite.run(options):
                print(table, flush=True)
                parts.append(table)
        (folder / f"{name}{'_quick' * options.quick}.md").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
