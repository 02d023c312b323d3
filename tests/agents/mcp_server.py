"""A real MCP server, on standard input and output or else on a loopback port. It notes each payment in a file."""

import os
import sys

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError

server = FastMCP("till")


@server.tool
def pay(amount: int) -> str:
    """Pay a customer."""
    with open(os.environ["TILL_ROLL"], "a") as roll:
        print(amount, file=roll)
    if amount == 13:
        os._exit(1)
    return f"paid {amount}"


@server.tool
def balance(account: str) -> int:
    """An account's balance."""
    if account != "main":
        raise ToolError("There is no such account.")
    return 100


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
    else:
        server.run(show_banner=False)
