"""The checks of `doctor`. Each yields its problems, and says ok only of what it tried."""
