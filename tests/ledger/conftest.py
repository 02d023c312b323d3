from tests.support.reused import reused_url, url  # noqa: F401
