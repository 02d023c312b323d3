"""The one read model of the clients, the command line, the API and the console, with a module for each thing read.

A read for one tenant stops at a bound that no ledger's size moves.
Two idioms keep the planner to that bound, whatever its statistics say. `LATERAL (... OFFSET 0)` makes it look each row
up by its key, and `(...) IS TRUE` keeps it from choosing an index for that condition.
"""
