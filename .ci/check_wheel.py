"""Build the wheel, and run the quickstart from it outside the checkout.

The dependencies are this environment's, but matplotlib is made unimportable.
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
from pathlib import Path

sys.modules["matplotlib"] = None
import skcredal

package = Path(skcredal.__file__).resolve().parent
assert package.parent == Path("site").resolve(), package
assert (package / "py.typed").exists()
runpy.run_path("quickstart.py", run_name="__main__")
try:
    skcredal.plot.ReliabilityDisplay.from_predictions([0, 1], [0.2, 0.8])
except ImportError as error:
    assert "[plot]" in str(error), error
else:
    raise AssertionError("A plot was drawn without matplotlib.")
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def python(*arguments: str | Path, **variables: str) -> None:
            command, env = [sys.executable, *arguments], os.environ | variables
            subprocess.run(command, cwd=folder, env=env, check=True)

        # The wheel is built from the source archive, so both are checked.
        python("-m", "build", "--quiet", "--outdir", "dist", ROOT)
        (wheel,) = Path(folder).glob("dist/*.whl")
        python("-m", "pip", "install", "-q", "--no-deps", "--target", "site", wheel)
        shutil.copy(ROOT / "examples" / "quickstart.py", folder)
        python("-c", SCRIPT, PYTHONPATH=str(Path(folder, "site")))


if __name__ == "__main__":
    main()
