"""The old libraries' names lead to spvox, in child processes too."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

DROP_INS = Path(__file__).parents[2] / "packaging/drop-in"
SPAWNS = """
import multiprocessing, subprocess, sys

def homes():
    import MinkowskiEngine.utils, spconv.pytorch, cumm.tensorview
    return spconv.pytorch.__name__, MinkowskiEngine.utils.__name__, cumm.tensorview.__name__

if __name__ == "__main__":
    import spvox.as_minkowski, spvox.as_spconv
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(homes), flush=True)
    subprocess.run([sys.executable, "-c", "import cumm; print(cumm.__name__)"], check=True)
"""


def test_the_aliases_reach_a_spawned_worker_and_a_subprocess(tmp_path):
    (tmp_path / "main.py").write_text(SPAWNS)
    printed = subprocess.check_output([sys.executable, tmp_path / "main.py"], text=True)
    assert printed.split() == [
        "spvox.pytorch",
        "spvox.minkowski.utils",
        "spvox._cumm.tensorview",
        "spvox._cumm",
    ]


@pytest.mark.skipif(not DROP_INS.exists(), reason="it needs the checkout")
@pytest.mark.parametrize(
    ("versions", "published_as"),
    [
        (
            {"spconv": "2.3.8", "MinkowskiEngine": "0.5.4", "torchsparse-1.4": "1.4.0"},
            {},
        ),
        (
            {"spconv": "2.3.8", "flex_gemm": "1.0.0", "torchsparse-2.1": "2.1.0"},
            {"spconv-cu118": "2.3.6"},
        ),
    ],
)
def test_drop_ins_install_under_the_old_names_and_versions(versions, published_as, tmp_path):
    sources = [shutil.copytree(DROP_INS / name, tmp_path / name) for name in versions]
    site, modules = tmp_path / "site", {name.split("-")[0]: v for name, v in versions.items()}
    variables = os.environ | {"DROP_IN": "==".join(next(iter(published_as.items()), ["spconv"]))}
    install = "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation", "--target"
    subprocess.run([sys.executable, "-m", *install, site, *sources], check=True, env=variables)

    expected = {n: v for n, v in modules.items() if not (n == "spconv" and published_as)}
    installed = list(distributions(path=[str(site)]))
    assert {found.name: found.version for found in installed} == expected | published_as
    assert all(found.requires == ["spvox"] for found in installed)

    program = f"""
import sys
sys.path.insert(0, {str(site)!r})
{"import MinkowskiEngineBackend._C" * ("MinkowskiEngine" in modules)}
import {", ".join(modules)}, torchsparse.nn.functional
for name, version in {modules}.items():
    assert sys.modules[name].__name__.startswith("spvox.")
    assert sys.modules[name].__version__ == version
"""
    subprocess.run([sys.executable, "-c", program], check=True)
