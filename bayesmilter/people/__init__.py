"""What is known of each person's senders, and the administrator's lists."""
