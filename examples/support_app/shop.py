"""What the model is told, and what it can do. Put your own business here."""

from typing import Any

from anthropic import beta_async_tool

ORDERS = {
    "A-17": "Order A-17, a helmet for €40, was shipped on Monday.",
    "B-42": "Order B-42, a touring bike for €890, is waiting for a saddle.",
}
NO_SUCH_ORDER = "There is no such order."


@beta_async_tool
async def order_status(order_id: str) -> str:
    """Say what an order holds, what it cost and where it is."""
    return ORDERS.get(order_id, NO_SUCH_ORDER)


@beta_async_tool
async def refund(order_id: str, euros: int) -> str:
    """Pay the customer back for an order. A member of staff is asked first."""
    if order_id not in ORDERS:
        return NO_SUCH_ORDER
    # Call your payment provider here. memstore runs an approved call at most once, but editing the
    # conversation takes no money back, and the model may ask again. So check what has been paid already.
    print(f"Refunding {euros} euros for order {order_id}", flush=True)
    return f"€{euros} has been refunded for order {order_id}."


AGENT: dict[str, Any] = {
    "model": "claude-haiku-5-5",
    "max_tokens": 1024,
    "system": "You answer for a bicycle shop, in plain text. Look an order up before you speak of it.",
    "tools": [order_status, refund],
    "needs_approval": ["refund"],
}
