"""The background as ham lessons. They are in no store, and each refit counts them anew."""

from functools import cache

from bayesmilter.lesson import HAM, Lesson

_FIRST_SERIAL = -1_000_000  # far from any other lesson's


@cache
def background() -> list[Lesson]:
    """In a shuffled order. A change to them needs a new `TOKENS_VERSION`, which forces a refit."""
    from bayesmilter.background.letters import messages  # only a refit needs them

    lessons = Lesson.of_all(messages(), with_former_identity=False)
    lessons.sort(key=lambda lesson: lesson.identity)
    for serial, lesson in enumerate(lessons, _FIRST_SERIAL):
        lesson.label, lesson.serial = HAM, serial
    return lessons


def is_background(lesson: Lesson) -> bool:
    return lesson.serial < _FIRST_SERIAL // 2
