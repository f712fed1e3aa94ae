"""A support bot that runs as any number of replicas, with no sticky sessions.

    uvicorn --app-dir examples support_bot:app --port 8001
    uvicorn --app-dir examples support_bot:app --port 8002
    curl localhost:8001/chats/ada --json '{"text": "Where is order A-17?"}' -H 'Idempotency-Key: 1'
    curl localhost:8002/chats/ada

It needs fastapi, uvicorn, ANTHROPIC_API_KEY and a Redis (MEMSTORE_REDIS_URL, or `memstore up`).
It has no login: in your own bot, take the chat's id from the user who is signed in.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import anthropic
from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse

from memstore import (
    AsyncMemStore,
    Conflict,
    InvalidArgument,
    SessionNotFound,
    TurnBusy,
    TurnLost,
    Unavailable,
)

MODEL = "claude-haiku-5-5"
SYSTEM = "You answer for a bicycle shop. Look an order up before you say anything about it."
ORDERS = {"A-17": "shipped on Monday", "B-42": "waiting for a saddle"}
STATUSES: dict[type[Exception], int] = {
    InvalidArgument: 400,
    SessionNotFound: 404,
    Conflict: 409,  # The key was used for another message.
    TurnBusy: 429,
    anthropic.APIError: 502,
    TurnLost: 503,
    Unavailable: 503,
}

store = AsyncMemStore(ttl=30 * 86_400)
claude = anthropic.AsyncAnthropic()


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with store, claude:
        yield


async def refuse(_: Request, error: Exception) -> JSONResponse:
    """Only the error's name goes out: its text is for you, and may name your hosts."""
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"error": type(error).__name__}, status)


app = FastAPI(lifespan=lifespan, exception_handlers=dict.fromkeys(STATUSES, refuse))


@anthropic.beta_async_tool
async def order_status(order_id: str) -> str:
    """Say where an order is."""
    return ORDERS.get(order_id, "There is no such order.")


@app.post("/chats/{chat_id}")
async def ask(
    chat_id: str,
    text: Annotated[str, Body(embed=True, min_length=1)],
    idempotency_key: Annotated[str | None, Header()] = None,
) -> dict[str, str]:
    """Requests to one chat take turns across the replicas. A retry with its key gets the first answer."""
    answer = await store.session(chat_id).run(
        claude, text, key=idempotency_key, system=SYSTEM, tools=[order_status], model=MODEL, max_tokens=1024
    )
    return {"text": answer.text}


@app.get("/chats/{chat_id}")
async def transcript(chat_id: str) -> list[dict[str, Any]]:
    session = await store.resume(chat_id)
    return [entry.message async for entry in session.history()]


@app.delete("/chats/{chat_id}", status_code=204)
async def forget(chat_id: str) -> None:
    await store.session(chat_id).delete()
