"""Model-written mail for `demo`, and a week of a small site that is made of it."""
