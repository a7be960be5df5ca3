"""The pricing problem as a Markov decision process: scenarios, states, dynamics, demand and policies."""
