"""Nodes as pods: what to ask of a cluster, and how to ask it."""
