"""Bytes to text to tokens, a message's identity, and header edits. No I/O."""
