"""What people touch: the App, the clients, the command line, the server, its console and the embedded database."""
