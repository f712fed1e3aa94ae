"""The routes. A replica keeps nothing about a chat, so any request may go to any replica."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import anthropic
from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from sse_starlette import EventSourceResponse

import memstore
from memstore import Answer, AsyncMemStore, AsyncOwner, AsyncSession

from .access import HOSTS, keep_other_sites_out, require_staff, signed_in_user
from .feed import feed
from .shop import AGENT

PAGE_SIZE = 20
STATUSES: dict[type[Exception], int] = {
    memstore.InvalidArgument: 400,
    memstore.SessionNotFound: 404,  # Or it is another user's.
    memstore.Conflict: 409,  # The key was used for another message, or the call was decided the other way.
    memstore.TurnBusy: 429,
    anthropic.APIError: 502,
    memstore.TurnLost: 503,
    memstore.Unavailable: 503,
}

store = AsyncMemStore(ttl=30 * 86_400)
claude = anthropic.AsyncAnthropic()
turns: set[asyncio.Task[Answer]] = set()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with store, claude:
        yield
        await asyncio.gather(*turns, return_exceptions=True)


async def refuse(_: Request, error: Exception) -> JSONResponse:
    """Only the error's name goes out: its text is for you, and may name your hosts."""
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    logging.getLogger(__name__).log(logging.ERROR if status >= 500 else logging.INFO, "%r", error)
    return JSONResponse({"error": type(error).__name__}, status)


app = FastAPI(lifespan=lifespan, exception_handlers=dict.fromkeys(STATUSES, refuse), openapi_url=None)
app.middleware("http")(keep_other_sites_out)
app.add_middleware(TrustedHostMiddleware, allowed_hosts=HOSTS)


async def customer(user: Annotated[str, Depends(signed_in_user)]) -> AsyncOwner:
    return store.owner(user)


Customer = Annotated[AsyncOwner, Depends(customer)]


async def own_chat(chat_id: str, owner: Customer) -> AsyncSession:
    return await owner.resume(chat_id)


Chat = Annotated[AsyncSession, Depends(own_chat)]


async def answer(chat: AsyncSession, prompt: str | None = None, key: str | None = None) -> dict[str, str]:
    """The turn is a task of its own, so a closed tab does not stop it. Tabs get its text from `follow`."""
    turn = asyncio.create_task(chat.run(claude, prompt, key=key, live=True, **AGENT))
    turns.add(turn)
    turn.add_done_callback(turns.discard)
    result = await asyncio.shield(turn)
    return {"text": result.text, "stop_reason": result.stop_reason}


@app.get("/chats")
async def list_chats(owner: Customer, before: str | None = None) -> dict[str, Any]:
    found = [info async for info in owner.sessions(limit=PAGE_SIZE + 1, before=before)]
    return {
        "chats": [{"id": info.id, "title": info.title} for info in found[:PAGE_SIZE]],
        "older": found[PAGE_SIZE - 1].cursor if len(found) > PAGE_SIZE else None,
    }


@app.post("/chats", status_code=201)
async def start_chat(owner: Customer) -> dict[str, str]:
    chat = owner.session()
    await chat.update(meta={"channel": "web"})  # A session exists from its first write.
    return {"id": chat.id}


@app.get("/chats/{chat_id}")
async def chat_state(chat: Chat) -> dict[str, bool]:
    return {"busy": (await chat.status()).turn_holder is not None}


@app.delete("/chats/{chat_id}", status_code=204)
async def forget(chat: Chat) -> None:
    await chat.delete()


@app.get("/chats/{chat_id}/events")
async def follow(chat: Chat, last_event_id: Annotated[str | None, Header()] = None) -> EventSourceResponse:
    """The history, the calls that wait and the reply in progress, and then whatever happens."""
    return EventSourceResponse(feed(chat.watch(last_event_id or -1)))


@app.post("/chats/{chat_id}/messages")
async def ask(
    chat: Chat,
    text: Annotated[str, Body(min_length=1, max_length=10_000)],
    replaces: Annotated[tuple[int, int] | None, Body()] = None,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> dict[str, str]:
    """Requests to one chat take turns across the replicas. A retry with its key gets the first answer.

    To edit or regenerate, `replaces` gives the entries to undo. Its end is fixed, so a retry undoes no more.
    """
    if replaces:
        async with chat.turn() as turn:  # Not under a reply that is being written.
            await turn.rewind(replaces[0], before=replaces[1])
    return await answer(chat, text, idempotency_key)


@app.post("/chats/{chat_id}/stop", status_code=204)
async def stop(chat: Chat) -> None:
    await chat.interrupt()


@app.post("/chats/{chat_id}/decisions", dependencies=[Depends(require_staff)])
async def decide(
    chat: Chat, call_id: Annotated[str, Body()], approve: Annotated[bool, Body()]
) -> dict[str, str] | None:
    """The first decision carries the turn on. For staff, open the chat with `store.resume(chat_id)`."""
    is_first = await (chat.approve(call_id) if approve else chat.deny(call_id))
    return await answer(chat) if is_first else None


app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
