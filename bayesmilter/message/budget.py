"""The limits on reading HTML, CSS and links. All the parts of a message share one `Budget`."""

from dataclasses import dataclass, field

MAX_MARKUP_NAMES = 5000  # each distinct CSS declaration is one, and costs a call to tinycss2


@dataclass(slots=True)
class Budget:
    """What remains of each limit. Past one, text is still read, but without styles or targets."""

    tag_count: int = 30_000
    distinct_tag_bytes: int = 400_000  # without their links
    variable_use_count: int = 30_000
    css_bytes: int = 100_000
    selector_bytes: int = 30_000  # in the rules that can hide or show text
    cascade_steps: int = 200_000
    redirector_bytes: int = 1_000_000  # of links that are searched for a redirector's target
    markup_names: set[str] = field(default_factory=set)  # elements, attributes and declarations
