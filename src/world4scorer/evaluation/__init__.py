"""Scores of whole splits: anyone's plans, our runs and the baselines."""
