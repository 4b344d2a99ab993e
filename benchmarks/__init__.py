"""Orderloom's speed, as ratios to baselines that are measured in the same run."""
