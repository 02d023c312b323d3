"""Lets a name in an API path hold any character. ASGI decodes a path before it is routed, which cuts a name at %2F."""

from urllib.parse import unquote

from starlette.convertors import StringConvertor, register_url_convertor

PREFIX = "/api/v1"


def with_escaped_slashes(raw: bytes) -> str:
    return "/".join(unquote(part).replace("%", "%25").replace("/", "%2F") for part in raw.split(b"/"))


class _Text(StringConvertor):
    """`{name:text}` in a route undoes `with_escaped_slashes`."""

    def convert(self, value: str) -> str:
        return unquote(value)


register_url_convertor("text", _Text())
