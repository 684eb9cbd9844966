"""Good mail of the kinds that a new site has seldom taught, such as receipts and bounces."""
