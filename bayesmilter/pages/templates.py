"""The shared templates. Whatever is filled into one is escaped."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader

LOADER = PackageLoader("bayesmilter", "pages")


@cache
def environment() -> Environment:
    return Environment(loader=LOADER, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def macros() -> Any:
    return environment().get_template("macros.html").module


@cache
def style() -> str:
    return (files(__package__) / "style.css").read_text("utf-8")
