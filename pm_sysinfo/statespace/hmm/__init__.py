"""Hidden Markov models: a chain of discrete states, seen through any emission distribution."""
