"""Add Binder and Colab buttons, once ``_config.yml`` gives the repository's address on GitHub.

Both open the portable edition. Binder builds the whole repository, and ``.binder/postBuild`` makes
its copy. Colab opens a lone notebook from GitHub, so it is sent to the branch that the site is
published from.
"""

from pathlib import Path
from typing import Any

from portable import FOLDER
from sphinx.application import Sphinx
from sphinx.config import Config

SITE_BRANCH = "gh-pages"


def enable_buttons(app: Sphinx, config: Config) -> None:
    if config.html_theme_options["repository_url"]:
        config.html_theme_options["use_repository_button"] = True
        config.html_theme_options["launch_buttons"].update(
            binderhub_url="https://mybinder.org",
            colab_url="https://colab.research.google.com",
            notebook_interface="jupyterlab",
        )


def open_the_portable_edition(
    app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any
) -> None:
    branch = app.config.html_theme_options["repository_branch"]
    for group in context.get("header_buttons", []):
        for button in group.get("buttons", []):
            if button.get("text") in ("Binder", "Colab"):
                button["url"] = (
                    button["url"]
                    .replace(f"/{page}.ipynb", f"/{FOLDER}/{Path(page).name}.ipynb")
                    .replace(f"/blob/{branch}/", f"/blob/{SITE_BRANCH}/")
                )


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", enable_buttons)
    app.connect("html-page-context", open_the_portable_edition, priority=600)
    return {"parallel_read_safe": True}
