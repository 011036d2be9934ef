"""Binder and Colab buttons: none without a repository address, and sound ones with it."""

import shutil
from pathlib import Path

import nbformat
import yaml
from bs4 import BeautifulSoup

ROOT = Path(__file__).parents[2]


def launch_links(site):
    page = BeautifulSoup((site / "book/intro.html").read_bytes(), "html.parser")
    return [link["href"] for link in page.select(".dropdown-launch-buttons a")]


def test_the_buttons_show_only_if_there_is_an_address(site):
    address = yaml.safe_load((ROOT / "_config.yml").read_bytes())["repository"]["url"]
    assert len(launch_links(site)) == (2 if address else 0)


def test_an_address_gives_binder_and_a_colab_copy_that_installs_itself(build, tmp_path):
    config = yaml.safe_load((ROOT / "_config.yml").read_bytes())
    config["repository"]["url"] = "https://github.com/OWNER/NAME"
    del config["sphinx"]["config"]["redirects"]  # Their pages are not in this book.
    (tmp_path / "_config.yml").write_text(yaml.safe_dump(config))
    (tmp_path / "_toc.yml").write_text("format: jb-book\nroot: book/intro\n")
    for name in ("_ext", "_static"):
        shutil.copytree(ROOT / "book" / name, tmp_path / "book" / name)
    shutil.copy(ROOT / "book/references.bib", tmp_path / "book")
    (tmp_path / "book/_ext/places.yml").write_text("{}")  # This book treats none of the paper.
    cells = [nbformat.v4.new_markdown_cell("# A chapter")]
    metadata = nbformat.read(ROOT / "book/intro.ipynb", as_version=4).metadata
    notebook = nbformat.v4.new_notebook(cells=cells, metadata=metadata)
    nbformat.write(notebook, tmp_path / "book/intro.ipynb")

    site = build(tmp_path)

    assert launch_links(site) == [
        "https://mybinder.org/v2/gh/OWNER/NAME/main?urlpath=lab/tree/notebooks/intro.ipynb",
        "https://colab.research.google.com/github/OWNER/NAME/blob/gh-pages/notebooks/intro.ipynb",
    ]
    first, title = nbformat.read(site / "notebooks/intro.ipynb", as_version=4).cells
    assert "normalnorm[notebooks] @ git+https://github.com/OWNER/NAME@main" in first.source
    assert title.source == "# A chapter"
