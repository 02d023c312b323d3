class StackError(Exception):
    """The servers cannot do what was asked. The message is a sentence for a person."""
