"""The MIME tree equals the library's, on which stored fingerprints depend."""

import base64
import random

from fast_mail_parser import DecodeError, ParseError, parse_email_tree

from bayesmilter.message.mime_tree import Part, TreeParser

HEADERS = [
    b"Content-Type: multipart/mixed; boundary=b",
    b'Content-Type: Multipart/Alternative;\n BOUNDARY = "c"',
    b"Content-Type: multipart/digest; boundary=x; boundary=b",
    b"Content-Type: multipart/mixed; boundary*0=b; boundary*1=c",
    b"Content-Type: multipart/mixed; boundary*=utf-8''%62",
    b'Content-Type: multipart/mixed; boundary="b;c"',
    b'Content-Type: multipart/mixed; boundary=""',
    b"Content-Type: multipart/mixed",
    b"Content-Type: message/rfc822",
    b"content-type: =?utf-8?q?message/rfc=3822?=",
    b"Content-Type : image/png",
    b"Content-Type: text/html; name=a.html",
    b"Content-Disposition: attachment; filename*=utf-8''%C3%A9.pdf",
    b"Content-Transfer-Encoding: BASE64",
    b"content-transfer-encoding: base64 ",
    b"Content-Transfer-Encoding: quoted-printable",
    b"Subject: =?utf-8?b?w6k=?= =?utf-8?q?a_long_encoded_word?=",
]
NOISE = b"|no colon|From here| folded|\tfolded|\r|--b|--b--|--c|--bc|--|=41=|YQ==|\xff".split(b"|")


def generate_part(generator, depth):
    """Return a part that is well formed in places and malformed in others."""
    lines = generator.choices(HEADERS, k=generator.randrange(3))
    lines += [*generator.choices(NOISE, k=generator.random() < 0.2), b""]
    for _ in range(generator.randrange(4) if depth else 0):
        lines += generator.choices([b"--b", b"--b", b"--c", b"--bc"], k=generator.random() < 0.8)
        child = generate_part(generator, depth - 1)
        lines.append(base64.b64encode(child) if generator.random() < 0.1 else child)
    lines += generator.choices(NOISE, k=generator.randrange(3))
    return generator.choice([b"\n", b"\r\n"]).join(lines)


def describe_tree(part):
    is_tree_part = isinstance(part, Part)
    content = None
    if not (part.children or part.content_type.startswith("multipart/")):
        try:
            content = part.decode_body() if is_tree_part else part.content
        except DecodeError:
            content = DecodeError
    fields = part.fields if is_tree_part else part.headers
    nonempty_fields = {name: values for name, values in fields.items() if any(values)}
    children = list(map(describe_tree, part.children))
    return part.content_type, part.filename, nonempty_fields, content, children


def describe_result(parse, raw):
    try:
        return describe_tree(parse(raw))
    except ParseError:
        return ParseError


def assert_same_tree(raw):
    expected = describe_result(lambda raw: parse_email_tree(raw, mode="lazy"), raw)
    assert describe_result(TreeParser().parse_message, raw) == expected, raw


def test_generated_messages_give_the_library_tree():
    generator = random.Random(0)
    for _ in range(3000):
        assert_same_tree(generate_part(generator, depth=3))


def test_the_depth_limit_is_the_library_limit():
    for depth in (255, 256):
        raw = b"Content-Type: message/rfc822\n\n" * depth + b"\ntext"
        assert_same_tree(raw)
