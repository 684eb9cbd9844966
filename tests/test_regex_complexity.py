"""Every regular expression in the package takes linear time, on input derived from itself.

Patterns are discovered, so a new one is tested without being listed. One that fails is either
rewritten, or added to `MAX_INPUT_LENGTHS` with the bound that its callers enforce.
"""

import ast
import importlib
import random
import re
import string
from collections import defaultdict, deque
from functools import partial
from pathlib import Path
from re import _compiler, _parser

import pytest

import bayesmilter
from tests.complexity import is_superlinear, measure_cpu_seconds

METHODS = {
    "match",
    "prefixmatch",
    "fullmatch",
    "search",
    "findall",
    "finditer",
    "sub",
    "subn",
    "split",
}
ALPHABET = "a0 \n\t" + string.punctuation + string.ascii_letters + "\r\0\x01\x02\f\xe9"
MAX_INPUT_LENGTHS = {"message.styles._HIDING_VALUES": 200}


def find_patterns(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_patterns(item)


def discover_patterns():
    """Yield the name and the pattern of each, and the methods that the source calls on it."""
    root = Path(bayesmilter.__file__).parent
    methods_by_pattern = defaultdict(set)
    named_patterns = {}
    compiled_literals = {}
    for path in sorted(root.rglob("[!_]*.py")):
        module_name = ".".join(path.relative_to(root).with_suffix("").parts)
        module = importlib.import_module(f"bayesmilter.{module_name}")
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(
                    ast.Attribute(ast.Name("re"), method), [ast.Constant(source), *_]
                ) if method in METHODS:
                    yield f"{module_name}:{source!r}", re.compile(source), {method}
                case ast.Call(ast.Attribute(ast.Name("re"), "compile"), [ast.Constant(source), *_]):
                    compiled_literals[source] = f"{module_name}:{source!r}"
                case ast.Attribute(receiver, method) if method in METHODS:
                    names = [part.id for part in ast.walk(receiver) if isinstance(part, ast.Name)]
                    for pattern in find_patterns([getattr(module, name, None) for name in names]):
                        methods_by_pattern[pattern].add(method)
                case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                    for pattern in find_patterns(getattr(module, name, None)):
                        named_patterns.setdefault(pattern, f"{module_name}.{name}")
    for pattern, name in named_patterns.items():
        yield name, pattern, methods_by_pattern[pattern] or {"search"}
        compiled_literals.pop(pattern.pattern, None)
    for source, name in compiled_literals.items():  # in a class or a function
        yield name, re.compile(source), {"search"}


def generate_tokens(nodes, generator):
    """Yield the pieces of a random string that follows the parsed pattern `nodes`."""
    for operation, argument in nodes:
        if operation.name == "LITERAL":
            yield chr(argument)
        elif operation.name == "BRANCH":
            yield from generate_tokens(generator.choice(argument[1]), generator)
        elif operation.name in ("SUBPATTERN", "ATOMIC_GROUP"):
            inner = argument[-1] if operation.name == "SUBPATTERN" else argument
            yield from generate_tokens(inner, generator)
        elif operation.name.endswith("_REPEAT"):
            min_count, _, inner = argument
            for _ in range(max(min_count, generator.random() < 0.8)):
                yield from generate_tokens(inner, generator)
        elif operation.name == "ASSERT" and argument[0] > 0 and generator.random() < 0.5:
            yield from generate_tokens(argument[1], generator)
        elif operation.name in ("IN", "NOT_LITERAL", "ANY"):
            matcher = _compiler.compile(_parser.SubPattern(nodes.state, [(operation, argument)]))
            ranges = [value for _, value in argument] if operation.name == "IN" else []
            starts = [chr(value[0]) for value in ranges if isinstance(value, tuple)]
            candidates = list(filter(matcher.fullmatch, [*ALPHABET, *starts])) or ["a"]
            yield generator.choice(candidates[: generator.choice([1, 4, 40])])


def generate_attacks(pattern):
    """Return (prefix, repeated) pairs: each prefix of a match repeated, and each inner piece."""
    generator = random.Random(0)
    source = pattern.pattern
    text = source.decode("latin-1") if isinstance(source, bytes) else source
    nodes = _parser.parse(text, pattern.flags)
    attacks = {}
    for _ in range(8):
        sample = "".join(generate_tokens(nodes, generator))
        for end in range(1, len(sample) + 1):
            for start in {0, end - 1, generator.randrange(end)}:
                attacks[sample[:start], sample[start:end]] = None
    return generator.sample(list(attacks), min(len(attacks), 60))


def create_input(pattern, prefix, repeated, length):
    text = prefix + repeated * (length // len(repeated)) + "\x7f"
    return text.encode("latin-1", "replace") if isinstance(pattern.pattern, bytes) else text


def find_superlinear_attack(pattern, methods, max_length=None):
    def apply_pattern(text):
        if methods <= {"match", "prefixmatch", "fullmatch"}:
            (pattern.fullmatch if "fullmatch" in methods else pattern.match)(text)
        else:
            deque(pattern.finditer(text), maxlen=0)

    for attack in generate_attacks(pattern):
        create = partial(create_input, pattern, *attack)
        if max_length:
            if measure_cpu_seconds(apply_pattern, create(max_length)) > 0.5:
                return attack
        # The second size excludes a repeat whose upper bound lies between the first two lengths.
        elif all(is_superlinear(apply_pattern, create, size, 0.0005, 0.3) for size in (500, 3000)):
            return attack
    return None


PATTERNS = list(discover_patterns())


@pytest.mark.parametrize(("name", "pattern", "methods"), PATTERNS, ids=[row[0] for row in PATTERNS])
def test_pattern_takes_linear_time(name, pattern, methods):
    assert find_superlinear_attack(pattern, methods, MAX_INPUT_LENGTHS.get(name)) is None


@pytest.mark.parametrize("source", [r'name="?[^";]*\.eml\b', r"mimecast\w*\.com", r"\s*;"])
def test_a_quadratic_pattern_is_detected(source):
    assert find_superlinear_attack(re.compile(source), {"search"})


def test_patterns_are_discovered_in_constants_collections_and_calls():
    names = {name for name, _, _ in PATTERNS}
    assert {"message.html._MARKUP", "message.identity._TARGETS"} <= names
    assert any(":" in name for name in names)
