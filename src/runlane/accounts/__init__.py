"""Who may call the server: accounts, their roles and their tokens."""

from runlane.accounts.models import Account, NewToken, Token

__all__ = ["Account", "NewToken", "Token"]
