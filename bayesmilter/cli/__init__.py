"""The command line. A command imports only what it needs, because start-up time counts."""
