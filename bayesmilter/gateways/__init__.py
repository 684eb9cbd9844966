"""SMTP, LMTP, the milter and spamd. Each turns its wire into a delivery, and a decision back."""
