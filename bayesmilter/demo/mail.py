"""The demo's mail. It is model-written and model-labelled, and every address in it is reserved."""

SPAM = (
    (
        "You have won",
        "Congratulations! You have won a cash prize. Click here to claim your prize now.",
    ),
    (
        "Claim your reward",
        "Dear winner, your reward is waiting. Click here to claim it before it expires.",
    ),
    (
        "Account suspended",
        "Dear customer, your account is suspended. Click here to verify your password now.",
    ),
    (
        "Cheap pills",
        "Best price on pills, no prescription needed. Order now and get free shipping!",
    ),
    (
        "Urgent transfer",
        "Dear friend, I need your bank details to transfer ten million dollars. Act now.",
    ),
    (
        "Double your bitcoin",
        "Guaranteed profit with no risk! Send bitcoin today and double your money.",
    ),
    (
        "Final notice",
        "Your parcel is on hold. Click here to pay a small fee and verify your card now.",
    ),
    ("Loan approved", "Congratulations! Your cash loan is approved, no credit check. Act now!"),
    ("Free gift card", "Dear customer, claim your free gift card now. This offer expires today!"),
    (
        "Earn from home",
        "Make money fast from home. Guaranteed cash every day. Click here to start.",
    ),
)
HAM = (
    (
        "Meeting notes",
        "Hi all, here are the notes from the meeting. Could you review them by Friday? Thanks.",
    ),
    (
        "Lunch on Tuesday?",
        "Hi Anna, shall we have lunch on Tuesday after the meeting? Let me know.",
    ),
    (
        "Re: draft report",
        "Thanks for the draft. I left a few comments on the budget. Let me know what you think.",
    ),
    (
        "Server upgrade",
        "Hi all, we will upgrade the mail server on Friday evening. It should take an hour.",
    ),
    (
        "Holiday photos",
        "Hi Anna, the photos from the lake are in the shared folder. See you on Sunday.",
    ),
    (
        "Patch for review",
        "Could you review this patch when you have time? The tests pass on my machine.",
    ),
    (
        "Agenda for Monday",
        "Here is the agenda for the team meeting on Monday: budget, hiring and the report.",
    ),
    ("Re: train times", "Thanks, I will take the earlier train and meet you at the office."),
    (
        "Minutes of the board",
        "Hi all, the draft minutes are attached. Let me know of any corrections.",
    ),
    (
        "Book club",
        "We meet on Tuesday at my place this time. Could you bring the next book? Thanks.",
    ),
)
NEW_SPAM = (
    "Claim your cash prize",
    "Dear winner, congratulations! Click here to claim your free cash now. Act now!",
)
NEW_HAM = (
    "Re: agenda",
    "Thanks Anna. Could you add the draft report to the meeting on Friday? Let me know.",
)
SLY_SPAM = (
    "Quick question",
    "I saw that your website ranks poorly in search. Our agency builds backlinks, at 99 a month.",
)
SLY_SPAM_AGAIN = (
    "One question",
    "I saw that your website ranks poorly in search. Our agency builds backlinks, at 79 a month.",
)

SPAMMER = "Offers <offers@deals.example>"
COLLEAGUE = "Ben <ben@example.org>"
STRANGER = "Sam <sam@agency.example>"


def compose(sender: str, subject: str, body: str) -> bytes:
    return (
        f"From: {sender}\r\nTo: anna@example.org\r\nSubject: {subject}\r\n\r\n{body}\r\n".encode()
    )
