"""Who may call the server: accounts, their roles and their tokens."""
