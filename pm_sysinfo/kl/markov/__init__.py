"""Likelihoods for Markov series of which only some averages are known."""
