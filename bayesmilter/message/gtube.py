"""GTUBE, the string that every spam filter takes for spam, so that a set-up can be tested.

Such a message says nothing of real mail, so it is never learned.
"""

from bayesmilter.message.mime import Mail

# In two pieces, so that a patch to this file can be mailed.
GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*" + "GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"


def is_gtube(mail: Mail) -> bool:
    return any(GTUBE in part.content for part in mail.texts)
