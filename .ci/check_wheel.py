"""Run the quickstart outside the checkout, from the wheel and from a git URL.

The dependencies are this environment's, but the optional ones are made unimportable.
The git URL installs the last commit.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = """
import runpy, sys
from importlib.machinery import PathFinder
from pathlib import Path

HIDDEN = {"lightgbm", "matplotlib", "onnx", "pandas", "polars", "skl2onnx"}

class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, *args):
        return None if name in HIDDEN else super().find_spec(name, *args)

sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
import skcredal

package = Path(skcredal.__file__).resolve().parent
assert package.parent == Path(sys.argv[1]).resolve(), package
assert (package / "py.typed").exists()
runpy.run_path("quickstart.py", run_name="__main__")
try:
    skcredal.plot.ReliabilityDisplay.from_predictions([0, 1], [0.2, 0.8])
except ImportError as error:
    assert "[plot]" in str(error), error
else:
    raise AssertionError("A plot was drawn without matplotlib.")
try:
    import skcredal.onnx
except ImportError as error:
    assert "[onnx]" in str(error), error
else:
    raise AssertionError("skcredal.onnx was imported without onnx.")
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments: str | Path, **variables: str) -> None:
            command, env = [sys.executable, *arguments], os.environ | variables
            subprocess.run(command, cwd=folder, env=env, check=True)

        # The wheel is built from the source archive, so both are checked.
        python("-m", "build", "--quiet", "--outdir", "dist", ROOT)
        (wheel,) = Path(folder).glob("dist/*.whl")
        shutil.copy(ROOT / "examples" / "quickstart.py", folder)
        for site, source in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}")):
            python("-m", "pip", "install", "-q", "--no-deps", "--target", site, source)
            python("-c", SCRIPT, site, PYTHONPATH=str(Path(folder, site)))


if __name__ == "__main__":
    main()
