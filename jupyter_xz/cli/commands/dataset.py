"""`jupyter xz dataset`."""

from jupyter_xz.cli.file_assets import asset_group

command = asset_group("dataset", "Datasets and their versions.")
