"""The look that the console and `evaluate`'s report share: the style, charts and tables."""
