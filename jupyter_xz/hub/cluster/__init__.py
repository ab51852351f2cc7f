"""Machines and tasks on Kubernetes."""
