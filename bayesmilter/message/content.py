"""What a message shows its reader: its text, the text of its documents, and its links."""

import re
from typing import NamedTuple

from bayesmilter.message import charsets, html, links, pdf
from bayesmilter.message.budget import Budget
from bayesmilter.message.cpu_limit import check_cpu_time
from bayesmilter.message.mime import Document, Mail

_MAX_PAGES = 20  # HTML parts and files; later ones are read together, as one page
_MAX_PDFS = 3
_SECONDS_PER_CHARACTER = 5e-8  # of text, for the passes over it that cannot be interrupted

_FOLD = re.compile(r"\r?\n[ \t]")
_CALENDAR_TEXT = re.compile(
    r"""^(?:summary|description|location|url|comment)(?:"[^"\n]*+"|[^":\n])*+:(.*)""", re.I | re.M
)
_CALENDAR_ESCAPE = re.compile(r"\\(?:[nN]|(.))")


class Content(NamedTuple):
    text: str
    documents: list[str]
    hidden: str
    links: list[str]
    markup: set[str]  # the names that its HTML uses
    tags: int
    forms: list[str]


def content_of(mail: Mail) -> Content:
    texts, documents, forms = [], [], []
    pages: list[html.Page] = []
    later_pages = []
    budget = Budget()
    length = sum([len(part.whole) for part in mail.texts])
    length += sum([len(document.content) for document in mail.documents if document.kind != "pdf"])
    check_cpu_time(length * _SECONDS_PER_CHARACTER)

    def shown(markup: str) -> str:
        if len(pages) == _MAX_PAGES:
            later_pages.append(markup)
            return ""
        pages.append(html.render(markup, budget))
        return pages[-1].text

    for part in mail.texts:
        if not part.is_document:
            texts.append(shown(part.whole) if part.is_html else part.whole)
    pdfs_left = _MAX_PDFS
    for document in mail.documents:
        if document.kind == "html":
            documents.append(shown(_decoded(document)))
        elif document.kind == "calendar":
            documents.append(_calendar_text(_decoded(document)))
        elif pdfs_left:
            text = pdf.text_of(document.content)
            documents.append(text or "")
            pdfs_left = 0 if text is None else pdfs_left - 1
            forms += [] if text and not text.isspace() else ["pdf without text"]
    if later_pages:
        pages.append(html.render(" ".join(later_pages), budget))
        texts.append(pages[-1].text)
    targets = (links.target_of(link, budget) for page in pages for link in page.links)
    distinct_targets = list(dict.fromkeys(targets))
    return Content(
        links.unwrapped(" ".join(texts), budget),
        [links.unwrapped(document, budget) for document in documents],
        " ".join([page.hidden for page in pages]),
        distinct_targets,
        budget.markup_names,
        sum([page.tags for page in pages]),
        forms,
    )


def _decoded(document: Document) -> str:
    return charsets.decode(document.content, document.charset)


def _calendar_text(calendar: str) -> str:
    """The values that an invitation shows (RFC 5545, 3.1 and 3.3.11)."""
    values = " ".join(_CALENDAR_TEXT.findall(_FOLD.sub("", calendar)))
    return _CALENDAR_ESCAPE.sub(lambda escape: escape[1] or " ", values)
