"""Pages from templates, in which users' text stays text."""

import os
from importlib import resources
from typing import Any

import jinja2

from bayeshiv.files import replacing


def source(name: str) -> str:
    return resources.files("bayeshiv.reporting").joinpath(name).read_text("utf-8")


def write_page(template: str, path: str | os.PathLike[str], **values: Any) -> None:
    loader = jinja2.FunctionLoader(source)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    page = environment.get_template(template).render(**values)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
