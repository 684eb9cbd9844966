"""Recognize the mailboxes in which Exchange lists items that are not received mail."""

from collections.abc import Iterable

# Users of other servers rarely create these, and almost never several of them.
_DISTINCTIVE_NAMES = (
    "calendar|kalender|calendrier|calendario|calendário|agenda|kalenteri|kalendarz|kalendář|naptár"
    "|календарь|takvim|予定表|日历|行事曆|일정",
    "contacts|kontakte|contactos|contatti|contatos|contactpersonen|kontakter|kontaktpersoner"
    "|yhteystiedot|kontakty|névjegyek|névjegyalbum|контакты|kişiler|連絡先|联系人|連絡人|연락처",
    "tasks|aufgaben|tâches|tareas|attività|tarefas|taken|uppgifter|oppgaver|opgaver|tehtävät"
    "|zadania|úkoly|feladatok|задачи|görevler|タスク|仕事|任务|工作|작업",
    "journal|diario|diário|logboek|logg|päivyri|dziennik|deník|napló|дневник|günlük|ジャーナル|履歴"
    "|日记|日誌|업무 일지|저널",
    "sync issues|synchronisierungsprobleme|problèmes de synchronisation|problemas de sincronización"
    "|problemi di sincronizzazione|problemas de sincronização|synchronisatieproblemen"
    "|synkroniseringsproblem|synkroniseringsproblemer|synkroniseringsfeil|synkroniseringsfejl"
    "|synkronointiongelmat|problemy z synchronizacją|problémy synchronizace|szinkronizálási hibák"
    "|ошибки синхронизации|eşitleme sorunları|同期の問題|同期の失敗|同步问题|同步問題|동기화 문제",
    "conversation history|verlauf der unterhaltung|aufgezeichnete unterhaltungen"
    "|historique des conversations|historial de conversaciones|cronologia conversazioni"
    "|histórico de conversa|histórico de conversações|gesprekgeschiedenis|konversationshistorik"
    "|samtalelogg|samtaleoversigt|keskusteluhistoria|historia konwersacji|historie konverzací"
    "|beszélgetési előzmények|журнал бесед|konuşma geçmişi|会話の履歴|会話履歴|对话历史记录"
    "|交談記錄|대화 내용",
)
# Mail clients create these on any server, so they are no evidence of Exchange.
_COMMON_NAMES = (
    "notes|notizen|notas|note|anotações|notities|anteckningar|notater|noter|muistiinpanot|notatki"
    "|poznámky|feljegyzések|заметки|notlar|メモ|便笺|記事|메모",
    "outbox|postausgang|boîte d'envoi|bandeja de salida|posta in uscita|caixa de saída|a enviar"
    "|postvak uit|utkorg|utkorgen|utboks|udbakke|lähtevät|skrzynka nadawcza|pošta k odeslání"
    "|postázandó üzenetek|исходящие|giden kutusu|送信トレイ|发件箱|寄件匣|보낼 편지함",
    "rss feeds|rss subscriptions|rss-feeds|rss-abonnements|flux rss|fuentes rss|feed rss|feeds rss"
    "|rss-flöden|rss-feeder|rss-kilder|rss-syötteet|źródła danych rss|informační kanály rss"
    "|rss-hírcsatornák|rss-каналы|rss akışları|rss フィード|rss 源|rss 摘要|rss 피드",
    "suggested contacts|vorgeschlagene kontakte|contacts suggérés|contactos sugeridos",
)
_TYPE_INDEX_BY_NAME = {
    name: type_index
    for type_index, names in enumerate((*_DISTINCTIVE_NAMES, *_COMMON_NAMES))
    for name in names.casefold().split("|")
}
_MIN_DISTINCTIVE_TYPE_COUNT = 3


def find_exchange_mailboxes(names: Iterable[str]) -> set[str]:
    """Return the top-level non-mail mailboxes in the case-folded `names`, if they are Exchange's.

    The names decide, not the server's greeting, since a migration copies them to other servers.
    """
    non_mail_names = _TYPE_INDEX_BY_NAME.keys() & names
    type_indexes = {_TYPE_INDEX_BY_NAME[name] for name in non_mail_names}
    distinctive_count = sum(index < len(_DISTINCTIVE_NAMES) for index in type_indexes)
    return non_mail_names if distinctive_count >= _MIN_DISTINCTIVE_TYPE_COUNT else set()
