"""The IMAP watcher, which turns what people do in their mailboxes into votes."""
