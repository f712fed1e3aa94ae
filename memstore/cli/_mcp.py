"""`memstore mcp`."""

from typing import Annotated

import typer

from memstore._checks import check_name
from memstore.cli._common import open_store
from memstore.integrations._extras import require_extra

app = typer.Typer()


@app.command()
def mcp(
    only: Annotated[
        list[str] | None,
        typer.Option("--session", metavar="ID", help="Serve only this session. It may be repeated."),
    ] = None,
    owner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Serve only this owner's sessions.")
    ] = None,
    mail_as: Annotated[
        str | None, typer.Option(metavar="AGENT", help="Also send, take and acknowledge mail, as this agent.")
    ] = None,
) -> None:
    """Serve sessions to an MCP client over standard input and output, read-only by default."""
    require_extra("mcp", "mcp")
    from memstore.cli._mcp_tools import make_server

    sessions = {check_name("the session id", id) for id in only or ()}
    agent = None if mail_as is None else check_name("the agent's name", mail_as)
    with open_store() as store:
        make_server(store if owner is None else store.owner(owner), sessions, agent).run()
