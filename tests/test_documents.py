"""Every example in the README and the docs, and every notebook, runs."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import jupytext
import nbclient
import pytest
from matplotlib import pyplot

import dualcat as dc
from dualcat.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
FENCE = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def name_of(path):
    return path.relative_to(ROOT).with_suffix("").as_posix()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_examples_run_and_print_what_it_shows(page, tmp_path, monkeypatch):
    if '.prism"' in page.read_text(encoding="utf-8"):
        pytest.importorskip("stormpy")
    monkeypatch.chdir(tmp_path)
    names, printed = {"__name__": "__main__"}, ""
    for language, title, body in FENCE.findall(page.read_text(encoding="utf-8")):
        if title == "output":
            assert printed.split() == body.split()
        elif title:
            Path(title).write_text(body, encoding="utf-8")
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(compile(body, page.name, "exec"), names)
            printed = stream.getvalue()
        else:
            for command in re.findall(r"(?:^\$ |^|&& )dualcat (.*)", body, re.MULTILINE):
                # The sweep and Reacher have tests of their own, at a smaller size.
                if not re.search("verify|reacher|[A-Z]{3}", command):
                    assert main(shlex.split(command, comments=True)) == 0, command
    pyplot.close("all")


def test_the_navigation_lists_every_page():
    listed = re.findall(r"[\w/-]+\.md$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)
    assert {ROOT / "docs" / page for page in listed} == set(ROOT.glob("docs/**/*.md"))


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: [\w.]+\.(\w+)$", (ROOT / "docs/reference/api.md").read_text("utf-8"), re.M
    )
    packages = {"domains", "io", "report", "theory", "transfer"}
    names = set(dc.__all__).union(*(getattr(dc, package).__all__ for package in packages))
    assert names - packages <= set(listed)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name_of)
def test_a_notebook_matches_its_source_and_runs(path, tmp_path):
    stored, source = jupytext.read(path), jupytext.read(path.with_suffix(".py"))
    assert [cell.source for cell in stored.cells] == [cell.source for cell in source.cells]
    outputs = [output for cell in stored.cells for output in cell.get("outputs", [])]
    assert outputs
    assert not [output for output in outputs if output.get("name") == "stderr"]
    where = {"metadata": {"path": tmp_path}}
    nbclient.NotebookClient(source, kernel_name="python3", timeout=300, resources=where).execute()
