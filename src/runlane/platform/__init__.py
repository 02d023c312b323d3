"""What people touch: the App, the clients, the command line, settings and the embedded database."""
