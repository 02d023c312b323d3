"""A user's program that stores an order and enqueues its task in one transaction, and is killed at once."""

import os
import signal
import sys

import psycopg

from runlane import Client

label, ending = sys.argv[1:]
connection = psycopg.connect(os.environ["RUNLANE_DATABASE_URL"])
connection.execute("INSERT INTO orders VALUES (%s)", [label])
Client().enqueue("mark", {"label": label}, key=label, connection=connection)
if ending == "commit":
    connection.commit()
os.kill(os.getpid(), signal.SIGKILL)
