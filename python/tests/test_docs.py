"""The Python in the README and in the package's pages runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.skipif(not (CHECKOUT / "pyproject.toml").exists(), reason="it needs the checkout")
def test_the_blocks_run_in_order(tmp_path):
    topics = "pytorch", "optimize", "minkowski", "torchsparse", "pipelines"
    names = "README.md", *(f"docs/{topic}.md" for topic in topics)
    pages = [(CHECKOUT / name).read_text() for name in names]
    blocks = [re.findall(r"```python\n(.*?)```", page, re.DOTALL) for page in pages]
    assert all(blocks)
    subprocess.run([sys.executable, "-c", "".join(map("".join, blocks))], check=True, cwd=tmp_path)
