"""Counts to deciding words to verdict, and how much each lesson counts. No I/O."""
