"""Replay labelled mail on a scratch store, and report how the filter did."""
