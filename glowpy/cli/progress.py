"""The line on a terminal that says what a command is doing."""

import sys

import click

from glowpy.support.text import harmless


def show_activity(activity: str) -> None:
    """It stays until the next, or until the command prints. An empty one clears the line."""
    if sys.stderr.isatty():
        click.echo(f"\r\033[K{activity and f'{harmless(activity)}...'}", err=True, nl=False)
