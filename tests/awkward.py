"""Messages built to make a parser slow or large. Each carries spam words where they still fit."""

from bayesmilter.lesson import SPAM
from tests import mail

PITCH = mail.text(SPAM, "awkward", 60)


def _typed(content_type, body):
    return mail.compose(body, headers=f"Content-Type: {content_type}\r\n")


def _nested(depth):
    opening = "".join(
        f"--b{n}\r\nContent-Type: multipart/mixed; boundary=b{n + 1}\r\n\r\n" for n in range(depth)
    )
    return _typed("multipart/mixed; boundary=b0", f"{opening}--b{depth}\r\n\r\n{PITCH}")


AWKWARD = {
    "nested parts": lambda: _nested(5000),
    "nested within the parser's limit": lambda: _nested(200),
    "many parts": lambda: _typed(
        "multipart/mixed; boundary=b", f"--b\r\n\r\n{PITCH}\r\n" + "--b\r\n\r\n\r\n" * 200_000
    ),
    "attached messages": lambda: _typed(
        "message/rfc822",
        "Content-Type: message/rfc822\r\n\r\n" * 250 + f"\r\n{PITCH}" + "\r\n" * 10**6,
    ),
    "encoded words": lambda: mail.compose(PITCH, "=?utf-8?q?a?=\r\n " * 6000 + "."),
    "unfinished encoded words": lambda: mail.compose(PITCH, "=?a " + "x?=x" * 25_000),
    "parameters": lambda: _typed("text/plain" + ";\r\n a*0=b" * 11_000, PITCH),
    "header fields": lambda: mail.compose(
        PITCH, headers="".join(f"X-{n}: y\r\n" for n in range(100_000))
    ),
    "unclosed tags": lambda: mail.html(PITCH + "<b><i><font size=1>" * 55_000),
    "unfinished tags": lambda: mail.html(PITCH + "<a " * 350_000),
    "unclosed comments": lambda: mail.html(PITCH + "<!--" * 250_000),
    "unclosed styles": lambda: mail.html(PITCH + "<style>@media" * 80_000),
    "unclosed quotes": lambda: mail.html(PITCH + "<a b='c d=\"" * 90_000),
    "style rules": lambda: mail.html(PITCH + "<style>" + "@media" * 80_000 + "</style>"),
    "attributes": lambda: mail.html(
        PITCH + ("<a " + 'b="c" ' * 300 + ">") * 20 + "<p " + "a " * 10**6
    ),
    "distinct styles": lambda: mail.html(
        PITCH
        + "".join(f'<b style="color:#{n:06};opacity:.9{n};top:{n}em"></b>' for n in range(50_000))
    ),
    "rules that all match": lambda: mail.html(
        "<style>"
        + "".join(f".c{n} *{{color:#000}}" for n in range(5000))
        + f"</style>{PITCH}"
        + "".join(f"<i class='c{n} c{n + 1}'><b></b>" + "</i>" * (n > 400) for n in range(9000))
    ),
    "rules for every element": lambda: mail.html(
        "<style>"
        + "".join(f"*{{color:#{n:06}}}" for n in range(6000))
        + f"</style>{PITCH}"
        + "".join(f"<i id={n}></i>" for n in range(15_000))
    ),
    "wrapped links": lambda: mail.compose(PITCH + f" http://a{'/__http:/%2f%2f' * 260}" * 1000),
    "distinct words": lambda: mail.compose(PITCH + " " + " ".join(map(hex, range(500_000)))),
    "stray end tags": lambda: mail.html(PITCH + "<b>" * 200 + "</i>" * 250_000),
    "a long character reference": lambda: mail.html(f"{PITCH} &#{'9' * 100_000};"),
    "empty lines after": lambda: mail.compose(PITCH + "\r\n" * 3_000_000),
    "empty lines before": lambda: mail.compose("\r\n" * 1_500_000 + PITCH),
    "lines of one dot": lambda: mail.compose(PITCH + "\r\n." * 1_000_000),
    "one enormous line": lambda: mail.compose(f"{PITCH} {'a' * 10_000_000}"),
    "combining marks": lambda: mail.compose(f"{PITCH} a" + "\u0315\u0300" * 120_000),
    "expanding characters": lambda: mail.compose(f"{PITCH} " + "\ufdfa" * 170_000),
    "a charset that is no text encoding": lambda: _typed("text/plain; charset=rot13", PITCH),
}
