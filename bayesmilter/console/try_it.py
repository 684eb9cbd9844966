"""Judge a message as `check` would, or look up a word. Nothing is learned, sent or recorded."""

import numpy as np
from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from bayesmilter.console.state import state
from bayesmilter.console.words import WordRow, word_rows
from bayesmilter.delivery import Delivery
from bayesmilter.lesson import unwrapped
from bayesmilter.message import fields
from bayesmilter.message.fields import shown
from bayesmilter.message.mime import MAX_MESSAGE_BYTES
from bayesmilter.message.tokens import FIELD_BASE, field_base, tokenize
from bayesmilter.sources import mail_files

pages = Blueprint("try_it", __name__)

_MOST_WORDS = 24


@pages.get("/try")
def look_up() -> str:
    text = shown(request.args.get("word", "").strip())
    return render_template("try.html", word=text, found=_word_rows(text) if text else None)


@pages.post("/try")
def judge() -> ResponseReturnValue:
    site, upload, to = state().site, request.files.get("file"), request.form.get("to", "").strip()
    if upload and upload.filename:
        content = upload.read()
    else:
        content = request.form.get("message", "").strip().encode(errors="replace")
    found = mail_files.read(mail_files.Span("-", len(content), content=content))[:1]
    problem = found[0].problem if found and content.strip() else "there is no message"
    if problem and (problem != mail_files.NOT_MAIL or (upload and upload.filename)):
        return render_template("try.html", problem=f"that cannot be judged: {problem}"), 400
    raw = unwrapped(found[0].raw, site.settings)[:MAX_MESSAGE_BYTES]
    recipients = [to] * bool(to)
    with state().lock:
        site.copy.refresh()
        filter_ = site.filter_for(recipients, site.copy, traces=True)
        decision = filter_.judge(Delivery(raw, recipients=list(map(str.encode, recipients))))
    trace = decision.trace
    rows = word_rows(trace.words) if trace else []
    return render_template(
        "try.html", verdict=decision.shared, trace=trace, rows=rows, to=shown(to)
    )


def _word_rows(text: str) -> list[WordRow]:
    """Its words and pairs, as they count in a text and in a subject."""
    head = f"Subject: {text}\nContent-Type: text/plain; charset=utf-8\n\n"
    [tokens] = tokenize([(head + text).encode()])
    hashes, subject = tokens.hashes, field_base(fields.SUBJECT)
    is_subjects = (hashes >= subject) & (hashes < field_base(fields.SUBJECT + 1))
    indexes = ((hashes < FIELD_BASE) | is_subjects).nonzero()[0][:_MOST_WORDS]
    with state().lock:
        weights = state().site.copy.refresh().token_weights(np.take(hashes, indexes))
    labels = map(shown, tokens.labels(indexes.tolist()))
    return word_rows(list(zip(labels, weights, hashes[indexes].tolist(), strict=True)))
