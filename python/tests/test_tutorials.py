"""The tutorials run as they are written, on the package that is under test."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
INSTALLS = re.compile(r"^(python3 -m venv|pip install|sudo apt-get) .*", re.MULTILINE)


@pytest.mark.skipif(not (CHECKOUT / "pyproject.toml").exists(), reason="it needs the checkout")
@pytest.mark.parametrize("pages", [["switch", "ship"], ["cpp"]])
@pytest.mark.usefixtures("large")
def test_a_reader_gets_through(pages, tmp_path):
    """A block with a title goes into that file, a shell's is run, and a text must be its output."""
    paths = str(CHECKOUT / "packaging/drop-in/spconv"), os.environ.get("PYTHONPATH", "")
    variables = os.environ | {
        "SPVOX": str(CHECKOUT),
        "PYTHONPATH": os.pathsep.join(paths),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    printed = None
    for page in pages:
        text = (CHECKOUT / f"docs/tutorials/{page}.md").read_text()
        blocks = re.findall(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', text, re.M | re.S)
        assert any(kind == "sh" for kind, _, _ in blocks)
        for kind, title, code in blocks:
            if title:
                with (tmp_path / title).open("a") as file:
                    file.write(code)
            elif kind == "sh":
                command = "bash", "-euc", INSTALLS.sub("", code)
                printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
            else:
                assert printed.endswith(code)
