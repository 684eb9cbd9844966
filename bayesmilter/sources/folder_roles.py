"""What a mail folder is for."""

from collections.abc import Collection
from enum import StrEnum

from bayesmilter.settings import ImapSettings
from bayesmilter.sources.exchange_mailboxes import find_exchange_mailboxes


class Role(StrEnum):
    MAIL = "mail"
    JUNK = "junk"
    TRAP = "trap"
    TRASH = "trash"
    IGNORED = "ignored"  # Drafts, virtual mailboxes, and Exchange's non-mail folders


_BY_ATTRIBUTE = {
    "\\junk": Role.JUNK,
    "\\archive": Role.MAIL,
    "\\sent": Role.MAIL,
    "\\trash": Role.TRASH,
    **dict.fromkeys(("\\drafts", "\\all", "\\flagged", "\\important"), Role.IGNORED),
}
JUNK_NAMES = (
    "junk|junk e-mail|junk email|junk mail|junk-e-mail|spam|bulk mail|spamverdacht|unerwünscht"
    "|courrier indésirable|indésirables|pourriel|correo no deseado|no deseado|posta indesiderata"
    "|indesiderata|lixo eletrônico|lixo eletrónico|ongewenste e-mail|skräppost|søppelpost"
    "|uønsket e-post|uønsket mail|roskaposti|wiadomości-śmieci|nevyžádaná pošta|levélszemét|спам"
    "|нежелательная почта|gereksiz|迷惑メール|垃圾邮件|垃圾郵件|스팸|스팸메일함|스팸편지함"
    "|정크 메일"
).split("|")
_TRASH_NAMES = (
    "trash|bin|deleted|deleted items|deleted messages|papierkorb|gelöscht|gelöschte elemente"
    "|gelöschte objekte|corbeille|éléments supprimés|papelera|elementos eliminados|cestino"
    "|posta eliminata|lixeira|lixo|itens excluídos|prullenbak|verwijderde items|papperskorgen"
    "|papirkurv|roskakori|kosz|koš|kuka|корзина|удаленные|удалённые|çöp kutusu|ゴミ箱|ごみ箱"
    "|削除済みアイテム|已删除|已删除邮件|垃圾桶|휴지통|지운 편지함|expunged"
).split("|")
_DRAFTS_NAMES = (
    "drafts|entwürfe|brouillons|borradores|bozze|rascunhos|concepten|черновики|下書き|草稿箱|임시보관함"
).split("|")
SENT_NAMES = (
    "sent|sent items|sent messages|sent mail|sent-mail|gesendet|gesendete elemente"
    "|gesendete objekte|envoyés|éléments envoyés|messages envoyés|enviados|elementos enviados"
    "|itens enviados|inviata|posta inviata|verzonden|verzonden items|skickat|sendt|lähetetyt"
    "|wysłane|odeslaná pošta|elküldött|отправленные|gönderilenler|送信済み|送信済みアイテム|已发送"
    "|寄件備份|보낸 편지함|보낸메일함"
).split("|")
_BY_NAME = {
    **dict.fromkeys(JUNK_NAMES, Role.JUNK),
    **dict.fromkeys(_TRASH_NAMES, Role.TRASH),
    **dict.fromkeys(_DRAFTS_NAMES, Role.IGNORED),
}
_TOP_LEVELS = ("inbox", "[gmail]", "[google mail]")  # under which servers keep their own folders


def role_by_name(name: str, delimiter: str, prefix: str = "") -> Role:
    """The outermost telling name decides, so a folder inside `INBOX.Junk` is Junk too.

    `Archive/Spam` may be old junk or a project. It teaches nothing.
    """
    path = name.casefold().removeprefix(prefix.casefold())
    levels = path.split(delimiter) if delimiter else [path]
    for depth, level in enumerate(levels[levels[0] in _TOP_LEVELS :]):
        if role := _BY_NAME.get(level):
            return Role.IGNORED if role is Role.JUNK and depth else role
    return Role.MAIL


def sent_folders(
    folders: dict[str, Collection[str]], delimiter: str, settings: ImapSettings, prefix: str = ""
) -> set[str]:
    """They hold mail like any other folder, and also tell whom the person writes to."""
    names = [*SENT_NAMES, *map(str.casefold, settings.sent_folders)]
    starts = ["", prefix.casefold(), *(top + delimiter for top in _TOP_LEVELS)]
    known = {start + name for start in starts for name in names}
    return {name for name in folders if "\\sent" in folders[name] or name.casefold() in known}


def roles_of(
    folders: dict[str, Collection[str]], delimiter: str, settings: ImapSettings, prefix: str = ""
) -> dict[str, Role]:
    """`folders` maps names to their attributes, in lower case. A stated role covers subfolders."""
    stated = dict.fromkeys(find_exchange_mailboxes(map(str.casefold, folders)), Role.IGNORED)
    stated |= {
        name.casefold(): _BY_ATTRIBUTE[attribute]
        for name, attributes in folders.items()
        for attribute in attributes
        if attribute in _BY_ATTRIBUTE
    }
    for names, role in (
        (settings.junk_folders, Role.JUNK),
        (settings.trap_folders, Role.TRAP),
        (settings.trash_folders, Role.TRASH),
        (settings.ignore_folders, Role.IGNORED),
    ):
        stated.update(
            (start.casefold() + n.casefold(), role) for n in names for start in ("", prefix)
        )

    def get_role(name: str) -> Role:
        """Return the role that `name` states, or else inherits from its closest ancestor."""
        ancestor = name
        while ancestor and ancestor not in stated:
            ancestor = ancestor.rpartition(delimiter)[0] if delimiter else ""
        role = stated.get(ancestor, Role.MAIL)
        is_stated = ancestor == name or role is not Role.MAIL
        return role if is_stated else role_by_name(name, delimiter, prefix)

    return {name: get_role(name.casefold()) for name in folders}
