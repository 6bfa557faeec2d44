"""Lays out the sources of the site in a folder, or checks the built one; see scripts/docs.

The pages keep their places in the checkout, so that their links work in both. Each source file or
folder that they link to becomes a page, and so does each public module of the package.
"""

import ast
import re
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = "README.md", "CHANGELOG.md", "CONTRIBUTING.md"
LANGUAGES = {".py": "python", ".txt": "cmake", "": "text"}


def listing(source: Path) -> str:
    files = sorted(filter(Path.is_file, source.iterdir())) if source.is_dir() else [source]
    blocks = [
        f'````{LANGUAGES.get(file.suffix, "cpp")} title="{file.name}"\n{file.read_text()}````\n'
        for file in files
    ]
    return "\n".join([f"# {source.relative_to(ROOT)}\n", *blocks])


def with_listing(page: Path, folder: Path, link: re.Match[str]) -> str:
    source = (page.parent / link[1]).resolve()
    if not source.exists() or source.suffix == ".md" or source.is_relative_to(ROOT / "docs"):
        return link[0]
    target = folder / f"{source.relative_to(ROOT)}.md"
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(listing(source))
    return f"]({link[1].rstrip('/')}.md)"


def public_modules() -> Iterator[tuple[str, list[str]]]:
    """With the names in their `__all__`, or else those that they define."""
    for path in sorted((ROOT / "python/spvox").rglob("*.py")):
        parts = path.relative_to(ROOT / "python").with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        if "._" in module:
            continue
        body = ast.parse(path.read_text()).body
        names = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        for node in body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                names = ast.literal_eval(node.value)
        yield module, [name for name in names if not name.startswith("_")]


def renamed_modules(module: str) -> set[str]:
    """The names under which it offers private modules, which would get no page."""
    path = ROOT / "python" / module.replace(".", "/")
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    return set(re.findall(r"^from \S+ import _\w+ as (\w+)$", source, re.MULTILINE))


def stage(folder: Path) -> None:
    shutil.copytree(ROOT / "docs", folder / "docs")
    for page in [*(ROOT / name for name in PAGES), *(ROOT / "docs").rglob("*.md")]:
        text = re.sub(r"\]\(([\w./-]+)\)", partial(with_listing, page, folder), page.read_text())
        text = re.sub(r"^```cpp \w+$", "```cpp", text, flags=re.MULTILINE)  # a name for the tests
        (folder / page.relative_to(ROOT)).write_text(text)
    (folder / "python").mkdir(exist_ok=True)
    links = ["# Python reference\n"]
    for module, names in public_modules():
        text = f"# {module}\n\n::: {module}\n"
        for name in sorted(set(names) & renamed_modules(module)):
            text += f"\n::: {module}.{name}\n    options: {{show_root_heading: true}}\n"
        (folder / f"python/{module}.md").write_text(text)
        links.append(f"- [`{module}`]({module}.md)")
    (folder / "python/index.md").write_text("\n".join(links))


def check(site: Path) -> None:
    absent = [
        f"{module}.{name}"
        for module, names in public_modules()
        for name in names
        if f'id="{module}.{name}"' not in (site / f"python/{module}.html").read_text()
        and not (site / f"python/{module}.{name}.html").exists()
    ]
    if absent:
        sys.exit(f"The reference lacks {', '.join(absent)}")


if __name__ == "__main__":
    {"stage": stage, "check": check}[sys.argv[1]](Path(sys.argv[2]))
