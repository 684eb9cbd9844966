"""What Postfix and Dovecot on this host report of their own settings. Nothing here changes them."""
