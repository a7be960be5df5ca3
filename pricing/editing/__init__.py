"""Scenario editing: slider ranges, multi-field edits and display names of edited scenarios."""
