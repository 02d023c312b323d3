"""The logic of the `runlane decisions` commands."""
