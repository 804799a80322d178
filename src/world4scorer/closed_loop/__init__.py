"""Closed-loop driving in the town."""
