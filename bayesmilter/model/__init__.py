"""What the stored bytes mean: votes, lessons and their upkeep, and a local copy of the counts."""
