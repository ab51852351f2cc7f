"""Ways to start, observe and stop agents."""
