"""Blocks of other providers, frameworks and MCP, which the API refuses. A type that is not here passes."""

from memstore._messages.blocks import Block, text_block
from memstore._messages.text import block_text

_PRIVATE = frozenset({"reasoning", "reasoning_content", "reasoning_text", "summary_text", "thought"})
_TEXTS = frozenset({"input_text", "output_text", "text-plain", "refusal"})
_IMAGES = frozenset({"image_url", "input_image"})
_OTHERS = frozenset(
    """audio input_audio output_audio audio_url video video_url
    file input_file media resource resource_link non_standard json
    function function_call function_call_output function_response custom_tool_call custom_tool_call_output
    tool_call tool_call_chunk invalid_tool_call tool-call tool-result server_tool_call server_tool_result
    web_search_call file_search_call computer_call computer_call_output code_interpreter_call
    image_generation_call mcp_call executable_code""".split()  # noqa: SIM905 - a long list reads better so.
)
FOREIGN_BLOCKS = _PRIVATE | _TEXTS | _IMAGES | _OTHERS
FOREIGN_CITATIONS = frozenset({"citation", "url_citation", "file_citation", "container_file_citation"})
_LONGEST_FIELD = 2000  # Characters. A longer one with no space in it is taken for encoded data.


def is_foreign(block: Block) -> bool:
    return block["type"] in FOREIGN_BLOCKS or (block["type"] == "image" and "mimeType" in block)


def translated(block: Block) -> Block | None:
    """The nearest block that the API has, yet to be checked. Reasoning is private, so it has none."""
    kind = block["type"]
    if kind in _PRIVATE:
        return None
    if kind in _TEXTS:
        return {"type": "text", "text": block.get("text") or block.get("refusal")}
    if kind == "image":
        return {"type": "image", "source": {"type": "base64", "data": block.get("data")}}
    url = block.get("image_url")
    url = url.get("url") if isinstance(url, dict) else url
    if kind in _IMAGES and isinstance(url, str):
        is_inline = url.startswith("data:")
        source = {"type": "base64", "data": url} if is_inline else {"type": "url", "url": url}
        return {"type": "image", "source": source}
    return text_block(" ".join(word for word in block_text(block).split(" ") if len(word) <= _LONGEST_FIELD))
