"""What a browser sends and keeps: cookies, forms, and the proof that a form came from one of our pages.

The session cookie holds the token itself, so that every server accepts it, and revoking the token ends the session.
"""

import hmac
import re
from urllib.parse import parse_qsl

from fastapi import Request, Response
from starlette.datastructures import ImmutableMultiDict

from runlane.schemas.errors import InvalidInput
from runlane.server.problems import Problem

Form = ImmutableMultiDict[str, str]

_MOST_FIELDS = 200
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]{0,4000}")


def cookie(request: Request, name: str) -> str | None:
    return request.cookies.get(_full_name(request, name))


def set_cookie(request: Request, response: Response, name: str, value: str, seconds: int) -> None:
    """Lax, so that a link in a notice opens signed in. No GET changes the ledger."""
    secure = request.url.scheme == "https"
    response.set_cookie(_full_name(request, name), value, seconds, secure=secure, httponly=True, samesite="lax")


def drop_cookie(request: Request, response: Response, name: str) -> None:
    set_cookie(request, response, name, "", 0)


def proof(secret: str) -> str:
    """What a form must carry. Only a page that was served to the holder of the secret can know it."""
    return hmac.digest(secret.encode(), b"runlane form", "sha256").hex()


def came_from_elsewhere(request: Request) -> bool:
    """Another port of the same host is `same-site`, and is elsewhere too."""
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


async def proven_form(request: Request, secret: str | None) -> Form:
    try:
        pairs = parse_qsl((await request.body()).decode(), errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise InvalidInput("The form is not UTF-8 text, or has too many fields.") from None
    form = Form([(name, value.replace("\r\n", "\n")) for name, value in pairs])
    given = form.get("csrf", "").encode()
    if came_from_elsewhere(request) or not secret or not hmac.compare_digest(given, proof(secret).encode()):
        raise Problem(403, "This form is out of date, or came from another site. Reload the page, and try again.")
    request.state.form = form
    return form


def own_path(address: str | None) -> str:
    """Where a form may send the browser back to."""
    return address if address and _OWN_PATH.fullmatch(address) else "/"


def address_of(request: Request) -> str:
    query: bytes = request.scope["query_string"]
    return own_path((request.scope["raw_path"] + (query and b"?" + query)).decode("latin-1"))


def _full_name(request: Request, name: str) -> str:
    """Cookies ignore ports, so two servers on one machine would sign each other's users out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"runlane_{name}" + (f"_{port}" if port.isascii() and port.isdigit() else "")
