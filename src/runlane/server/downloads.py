"""An artifact is only ever a download, so that a browser never runs what a task stored."""

from urllib.parse import quote

from fastapi import Response


def download(name: str, content: bytes | str, media_type: str = "application/octet-stream") -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(content, media_type=media_type, headers={"Content-Disposition": disposition})
