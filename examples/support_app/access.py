"""Who may do what. There is no login yet: write `signed_in_user` and `require_staff` before you deploy."""

from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse

HOSTS = ["127.0.0.1", "localhost"]  # Any other name may be a stranger's, pointed at this address.
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def signed_in_user() -> str:
    """Real authentication goes here: check your session cookie, and give the user's id or raise a 401."""
    return "ada"


async def require_staff() -> None:
    """Raise a 403 here unless the user may approve refunds.

    The approver is normally not the customer. Here one person plays both, so that one page shows it all.
    """


async def keep_other_sites_out(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    """A browser names the page behind each write in `Origin`, so other sites cannot act as the user."""
    own = f"{request.url.scheme}://{request.url.netloc}"
    if request.headers.get("Origin", own) != own:
        return JSONResponse({"error": "ForeignOrigin"}, 403)
    response = await call_next(request)
    response.headers.update(HEADERS)
    return response
