"""Coins: a Beta prior on each chance of heads."""
