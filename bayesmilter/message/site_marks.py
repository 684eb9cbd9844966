"""Take off what a site's filters and gateways commonly add: a tag in the subject, and a banner.

Only words from the lists here, and a few for the site's name, are ever removed. So a sender can
hide nothing in a mark. `bayes/marks.py` finds the others by their counts.
"""

import re

_TAG_WORDS = (
    r"(?:(?:possible|potential|probable|suspected|likely) )?"
    r"(?:spam|junk|bulk|phishing|suspicious|ext|extern(?:al|e|o)?|spamverdacht|ind[ée]sirable)"
    r"(?:[ -](?:e-?mail|sender|message))?"
)
_SCORE = r"(?:[ :?!]*+\(?-?\d{1,3}(?:\.\d{1,3})?\)?|[:?!]?)"
_SUBJECT_TAG = re.compile(
    rf"(?:\*{{2,9}}+|\[{{1,2}}+|\{{|-{{3,9}}+) ?{_TAG_WORDS}{_SCORE} ?(?:\*++|\]++|\}}|-++):?\s*+"
    rf"|\A(?:spam|external|ext):\s*+",
    re.IGNORECASE,
)

_BANNER_CHARACTERS = 300  # within which it names the outside
_MOST_OTHER_WORDS = 4  # in all; enough for a company's name
_OUTSIDE = ("outside", "extern", "außerhalb", "extérieur", "often get email")
_WORD = re.compile(r"[^\W\d_]+")
_SENTENCE = re.compile(r"[^.!?]*+[.!?]++[\])*]*+")
_BANNER_WORDS = frozenset(
    """a alert an and any are attachment attachments attention be before by came can careful caution
    cautious click clicking come comes company content contents do don e email especially exercise
    expect expected expecting external extra files follow from get guidance has have if important in
    is it know known learn link links mail message network never not notice of often on open opening
    or organisation organization originated originates originating our outside please received
    recognise recognize reply replying respond responding safe sender senders sent source sources
    sure suspicious t take care that the this to trust unknown unless use verified verify warning
    was when why with you your
    achtung absender anhänge auf außerhalb dem den der diese es extern externe externen ihrer inhalt
    ist keine kennen klicken kommt nicht oder organisation sei denn sicher sie stammt und vertrauen
    von vorsicht wenn wissen dass öffnen
    ce cet cliquez connaissez courriel de des expéditeur extérieur externe jointes l le les liens
    moins n ne ouvrez ou pas pièces provient que si sur un vous à""".split()
)


def untagged(subject: str) -> str:
    return _SUBJECT_TAG.sub("", subject)


def without_banner(text: str) -> str:
    """A banner is the first sentences, while they keep to its words. It names the outside."""
    start = text.lstrip()[: 8 * _BANNER_CHARACTERS]
    if not _names_the_outside(start[:_BANNER_CHARACTERS]):
        return text
    end = others = 0
    while sentence := _SENTENCE.match(start, end):
        words = _WORD.findall(sentence[0].lower())
        unknown = sum(word not in _BANNER_WORDS for word in words)
        others += unknown
        if others > _MOST_OTHER_WORDS or 3 * unknown > len(words):
            break
        end = sentence.end()
    return text.lstrip()[end:] if _names_the_outside(start[:end]) else text


def _names_the_outside(text: str) -> bool:
    return any(map(text.lower().__contains__, _OUTSIDE))
