"""Our HTML reader against Chromium, on generated pages. It needs the `browser` extra.

Each page has one word under a random nest of styles. Chromium draws the page with the word and
without it, and the word is legible if that changes enough pixels by enough.
"""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
from collections import Counter
from html import escape
from pathlib import Path

import numpy as np
from PIL import Image

from bayesmilter.message.html import render
from bench import common

WORD = "mammoth"
WIDTH, HEIGHT, ON_A_SHEET = 1000, 120, 50
LEAST_CHANGE, LEAST_PIXELS = 36, 25

COLOURS = (
    "#000|black|#333|navy|#c00|#fff|white|#fefefe|#f7f7f7|snow|rgb(255,255,254)|hsl(0,0%,99%)|#111"
    "|rgba(0,0,0,0)|rgba(0,0,0,.02)|rgba(0,0,0,.9)|#0000|transparent|inherit|var(--ink)|nonsense"
).split("|")
OTHERS = (
    "display:none|display:block|DISPLAY : NONE !important|d\\69splay:none|display:/**/none"
    "|visibility:hidden|visibility:visible|opacity:0|opacity:.01|opacity:.8|opacity:2%"
    "|font-size:0|font-size:1px|font-size:14px|font-size:2.5vw|font-size:.1em|font-size:120%"
    "|font-size:calc(0px)|font:0/0 a|font:bold 13px serif|font-size:small|font-size:-3px"
    "|max-height:0;overflow:hidden|max-width:0;overflow:hidden|height:1px;overflow:hidden|height:0"
    "|overflow:hidden;width:600px|clip-path:inset(100%)|clip-path:circle(0)|transform:scale(0)"
    "|transform:scale(1.1)|position:absolute;left:-9999px|position:absolute;clip:rect(0,0,0,0)"
    "|text-indent:-100em|margin-left:-5px|filter:opacity(0)|mso-hide:all|line-height:1.4"
    "|-webkit-text-fill-color:transparent|background:linear-gradient(#000,#111)|padding:4px"
    "|font-family:'a;display:none'|zoom:.1|content-visibility:hidden"
).split("|")
SELECTORS = (
    ".c{n}|#i{n}|{tag}.c{n}|h6.c{n}|body .c{n}|table.other .c{n}|.c{n}:hover|[data-n{n}]|*.c{n}"
    "|.other,.c{n}|.c{n}.other|.c{n}::before|.c{n}:first-child|.c{n}:not(.c{n})"
).split("|")
AT_RULES = (
    "%s|%s|%s|@media screen{%s}|@media print{%s}|@media (max-width:480px){%s}"
    "|@media (min-width:1px){%s}|@media (prefers-color-scheme:dark){%s}|/* %s */"
).split("|")
BEFORE = ("", "", "", "<!-->", "<!--->", "<!-- x --!>", "<p hidden></p>", "<b title='>'></b>")


def declaration(chance):
    kind = chance.choice(("color", "background", "background-color", None, None, None))
    return f"{kind}:{chance.choice(COLOURS)}" if kind else chance.choice(OTHERS)


def page(seed):
    """The word goes at its end."""
    chance = random.Random(seed)
    rules = [f":root{{--ink:{chance.choice(COLOURS[:12])}}}"]
    if chance.random() < 0.2:
        rules.append("body{background:#111;color:#eee}")
    tags = []
    for n in range(chance.randint(1, 3)):
        tag, style = chance.choice(("div", "div", "section", "center")), ""
        if chance.random() < 0.6:
            style = escape(declaration(chance))
        else:
            selector = chance.choice(SELECTORS).format(n=n, tag=tag)
            rules.append(chance.choice(AT_RULES) % f"{selector}{{{declaration(chance)}}}")
        tags.append(f'<{tag} class=c{n} id=i{n} data-n{n} style="{style}">')
    return f"<!doctype html><style>{' '.join(rules)}</style>{chance.choice(BEFORE)}{''.join(tags)}"


def drawn(pages, folder):
    frame = f"display:block;border:0;width:{WIDTH}px;height:{HEIGHT}px"
    frames = (f'<iframe style="{frame}" srcdoc="{escape(each)}"></iframe>' for each in pages)
    sheet, picture = folder / "sheet.html", folder / "sheet.png"
    sheet.write_text("<!doctype html><body style='margin:0'>" + "".join(frames))
    options = (
        "--headless --disable-gpu --hide-scrollbars --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync "
        f"--window-size={WIDTH},{HEIGHT * (ON_A_SHEET + 2)}"
    ).split() + ["--no-sandbox"] * (os.geteuid() == 0)
    files = f"--user-data-dir={folder}/profile", f"--screenshot={picture}", sheet.as_uri()
    subprocess.run([shutil.which("chromium"), *options, *files], check=True, capture_output=True)
    pixels = np.asarray(Image.open(picture).convert("L"), int)
    return pixels[: HEIGHT * len(pages)].reshape(len(pages), -1)


def legible(pages, folder):
    with_word, without = (drawn([p + text for p in pages], folder) for text in (WORD, "&nbsp;"))
    return (abs(with_word - without) >= LEAST_CHANGE).sum(axis=1) >= LEAST_PIXELS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=600)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    pages = [page(arguments.first_seed + n) for n in range(arguments.pages)]
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(pages), ON_A_SHEET):
            some = pages[start : start + ON_A_SHEET]
            for markup, is_legible in zip(some, legible(some, Path(folder)), strict=True):
                read = render(markup + WORD)
                ours = "shown" if WORD in read.text else "hidden" if WORD in read.hidden else "lost"
                counts[bool(is_legible), ours] += 1
                if is_legible != (ours == "shown"):
                    print(f"{ours} by us alone: {markup}")
    common.heading("In Chromium", "Read as shown", "Read as hidden", "Not read")
    for name, is_legible in (("Legible", True), ("Not legible", False)):
        common.row(name, *(counts[is_legible, ours] for ours in ("shown", "hidden", "lost")))


if __name__ == "__main__":
    main()
