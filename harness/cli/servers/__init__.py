"""`laglab servers`."""

import typer

from . import discovering, grouping, probing

app = typer.Typer(no_args_is_help=True, help="Find, rank and share game servers.")
app.command()(probing.probe)
app.command()(discovering.discover)
app.command()(discovering.generate)
app.command()(grouping.select)
app.command()(grouping.predict)
app.command()(grouping.match)
