"""The app of the tests that signal a real worker."""

from runlane import App
from runlane.agents.delegation import coding_task
from tests.agents.delegation.support import scripted

app = App()
app.task(coding_task([scripted()], within="."))
