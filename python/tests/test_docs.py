"""The Python in the README and in the package's page runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.skipif(not (CHECKOUT / "pyproject.toml").exists(), reason="it needs the checkout")
def test_the_blocks_run_in_order():
    pages = [(CHECKOUT / name).read_text() for name in ("README.md", "docs/pytorch.md")]
    blocks = [re.findall(r"```python\n(.*?)```", page, re.DOTALL) for page in pages]
    assert all(blocks)
    subprocess.run([sys.executable, "-c", "".join(map("".join, blocks))], check=True)
