"""Records, the catalog, queues and the reconcile loop."""
