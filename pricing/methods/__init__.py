"""Methods, which compute a policy from a scenario, an episode budget and a seed."""
