"""`jupyter xz vsix`."""

import click

from jupyter_xz.specs.paths import VSIX


@click.command("vsix")
def command() -> None:
    """Print the path of the VS Code extension, for `code --install-extension`."""
    click.echo(VSIX)
