"""Runs attempts under a lease: the worker loop, the Context and its journal."""
