"""Durable agents, and delegation to coding agents."""
