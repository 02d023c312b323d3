"""Tells people and services what has happened, by webhook or in Slack."""
