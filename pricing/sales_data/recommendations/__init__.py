"""Price recommendations and their expected gains, from a fitted sales log."""
