import re

from tests.support.waiting import until


def serve(fleet):
    """Starts `runlane serve`, and gives its address."""
    server = fleet.start("serve", "--port", "0")
    return until(lambda: re.search(r"Serving on (http://[\d.]+:\d+)", server.output), "the server to start")[1]
