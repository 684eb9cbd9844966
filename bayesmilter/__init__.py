"""A Bayesian spam filter for Postfix."""

VERSION = "3.0.0.dev0"
