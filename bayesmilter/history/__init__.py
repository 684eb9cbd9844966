"""What happened to each delivery, what people later did with it, and the totals of both."""
