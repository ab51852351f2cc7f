"""File-system differences, OCI layers and registries."""
