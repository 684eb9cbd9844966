"""Put the pages together, and turn every failure into one that names its cause."""

import logging
import os
import re
import time
from typing import Any

from flask import Flask, Response, render_template, request
from jinja2 import ChoiceLoader, PackageLoader
from markupsafe import Markup, escape
from werkzeug.exceptions import HTTPException

from bayesmilter.console import lists, messages, overview, people, try_it
from bayesmilter.console.guard import Guard
from bayesmilter.console.state import State
from bayesmilter.errors import BayesmilterError
from bayesmilter.history import wording
from bayesmilter.lesson import LABEL_NAMES
from bayesmilter.logs import describe_fault
from bayesmilter.message.fields import shown
from bayesmilter.model.notices import iso_time
from bayesmilter.pages import templates
from bayesmilter.site import Site

log = logging.getLogger(__name__)

MAX_UPLOAD_BYTES = 64 << 20  # above what mail servers take

_STATUSES = {os.EX_USAGE: 400, os.EX_DATAERR: 400}
_EXPLANATIONS = {
    404: "There is no such page. If it was a message, it may have left the history since.",
    413: f"That is over {MAX_UPLOAD_BYTES >> 20} MB. Upload the start of the message alone.",
}


def create_app(site: Site) -> Flask:
    assert site.settings.console is not None
    app = Flask(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=MAX_UPLOAD_BYTES, MAX_FORM_MEMORY_SIZE=MAX_UPLOAD_BYTES)
    app.extensions["state"] = State(site)
    jinja = app.jinja_env
    jinja.loader = ChoiceLoader([PackageLoader(__package__), templates.LOADER])
    jinja.trim_blocks = jinja.lstrip_blocks = True
    jinja.filters.update(when=_when, count="{:,}".format, shown=shown, prose=_prose)
    jinja.globals.update(
        wording=wording, labels=LABEL_NAMES, history=site.settings.history, iso_time=iso_time
    )
    Guard(site.settings.console).protect(app)
    for part in (overview, messages, people, lists, try_it):
        app.register_blueprint(part.pages)
    app.add_url_rule("/style.css", "style", _style)
    app.register_error_handler(Exception, _failure)
    return app


def _style() -> Response:
    return Response(templates.style(), mimetype="text/css")


def _failure(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        status = error.code or 500
        title, text = error.name, _EXPLANATIONS.get(status, error.description)
    elif isinstance(error, BayesmilterError):
        status = _STATUSES.get(error.exit_status, 503)
        title, text = "That did not work", str(error)
    else:
        log.error("console: %s failed with %s", request.endpoint, describe_fault(error))
        status, title, text = 500, "That did not work", "This is our fault. The log says where."
    return render_template("failure.html", title=title, text=text), status


def _when(seconds: int, layout: str = "%a %-d %b, %H:%M") -> str:
    return time.strftime(layout, time.localtime(seconds))


def _prose(notice: Any) -> Markup:
    """A command's notice as a sentence, with its `commands` set as code."""
    text = str(notice)
    if re.match(r"[a-z]+ ", text):
        text = text[0].upper() + text[1:]
    text += "." * (not text.endswith("."))
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", escape(text)))
