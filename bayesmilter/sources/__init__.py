"""Where votes come from, IMAP apart: mail files and the spool."""
