"""The options by which `list`, `cancel` and `delete` select runs."""

from typing import Annotated

import typer

Labels = Annotated[
    list[str] | None,
    typer.Option("--label", "--selector", "-l", metavar="KEY=VALUE", help="By a label. Also KEY!=VALUE, KEY or !KEY."),
]
Phases = Annotated[
    list[str] | None, typer.Option("--phase", metavar="PHASE", help="In any of these phases, or `live` or `ended`.")
]
OlderThan = Annotated[
    str | None, typer.Option(metavar="TIME", help="Ended at least this long ago, such as 7d. If live: submitted.")
]
NewerThan = Annotated[str | None, typer.Option(metavar="TIME", help="The opposite of --older-than.")]
Job = Annotated[str | None, typer.Option(metavar="NAME", help="Of the job with this name.")]
Owner = Annotated[str | None, typer.Option(metavar="USER", help="Submitted by this user, or `me`.")]
